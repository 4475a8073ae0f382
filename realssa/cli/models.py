"""`realssa models`."""

import typer


def models() -> None:
    """List the models that train, bench, profile and extract take."""
    from realssa.models import describe, names
    from realssa.report.plain import print_rows

    entries = {name: describe(name) for name in names()}
    rows = [
        [name, "yes" if found.causal else "no", found.lip_encoder, "released" * bool(found.released), found.description]
        for name, found in entries.items()
    ]
    print_rows(["Model", "Causal", "Lip encoder", "Weights", "Description"], rows, left=5)
    typer.echo("`realssa train --model dp-lipcoder` pre-trains Dolphin's lip encoder, which any model can take.")
    typer.echo("Your own model is FILE.toml or MODULE:FACTORY. `realssa profile` measures size, speed and look-ahead.")
