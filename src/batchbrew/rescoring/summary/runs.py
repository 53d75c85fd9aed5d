"""The table of runs, and what it and the accepted decoys say about the cohort."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from batchbrew.engine.store import collect
from batchbrew.errors import as_percent, listing
from batchbrew.rescoring.settings import Settings

CONTEXT_COLUMNS = "^(elution|mass)_.*$"
_WEAK_SHARE = 0.25
# Matches above this PEP count as wrong, and should be about half decoys. It is well below 1,
# because a run that lacks decoys lowers the highest PEP of the whole cohort.
_NULL_PEP = 0.7
_MANY_DECOYS = 20


@dataclass
class RunCounts:
    per_run: pl.DataFrame
    accepted_decoys: pl.DataFrame
    """How many accepted matches each decoy peptide has."""

    @classmethod
    def of(cls, psms: pl.DataFrame, fdr: float) -> "RunCounts":
        is_decoy, is_null = pl.col("is_decoy"), pl.col("pep") > _NULL_PEP
        passes, passes_in_run = (pl.col(q) <= fdr for q in ("qvalue", "run_qvalue"))
        flags = {
            "psms": passes & ~is_decoy,
            "run_psms": passes_in_run & ~is_decoy,
            "accepted_decoys": passes & is_decoy,
            "n_null": is_null,
            "null_decoys": is_null & is_decoy,
        }
        counted = psms.lazy().select("run_key", **flags).group_by("run_key")
        per_run = collect(counted.agg(pl.all().sum(), n_psms=pl.len()), psms.height)
        decoys = psms.lazy().filter(passes & is_decoy).group_by("peptide_key").len()
        return cls(per_run, decoys.collect(engine="in-memory"))

    @classmethod
    def merged(cls, parts: Sequence["RunCounts"], others: Sequence[pl.DataFrame]) -> "RunCounts":
        per_run = pl.concat([*(part.per_run for part in parts), *others], how="diagonal_relaxed")
        decoys = pl.concat(part.accepted_decoys for part in parts)
        totals = pl.all().cast(pl.Int64).sum()
        return cls(
            per_run.group_by("run_key").agg(totals), decoys.group_by("peptide_key").agg(totals)
        )


def run_table(runs: pl.DataFrame, counts: RunCounts, settings: Settings) -> pl.DataFrame:
    decoy_weight = settings.decoy_weight
    psms, n_null = pl.col("psms"), pl.col("n_null")
    decoys = decoy_weight * pl.col("accepted_decoys")
    rate = psms / pl.col("n_psms")
    expected = 2 * settings.fdr * psms + 1
    imbalance = (pl.col("null_decoys") - n_null / (1 + decoy_weight)).abs()
    flag = (
        pl.when((imbalance > 0.1 * n_null) & (imbalance > 2.5 * n_null.sqrt()))
        .then(pl.lit("unbalanced"))
        .when(rate < _WEAK_SHARE * rate.median())
        .then(pl.lit("weak"))
        .when(decoys > expected + 4 * expected.sqrt())
        .then(pl.lit("high error"))
    )
    return (
        runs.join(counts.per_run, on="run_key")
        .sort("run")
        .select(
            "run",
            "n_matches",
            "n_decoys",
            "n_psms",
            psms.alias("accepted_psms"),
            pl.col("run_psms").alias("run_accepted_psms"),
            pl.col("^(peptides|proteins)$").name.prefix("accepted_"),
            accepted_share=rate,
            estimated_error=pl.when(psms > 0).then(decoys / psms),
            low_decoy_share=pl.when(n_null > 0).then(pl.col("null_decoys") / n_null),
            flag=flag,
        )
        .join(runs.select("run", pl.col(CONTEXT_COLUMNS)), "run", maintain_order="left")
    )


def run_notes(table: pl.DataFrame, counts: RunCounts, fdr: float) -> list[str]:
    meanings = {
        "unbalanced": (
            "Decoys are too rare or too common among the poorest matches",
            "The q-values assume that a wrong match is as often a decoy as a target, so they are "
            "in doubt. Check that the search had one decoy for each target, and was not filtered.",
        ),
        "high error": (
            f"The error among accepted PSMs is well above {as_percent(fdr)}",
            "The FDR holds only for all runs together. To hold each run to it, filter on "
            "run_qvalue too.",
        ),
        "weak": (
            "Far fewer spectra are identified than in the median run",
            "That is normal for a blank; otherwise check the sample and the search. Within such a "
            "run, filter on run_qvalue too.",
        ),
    }
    notes = [
        f"{finding} in {len(names)} of {table.height} runs: {listing(names, 5)}. {advice}"
        for flag, (finding, advice) in meanings.items()
        if len(names := table.filter(flag=flag)["run"])
    ]
    if table.height > 1 and "accepted_peptides" in table:
        small = table.filter(pl.col("accepted_psms") > 0, accepted_peptides=0)["run"]
        if len(small):
            notes.append(
                f"The table run_peptides has nothing for {len(small)} of {table.height} runs: "
                f"{listing(small, 5)}. Within a run, {as_percent(fdr)} FDR takes at least "
                f"{1 / fdr:,.0f} confident peptides. Their accepted matches are in the table psms."
            )
    repeats = counts.accepted_decoys["len"]
    total, top = int(repeats.sum()), int(repeats.top_k(10).sum())
    if total >= _MANY_DECOYS and top >= max(total / 3, 3 * min(len(repeats), 10)):
        notes.append(
            f"A few recurring decoy peptides decide how many PSMs pass: {min(len(repeats), 10)} of "
            f"them make up {top:,} of the {total:,} decoy PSMs at {as_percent(fdr)} FDR. So the "
            "q-values of PSMs are rough. Rely on those of peptides, where each counts once."
        )
    return notes
