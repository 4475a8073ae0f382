"""Result folders → the leaderboard's files."""

from collections.abc import Iterable
from pathlib import Path

from realssa.benchmark.leaderboard import build_leaderboard
from realssa.benchmark.results import RECORD_SUFFIX, as_csv
from realssa.errors import RealssaError
from realssa.report import notes, plain, spreadsheets, sweeps, tables
from realssa.report.cells import Columns
from realssa.report.latex import latex as latex_tables
from realssa.report.names import printable
from realssa.storage.atomic import write_atomically


def publish(
    places: Iterable[Path],
    out: Path,
    html: bool = True,
    restricted_media: bool = False,
    *,
    latex: bool = False,
    columns: str | Iterable[str] | None = None,
) -> list[Path]:
    """Print the leaderboard of the results in `places`, and write it to the folder `out`. The page comes last.

    `columns` names columns of `leaderboard.csv` for the rankings and the short CSV. Audio, faces and transcripts that
    may not be redistributed stay out of the page, unless `restricted_media`.
    """
    if out.exists() and not out.is_dir():
        raise RealssaError(f"--out {out} is a file. Name a folder.")
    leaderboard = build_leaderboard(places)
    groups, remarks = leaderboard.groups, notes.of_board(leaderboard)
    if not groups:
        raise RealssaError("Every result there is superseded. Name the folder that also holds the later runs.")
    chosen = tables.chosen_columns(groups, columns)
    board = [Columns(group) for group in groups]

    everything = spreadsheets.whole(groups)
    files: dict[str, str | bytes] = {
        "leaderboard.csv": as_csv(everything),
        "leaderboard-short.csv": as_csv(spreadsheets.short(groups, everything, chosen)),
        "leaderboard-runs.csv": as_csv(spreadsheets.runs(leaderboard)),
        "breakdowns.csv": as_csv(spreadsheets.breakdowns(groups)),
        "leaderboard.md": plain.markdown(board, chosen, remarks),
    }
    across = tables.train_by_test(board, chosen)
    if across or (out / "train-by-test.csv").exists():
        files["train-by-test.csv"] = as_csv(spreadsheets.train_by_test(groups))
    files |= sweeps.sweep_files(groups)
    if latex:
        files["leaderboard.tex"] = latex_tables(board, chosen)
    if html:
        from realssa.report.leaderboard_page import leaderboard_page

        files["leaderboard.html"] = leaderboard_page(board, chosen, remarks, restricted_media)

    for name in files:
        if name.endswith(".csv") and (out / name).with_suffix(RECORD_SUFFIX).exists():
            raise RealssaError(f"{out / name} holds a result's scores, and is kept. Choose another --out.")
    for each in board:
        plain.print_table(tables.title(each.group), tables.ranking(each, chosen, every_score=True))
    if across:
        plain.print_table(across.title, across)
    for name, option in (("leaderboard.tex", "--latex"), ("leaderboard.html", "--html")):
        if name not in files and (out / name).exists():
            remarks.append(f"{name} is from an earlier board. `realssa leaderboard {option}` writes it again.")
    for remark in remarks:
        print(f"\n{printable(remark)}")
    for name, content in files.items():
        write_atomically(out / name, content)
    return [out / name for name in files]
