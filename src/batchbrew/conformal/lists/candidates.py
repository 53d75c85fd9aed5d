"""The caller's candidates, behind one interface.

A job calls `read`, runs its stages on `each` part, and has `present` shape the result.
"""

from typing import Any

import numpy as np

from batchbrew.conformal.lists.arrays import CandidateArray
from batchbrew.conformal.lists.tables import CandidateRows, CandidateTable
from batchbrew.errors import require
from batchbrew.formats.io.paths import PathLike

Candidates = CandidateArray | CandidateTable | CandidateRows


def candidates_of(
    given: Any, labels: Any, truth: PathLike | None
) -> CandidateArray | CandidateTable:
    is_nested_list = isinstance(given, list) and given and isinstance(given[0], list | tuple)
    if isinstance(given, np.ndarray) or is_nested_list:
        require(truth is None, "`truth` goes with a table. With an array, give `labels`.")
        return CandidateArray(given, labels)
    require(labels is None, "`labels` go with an array. Give a table the column 'is_correct'.")
    return CandidateTable(given, truth)
