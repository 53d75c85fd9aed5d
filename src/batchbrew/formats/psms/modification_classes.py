"""The class of a peptidoform: its modifications with their counts, wherever they sit."""

import polars as pl

from batchbrew.formats.psms.peptides import MODIFICATION_MARK

_UNMODIFIED = "none"


def modification_classes(peptidoforms: pl.Series) -> pl.Series:
    """AM[Oxidation]S[+79.97]M[Oxidation]K is of the class "+79.97, 2 x Oxidation"."""
    form, mark, count = pl.col("form"), pl.col("mark"), pl.col("len")
    classes = (
        pl.LazyFrame({"form": peptidoforms.filter(peptidoforms.str.contains("[^A-Z]")).unique()})
        .with_columns(mark=form.str.extract_all(MODIFICATION_MARK))
        .explode("mark")
        .drop_nulls()
        .with_columns(mark.str.replace(r"^[\[({](.*)[\])}]$", "${1}"))
        .group_by("form", "mark")
        .len()
        .sort("mark")
        .group_by("form")
        .agg(
            pl.when(count > 1).then(pl.format("{} x {}", count, mark)).otherwise(mark).alias("mark")
        )
        .select(form, mark.list.join(", "))
        .collect()
    )
    return peptidoforms.replace_strict(*classes, default=_UNMODIFIED, return_dtype=pl.String)
