"""Which columns of a table are evidence about a match, going by their names."""

import re

_WORD = re.compile(r"IDs|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|#")
_LABELS = r"^(is )?(labels?|target|reverse)$|\bdecoys?\b|^isdecoy$|^calc ?mass$"
_COUNTERS = (
    r"^(unnamed\b.*|index|idx|row|level \d|index level \d+|#)$|(^| )(id|ids|scan|rowid)$|"
    r"(scan|spec|spectrum|row|file|psm|result|query|line|record|run|frame) ?"
    r"(id|index|idx|number|nr|num|no|#)$"
)
# These were computed from the labels by an earlier rescoring, so they would leak them.
_VERDICTS = (
    r"(^| )(psm|pep|peptide|protein|spectrum|run|group)?q ?val|(^| )e?fdr\b|(?<!num )\bpep$|"
    r"(psm|peptide|protein|spectrum|group) q$|posterior|prophet|percolator|mokapot|discriminant"
)
_NOT_EVIDENCE = re.compile(f"{_LABELS}|{_COUNTERS}|{_VERDICTS}")


def _words(column: str) -> str:
    return " ".join(_WORD.findall(column)).lower()


def is_evidence(column: str) -> bool:
    return not _NOT_EVIDENCE.search(_words(column))


def is_verdict(column: str) -> bool:
    """Whether the column is a q-value, a PEP or the score of an earlier rescoring."""
    return bool(re.search(_VERDICTS, _words(column)))


def is_charge_indicator(feature: str) -> bool:
    """Search engines write one such column per charge that they saw, so a missing one is all 0."""
    return bool(re.fullmatch(r"(charge_?|z=)\d+", feature, re.IGNORECASE))
