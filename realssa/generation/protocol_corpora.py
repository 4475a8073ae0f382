"""What a protocol asks of the corpora: their layouts, and the target clips that it lists."""

import dataclasses
from collections.abc import Container, Mapping

from realssa.corpora import DEMO, Corpus
from realssa.errors import RealssaError
from realssa.simulation.clip_lists import ClipLists
from realssa.simulation.protocols import Protocol


def fixed_roles(protocol: Protocol, needed: Container[str]) -> list[str]:
    """Those of the `needed` roles that the protocol gives to the demo corpus."""
    return [role for role, layout in protocol.layouts.items() if layout == DEMO and role in needed]


def require_layouts(name: str, protocol: Protocol, corpora: Mapping[str, Corpus]) -> None:
    """Refuse a corpus other than the protocol's."""
    for role, layout in protocol.layouts.items():
        if role in corpora and not corpora[role].layout.startswith(layout):
            raise RealssaError(
                f"The protocol {name} needs {layout} as its {role} corpus; found {corpora[role].layout}. "
                f"Name its folder with --{role}, or add --count for a trial with other corpora."
                + (_how_to_download(protocol) if role == "target" else "")
            )


def listed_part(name: str, protocol: Protocol, target: Corpus, is_trial: bool) -> Corpus | None:
    """The target corpus as if it held only the protocol's clips. None in a trial on a corpus that has none of them."""
    keys = target.clips["key"].to_pylist()
    splits = {str(split): listed for split, listed in protocol.splits.items()}
    lists = ClipLists(splits, [*keys, *(key for key, _ in target.rejected)])
    if is_trial and not lists:
        return None
    if mismatch := lists.mismatch():
        anyway = " For a trial on the clips that are there, add --split-by speaker." if is_trial else ""
        raise RealssaError(
            f"The protocol {name} lists its clips, and the target corpus {mismatch}. "
            f"Name a folder that holds them all with --target.{_how_to_download(protocol)}{anyway}"
        )
    rejected = [(key, reason) for key, reason in target.rejected if key in lists]
    return dataclasses.replace(target, clips=target.clips.filter([key in lists for key in keys]), rejected=rejected)


def _how_to_download(protocol: Protocol) -> str:
    return f" To get the corpus, run `{protocol.download}`." if protocol.download else ""
