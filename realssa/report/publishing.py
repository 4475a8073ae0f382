"""Result folders → the leaderboard's files."""

from collections.abc import Iterable
from pathlib import Path

from realssa.benchmark import tables
from realssa.benchmark.leaderboard import build_leaderboard
from realssa.benchmark.results import as_csv
from realssa.report.plain import markdown, print_leaderboard
from realssa.storage.atomic import write_atomically


def publish(places: Iterable[Path], out: Path, html: bool = True, restricted_media: bool = False) -> list[Path]:
    """Print the leaderboard of the results in `places`, and write it to the folder `out`. The page comes last.

    Audio, faces and transcripts that may not be redistributed stay out of the page, unless `restricted_media`.
    """
    groups = build_leaderboard(places)
    print_leaderboard(groups)
    files = {
        "leaderboard.csv": as_csv(tables.flat_scores(groups)),
        "breakdowns.csv": as_csv(tables.flat_breakdowns(groups)),
        "leaderboard.md": markdown(groups),
    }
    if html:
        from realssa.report.leaderboard_page import leaderboard_page

        files["leaderboard.html"] = leaderboard_page(groups, restricted_media)
    for name, content in files.items():
        write_atomically(out / name, content)
    return [out / name for name in files]
