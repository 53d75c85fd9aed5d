"""Cells of pandas that hold lists."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from batchbrew.formats.tables.frames import to_polars

names = st.lists(st.text("ab\t", max_size=2), max_size=3)


@pytest.mark.parametrize("kind", [list, lambda cell: np.array(cell, object)])
@given(st.lists(st.none() | names, min_size=1, max_size=6))
@example([[]])
@example([[{"accession": "P1"}, {"accession": "P2"}], None, []])
def test_lists_arrive_as_they_are(kind, cells):
    column = pd.Series([None if cell is None else kind(cell) for cell in cells], dtype=object)
    assert to_polars(column.to_frame("proteins"), ["proteins"])["proteins"].to_list() == cells
