"""Folders of recordings in any known layout → one kind of index, and a store of their decoded sound and mouths."""

from realssa.corpora.config import configured_corpora
from realssa.corpora.corpus import DEMO, ROLES, Clip, Corpus, Role
from realssa.corpora.indexing import open_corpus
from realssa.corpora.store import Store

__all__ = ["DEMO", "ROLES", "Clip", "Corpus", "Role", "Store", "configured_corpora", "open_corpus"]
