"""Opening a corpus."""

from collections import Counter
from pathlib import Path

from realssa.corpora.corpus import DEMO, Corpus, Role
from realssa.corpora.drawn_mouths import DEMO_DATA
from realssa.corpora.locators import Files
from realssa.corpora.store import Store
from realssa.errors import RealssaError


def open_corpus(location: Path | str, role: Role) -> Corpus:
    """Index the folder `location`, or "demo", for a role. Files are read only if they are new or have changed."""
    return _demo_corpus(role) if location == DEMO else _folder_corpus(Path(location).expanduser(), role)


def _demo_corpus(role: Role) -> Corpus:
    import pyarrow.parquet as pq

    return Corpus(DEMO, True, Store.of(Files(DEMO_DATA)), pq.ParquetFile(DEMO_DATA / f"{role}.parquet").read(), [])


def _folder_corpus(folder: Path, role: Role) -> Corpus:
    from realssa.corpora.layouts import recognise
    from realssa.corpora.selection import select
    from realssa.corpora.tree import Tree

    if not folder.is_dir():
        problem = "is a file. Unpack it if it is an archive, and give" if folder.exists() else "does not exist. Give"
        raise RealssaError(f"The {role} corpus {folder} {problem} a folder of recordings, or {DEMO}.")
    tree = Tree(folder.resolve())
    layout = recognise(tree)
    store, entries = Store.of(Files(tree.root, layout.mounts(tree))), layout.list_entries(tree, role)
    del tree  # frees a large corpus's file names as soon as they are listed
    clips, rejected = select(entries, role, store)
    if not clips:
        raise RealssaError(f"The {role} corpus {folder} has no usable recording. {_why(rejected, role)}")
    return Corpus(layout.name, layout.redistributable, store, clips, rejected)


def _why(rejected: list[tuple[str, str]], role: Role) -> str:
    wanted = "videos of talking faces, with a subfolder per speaker" if role == "target" else "sound files"
    examples = {reason: key for key, reason in reversed(rejected)}
    commonest = Counter(reason for _, reason in rejected).most_common(3)
    found = "".join(f"{examples[reason]} {reason} ({count} such). " for reason, count in commonest)
    return f"{found}Give a folder of {wanted}."
