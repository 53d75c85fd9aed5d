"""The tag that turns a protein's accession into its decoy's."""

import re
from collections import Counter
from collections.abc import Iterator

import polars as pl

from batchbrew.errors import require
from batchbrew.formats.psms.proteins import DECOY_TAG
from batchbrew.formats.tables.cells import LIST_SEPARATOR

_SAMPLE_LISTS = 2000


def checked_pattern(lists: pl.DataFrame, given: str | None) -> str | None:
    """The caller's pattern, refused if it matches most targets, or else an inferred one."""
    is_decoy, proteins = lists["only_decoys"], lists["proteins"]
    decoys, targets = proteins.filter(is_decoy), proteins.filter(~is_decoy)
    if not given:
        return infer_decoy_pattern(decoys, targets) if given is None else given
    members = targets.str.split(LIST_SEPARATOR).to_frame().with_row_index()
    members = members.explode("proteins", empty_as_null=False)
    is_plain = untagged(members["proteins"], given) == members["proteins"]
    require(
        targets.is_empty() or 2 * members["index"].filter(is_plain).n_unique() > len(targets),
        f"`decoy_pattern` {given!r} matches most target proteins. Give a pattern that only the "
        "decoys' accessions match, such as '^DECOY_'.",
    )
    return given


def infer_decoy_pattern(decoy_lists: pl.Series, target_lists: pl.Series) -> str | None:
    """A regex for the text that nearly all decoy rows have and hardly any target row has."""
    decoys, targets = (_sample(lists) for lists in (decoy_lists, target_lists))
    if not decoys:
        return None
    for pattern in _candidates(decoys):
        if pattern:
            has_tag = re.compile(pattern).search
            tagged_decoys = sum(any(map(has_tag, names)) for names in decoys)
            tagged_targets = sum(all(map(has_tag, names)) for names in targets)
            if tagged_decoys >= 0.9 * len(decoys) and tagged_targets <= 0.05 * len(targets):
                return pattern
    return None


def _candidates(decoys: list[list[str]]) -> Iterator[str | None]:
    """The usual tags, and then whatever the accessions most often start or end with."""
    matches = map(re.compile(DECOY_TAG).search, {name for names in decoys for name in names})
    usual = {("^" if m.start() == 0 else "") + re.escape(m[0]) for m in matches if m}
    yield "|".join(sorted(usual, key=lambda tag: (-len(tag), tag)))
    firsts = [accessions[0] for accessions in decoys]
    prefix = _commonest(r"^[^A-Za-z0-9]*[A-Za-z0-9]+[^A-Za-z0-9]+", firsts)
    yield prefix and f"^{re.escape(prefix)}"
    suffix = _commonest(r"[^A-Za-z0-9][A-Za-z0-9]+$", firsts)
    yield suffix and f"{re.escape(suffix)}$"


def _commonest(pattern: str, names: list[str]) -> str | None:
    found = Counter(match[0] for name in names if (match := re.search(pattern, name)))
    return max(sorted(found), key=found.__getitem__, default=None)


def _sample(lists: pl.Series) -> list[list[str]]:
    return lists.gather_every(len(lists) // _SAMPLE_LISTS + 1).str.split(LIST_SEPARATOR).to_list()


def with_decoy_proteins(is_decoy: str) -> pl.Expr:
    """The protein lists, with a made-up protein for each decoy peptide that lists none.

    Without decoy proteins, the number of wrong target proteins could not be estimated.
    """
    is_unlisted = pl.col(is_decoy) & (pl.col("proteins") == "")
    return pl.when(is_unlisted).then("decoy:" + pl.col("peptide")).otherwise("proteins")


def untagged(accessions: pl.Series, pattern: str | None) -> pl.Series:
    if not pattern:
        return accessions
    try:
        return accessions.str.replace_all(pattern, "")
    except pl.exceptions.PolarsError:  # look-around, which only Python's engine has
        return accessions.replace({name: re.sub(pattern, "", name) for name in accessions.unique()})
