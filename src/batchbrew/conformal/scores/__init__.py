"""The nonconformity scores, listed by import path so that `--help` need not import NumPy."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from batchbrew.conformal.scores.nonconformity import Nonconformity

NONCONFORMITIES = {
    "lac": "batchbrew.conformal.scores.lac:Lac",
    "aps": "batchbrew.conformal.scores.aps:Aps",
    "raps": "batchbrew.conformal.scores.raps:Raps",
}


def score_named(name: str) -> "type[Nonconformity]":
    return resolve_name(NONCONFORMITIES[name])
