"""`realssa models`."""

import typer


def models() -> None:
    """List the models that train, bench, profile and extract take."""
    from realssa.models import describe, names
    from realssa.report.plain import print_rows

    rows = [
        [
            found.name,
            "yes" if found.causal else "no",
            found.lip_encoder or "",
            "released" if found.released else "",
            found.description,
        ]
        for found in map(describe, names())
    ]
    print_rows(["Model", "Causal", "Lip encoder", "Weights", "Description"], rows, left=5)
    typer.echo("`realssa train --model dp-lipcoder` pre-trains Dolphin's lip encoder, which any model can take.")
    typer.echo("Your own model is FILE.toml or MODULE:FACTORY. `realssa profile` measures size, speed and look-ahead.")
