"""Workbooks of several sheets, and text that a spreadsheet would run."""

import polars as pl
import pytest
from helpers import assert_same_tables
from xlsxwriter import Workbook

import batchbrew as bb


@pytest.fixture(scope="module")
def table(cohort):
    return (
        cohort.run(0).head(600).drop("is_correct").with_columns(pl.col("proteins").list.join(";"))
    )


def workbook(path, **sheets):
    with Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


def test_the_table_is_found_on_any_sheet(table, tmp_path):
    rows = [["Table S1"], [], table.columns, *table.rows()]
    others = {"Empty": [], "About": [["Legend", 1]], "Counts": [["peptide", "protein", "n"]]}
    later = workbook(tmp_path / "later.xlsx", **others, PSMs=rows)
    assert_same_tables(bb.rescore(later), bb.rescore(workbook(tmp_path / "a.xlsx", PSMs=rows)))


def test_the_sheets_are_named_if_none_or_several_have_a_table(table, tmp_path):
    rows = [table.columns, *table.head(5).rows()]
    with pytest.raises(bb.InputError, match="each of the sheets 'Day1', 'Day2'"):
        bb.rescore(workbook(tmp_path / "a.xlsx", Day1=rows, About=[["x"]], Day2=rows))
    with pytest.raises(bb.InputError, match="any of its sheets 'About', 'Empty'"):
        bb.rescore(workbook(tmp_path / "b.xlsx", About=[["x"]], Empty=[]))


def test_a_formula_after_blanks_is_guarded_and_read_back(table, tmp_path):
    formulas = [" =1", "\t+1", "\r\n@a", "\xa0-1", "\u200b=1", "\x01=1", "' =1", " '=1"]
    texts = [*formulas, "a =1", "'a"]
    table.with_columns(psm_id=pl.Series(texts * 60).shuffle(0)).write_parquet(
        tmp_path / "a.parquet"
    )
    result = bb.rescore(tmp_path / "a.parquet", out=tmp_path / "out", format="tsv")
    written = pl.read_csv(tmp_path / "out/psms.tsv", separator="\t")["psm_id"]
    assert set(written) == {"'" * (text in formulas) + text for text in texts}
    for psms in (result.psms, bb.evaluate(tmp_path / "out/psms.tsv").psms):
        assert set(psms.collect()["psm_id"]) == set(texts)
