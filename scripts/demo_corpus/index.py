"""Index the demo corpus with the screening that every corpus gets, and keep the result beside it."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from realssa.corpora import ROLES, Role, Store
from realssa.corpora.drawn_mouths import DEMO_DATA, LINES, demo_lines
from realssa.corpora.layouts.base import Entry
from realssa.corpora.locators import Files, locator
from realssa.corpora.selection import select


def entries(role: Role) -> Iterator[Entry]:
    for path in sorted(DEMO_DATA.glob(f"{role}/*/*.opus")):
        key, folder = path.relative_to(DEMO_DATA).as_posix(), path.parent.name
        split = (folder if "-" in folder else path.stem).split("-")[1]
        yield Entry(key, key, speaker=folder, label=folder, split=split)


def main() -> None:
    store = Store.of(Files(DEMO_DATA))
    for role in ROLES:
        clips, rejected = select(entries(role), "speech" if role == "target" else role, store)
        if rejected:
            raise SystemExit(f"Unusable clips: {rejected}")
        rows = clips.to_pylist()
        for row in rows:
            name = row["key"].removesuffix(".opus")
            if line := demo_lines().get(name):
                row.update(text=line["text"], words=list(map(tuple, line["words"])))
            if role == "target":
                row["video"] = locator(LINES, drawn=name)
                row["digest"] = store.files.digest(row["audio"], row["video"])
        pq.write_table(pa.Table.from_pylist(rows, clips.schema), DEMO_DATA / f"{role}.parquet")


if __name__ == "__main__":
    main()
