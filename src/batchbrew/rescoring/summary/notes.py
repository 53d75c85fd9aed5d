"""Notes on the input, and on levels at which nothing passes."""

from collections.abc import Mapping
from math import ceil

from batchbrew.errors import as_percent, in_words, listing
from batchbrew.rescoring.input.ingest import Input
from batchbrew.rescoring.levels import LEVEL_NAMES
from batchbrew.rescoring.settings import Settings
from batchbrew.rescoring.summary.tally import Tally


def input_notes(data: Input, settings: Settings) -> list[str]:
    notes = list(data.notes)
    if data.empty_sources:
        notes.append(f"Skipped, because they hold no matches: {listing(data.empty_sources)}.")
    if data.filled_cells:
        notes.append(
            f"{sum(data.filled_cells.values()):,} feature cells are empty or infinite, in "
            f"{listing(data.filled_cells)}. Their matches are kept: targets and decoys alike get "
            "a typical value, or for infinity an extreme one."
        )
    if data.looks_filtered:
        notes.append(
            f"Only {data.decoy_share:.1%} of the matches are decoys, so the input looks filtered "
            "to a low FDR already. With so few decoys, a feature that favours targets unfairly can "
            "go unnoticed and make q-values too low. Give the unfiltered search if you can."
        )
    if settings.decoy_pattern and "proteins" not in data.roles:
        notes.append("`decoy_pattern` has no effect, since there is no protein column.")
    return notes


def why_nothing_passed(tallies: Mapping[str, Tally], settings: Settings) -> list[str]:
    """Empty levels that have the same reason share a note."""
    fewest, fdr = ceil(round(settings.decoy_weight / settings.fdr, 6)), as_percent(settings.fdr)
    by_reason: dict[bool, dict[str, Tally]] = {}
    for level, name in LEVEL_NAMES.items():
        if (tally := tallies.get(level)) and not tally.at():
            by_reason.setdefault(tally.n_targets < fewest, {})[name] = tally
    notes = []
    for are_few, empty in by_reason.items():
        if are_few:
            counts = in_words(str(tally.n_targets) for tally in empty.values())
            reason = f"that takes at least {fewest} targets, and there are {counts}"
            remedy = "Give more runs together"
        else:
            reason = f"no score threshold accepts {fewest} targets for each decoy"
            remedy = "Check the search's database and settings"
        failed = (
            f"Nothing passed {fdr} FDR among {in_words(empty)}"
            if LEVEL_NAMES["psms"] in empty
            else f"No {in_words(empty, 'or')} passed {fdr} FDR"
        )
        least = min(tally.least_qvalue for tally in empty.values())
        looser = f", or raise `fdr`: the best q-value is {least:.3g}" if least < 1 else ""
        notes.append(f"{failed}: {reason}. {remedy}{looser}.")
    return notes
