"""The nonconformity scores. They are listed as text, so that `--help` need not import them."""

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
