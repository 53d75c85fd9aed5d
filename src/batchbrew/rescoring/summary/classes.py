"""The error among accepted PSMs of each class. An FDR holds for the whole list, not its parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from batchbrew.errors import as_percent
from batchbrew.formats.psms.modification_classes import modification_classes
from batchbrew.rescoring.levels.competition import first_of
from batchbrew.rescoring.settings import Settings
from batchbrew.stats.hashing import joint_key

_GROUPABLE = ("modifications", "charge")
_KINDS = (*_GROUPABLE, "missed_cleavages")
_COUNTS = ("accepted_decoys", "accepted_psms")
_CLASS = ("kind", "class")
_FALSE_ALARMS = 0.01
_CLEARLY_WORSE = 2
_MOST_SHOWN, _MOST_NAMED = 12, 3
col = pl.col


@dataclass
class ClassCounts:
    rows: pl.DataFrame
    """Accepted PSMs by class. Each decoy peptide has its own row, to show how often it recurs."""

    @classmethod
    def of(cls, psms: pl.DataFrame, fdr: float) -> "ClassCounts":
        qvalue = "group_qvalue" if "group_qvalue" in psms else "qvalue"
        charge = col("charge") if "charge" in psms else pl.lit(None, pl.Int8).alias("charge")
        rows = psms.select("^peptid(e|oform)(_key)?$", "is_decoy", qvalue, charge)
        key = joint_key("peptidoform_key", "is_decoy", col("charge").fill_null(0))
        forms = first_of(rows, col(qvalue) <= fdr, key, "n")
        is_sequence = col("peptide").str.contains("^[A-Z]+$")  # a frame may give any identifier
        classed = forms.lazy().select(
            "charge",
            "n",
            decoy=pl.when("is_decoy").then("peptide_key"),
            modifications=pl.when(is_sequence).then(modification_classes(forms["peptidoform"])),
            missed_cleavages=pl.when(is_sequence).then(_missed_cleavages(col("peptide"))),
        )
        counted = classed.group_by(*_KINDS, "decoy").agg(col("n").cast(pl.Int64).sum())
        return cls(counted.collect(engine="in-memory"))

    @classmethod
    def merged(cls, parts: Sequence["ClassCounts"]) -> "ClassCounts":
        return cls(pl.concat((part.rows for part in parts), how="vertical_relaxed"))


def _missed_cleavages(peptide: pl.Expr) -> pl.Expr:
    """By trypsin's rule: after K or R, but not before P."""
    sites = peptide.str.head(-1).str.count_matches("[KR]") - peptide.str.count_matches("[KR]P")
    return pl.when(sites < 3).then(sites.cast(pl.String)).otherwise(pl.lit("3 or more"))


def class_errors(counts: ClassCounts, settings: Settings) -> dict[str, list[dict[str, Any]]]:
    """For each kind, such as charge: the worst and the largest classes, then the rest as one."""
    n, is_decoy = col("n"), col("decoy").is_not_null()
    table = (
        counts.rows.with_columns(col(_KINDS).cast(pl.String))
        .unpivot(_KINDS, index=["decoy", "n"], variable_name="kind", value_name="class")
        .drop_nulls("class")
        .group_by(*_CLASS, "decoy")
        .agg(n.sum())
        .group_by(_CLASS)
        .agg(
            accepted_psms=n.filter(~is_decoy).sum(),
            accepted_decoys=n.filter(is_decoy).sum(),
            recurrence=(n * n).filter(is_decoy).sum() / n.filter(is_decoy).sum().clip(1),
        )
    )
    table = table.with_columns(is_worse=_are_clearly_worse(table, settings)).sort(
        "is_worse", "accepted_psms", "class", descending=[True, True, False]
    )
    is_shown = pl.int_range(pl.len()).over("kind") < _MOST_SHOWN
    shown = (
        table.group_by("kind", pl.when(is_shown).then("class"))
        .agg(col("accepted_psms", "accepted_decoys").sum(), col("is_worse").all())
        .sort(
            col("class").is_null(),
            pl.when(col("kind") != "modifications").then(col("class").str.zfill(3)),
            -col("accepted_psms"),
            "class",
        )
        .with_columns(col("class").fill_null("others"), estimated_error=_error(settings))
    )
    by_kind = {kind: shown.filter(kind=kind).drop("kind").to_dicts() for kind in _KINDS}
    return {kind: rows for kind, rows in by_kind.items() if rows}


def _error(settings: Settings) -> pl.Expr:
    error = settings.decoy_weight * col("accepted_decoys") / col("accepted_psms")
    return pl.when(col("accepted_psms") > 0).then(error.clip(upper_bound=1))


def _are_clearly_worse(classes: pl.DataFrame, settings: Settings) -> pl.Series:
    """A one-sided binomial test against the FDR, with Bonferroni's allowance for the classes.

    Matches of one wrong peptide pass together, so counts are divided by how often a class's
    decoys recur (the design effect of Rao and Scott 1992).
    """
    is_tested = col("kind").is_in(_GROUPABLE) & (col("accepted_psms") > 0)
    is_high = is_tested & (_error(settings) >= _CLEARLY_WORSE * settings.fdr)
    decoys, targets = (col(name) / col("recurrence").clip(1) for name in _COUNTS)
    share, n = settings.fdr / (settings.decoy_weight + settings.fdr), decoys + targets
    # Chernoff's bound on the tail: importing SciPy would cost a small job a tenth of its time.
    surprise = decoys * (decoys / (n * share)).log() + targets * (targets / (n - n * share)).log()
    is_unlikely = (-surprise).exp() * is_tested.sum() < _FALSE_ALARMS
    return classes.select(is_high & is_unlikely).to_series()


def class_notes(errors: dict[str, list[dict[str, Any]]], fdr: float) -> list[str]:
    notes = []
    for kind, rows in errors.items():
        worse = sorted(
            (row for row in rows if row["is_worse"]), key=lambda r: -r["accepted_decoys"]
        )
        named = [
            f"'{row['class']}' ({row['estimated_error']:.1%} of {row['accepted_psms']:,})"
            for row in worse[:_MOST_NAMED]
        ]
        if named:
            more = "; and more, which the report lists" * (len(worse) > len(named))
            notes.append(
                f"The estimated error is well above {as_percent(fdr)} among accepted PSMs with "
                f"{kind} {'; '.join(named)}{more}. The FDR holds only for the whole list. To hold "
                f'each class to it, give `group_col="{kind}"` and filter on group_qvalue.'
            )
    return notes
