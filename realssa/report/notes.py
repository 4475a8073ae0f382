"""The sentences that go with a leaderboard's tables: what to know before trusting them, and what each mark means."""

from collections.abc import Iterator, Sequence

from realssa.benchmark.leaderboard import LIP_LOSSES, UNSEEN_SCORE, Group, Leaderboard
from realssa.benchmark.results import ablation_column
from realssa.benchmark.rows import result_name
from realssa.datasets.card import bundled_note
from realssa.report.cells import FALLING, SEEN, TIE
from realssa.simulation import splits
from realssa.terminal import counted

OWN_OVERLAP = "This set's own training and test splits share clips."


def of_board(board: Leaderboard) -> list[str]:
    """What holds for all the rankings."""
    notes = []
    if len(board.groups) > 1:
        notes.append("Each ranking stands alone: rows share one only if their data and metric versions are equal.")
    if board.superseded:
        names = _some([result_name(result) for result in board.superseded], "result")
        notes.append(f"Superseded by later runs, and listed only in leaderboard-runs.csv: {names}.")
    return notes


def of_ranking(group: Group, shown: Sequence[str]) -> list[str]:
    """The notes under a ranking whose columns are those `shown`."""
    return [*_on_the_data(group), *_on_the_ranks(group), *_on_training(group, shown), *_on_the_columns(group, shown)]


def unequal_training(group: Group) -> str:
    """A warning if the ranked rows were trained for very different numbers of steps, else nothing."""
    steps = [run.steps for row in group.ranked for run in row.runs if run.steps]
    if not steps or max(steps) < 2 * min(steps):
        return ""
    return (
        f"These rows were trained for {min(steps):,} to {max(steps):,} steps. A low score after few steps can mean "
        "only that a model is not yet trained."
    )


def has_own_overlap(group: Group) -> bool:
    """Whether a row keeps its rank although it was trained on some test clips."""
    return any(row.seen_clips for row in group.ranked)


def _on_the_data(group: Group) -> Iterator[str]:
    yield f"{counted(len(group.items), 'item')}, fingerprint {group.data.fingerprint[:16]}."
    if group.data.split == splits.UNSEEN:
        yield "Unseen speakers: the set's unseen split, whose speakers are in none of its other splits."
    elif group.data.split_label:
        yield "Seen speakers: the set's test split, which has other clips of the speakers of its train split."
    if group.data.demo:
        yield "Demo data: some or all sources are synthetic, so these figures say little about real speech."
    elif group.data.bundled:
        yield bundled_note(group.data.bundled)
    if "target_absent" in group.items and (absent := int(group.items["target_absent"].eq(1).sum())):
        yield f"The target is absent from {counted(absent, 'item')}. Such an item counts only in suppression."


def _on_the_ranks(group: Group) -> Iterator[str]:
    metric, units = group.metrics[group.metric], group.units.max() + 1
    if group.ranked:
        yield f"Ranked by {metric.label}; {'higher' if metric.higher_is_better else 'lower'} is better."
    covered = max((row.scores[group.metric].mean.count for row in group.rows if group.metric in row.scores), default=0)
    if covered < len(group.items):
        yield f"{metric.label} covers {covered:,} of the {len(group.items):,} items."
    if group.unit_noun == "speaker":
        yield f"Brackets hold 95 % intervals over {units:,} target speakers."
    elif units > 1:
        yield (
            f"Brackets hold 95 % intervals over {units:,} clips, not over speakers: these items have one target "
            "speaker, or none is named."
        )
    else:
        yield "All items come from one clip, so there are no intervals, and no row can be told from another."
    if sum(bool(row.tied) for row in group.rows) > 1:
        yield f"{TIE} marks the rows that a paired test cannot tell from the best."
    if any(len(row.results) > 1 for row in group.rows):
        yield "± is the standard deviation over seeds. The brackets leave it out, and the paired test takes it in."
    if any(row.run.kind == "reference" for row in group.rows):
        yield "ref. marks a reference, which needs no model and is not ranked: the mixture, an oracle or the answer."


def _on_training(group: Group, shown: Sequence[str]) -> Iterator[str]:
    if warning := unequal_training(group):
        yield warning
    if "steps" in shown and any(run.still_improving for row in group.rows for run in row.runs):
        yield f"“{FALLING}” marks a row whose validation loss was still falling when its budget ended."
    for row in group.rows:
        if row.barred:
            yield f"Row {row.name} has no rank: the target clip of {_share(row.seen_clips)} of the items was {SEEN}."
    if has_own_overlap(group):
        beside = ", and the score on the unseen items stands beside it" if UNSEEN_SCORE in shown else ""
        yield f"{OWN_OVERLAP} Its rows keep their rank{beside}."
    if most := max(result.record.seen_speakers or 0 for row in group.rows for result in row.results):
        yield f"Up to {_share(most)} of the items have a target speaker whom a model was trained on."
    if unknown := [row.name for row in group.ranked if row.run.kind == "model" and row.seen_clips is None]:
        yield f"Whether test clips were trained on is not recorded for {_some(unknown, 'row')}."


def _on_the_columns(group: Group, shown: Sequence[str]) -> Iterator[str]:
    if "suppression" in shown:
        yield "Suppression is the output's power below the mixture's, where the target is absent or pauses for long."
    if any(name in LIP_LOSSES for name in shown):
        yield (
            "A loss is the SI-SNRi lost with other lips than the target's; the lips' worth is the loss with another "
            "item's. Near 0, a model ignores the lips."
        )
    asked_to_swap = any(ablation_column("swapped") in result.items for row in group.rows for result in row.results)
    if asked_to_swap and not any("loss_swapped_lips" in row.scores for row in group.rows):
        yield "The swapped ablation has no figure, because no near talker in these items has video."
    if "causal" in shown and any(row.causal_rank for row in group.rows):
        yield "Causal means that the measured look-ahead is short enough to stream. #1 is the best causal row."
    if "failed" in shown:
        yield "An estimate that is missing, silent or not finite counts as each metric's worst value."


def _share(share: float | None) -> str:
    return f"{100 * (share or 0):.3g} %"


def _some(names: Sequence[str], noun: str) -> str:
    return " and ".join(names) if len(names) <= 2 else counted(len(names), noun)
