"""A cohort of peptide searches in which every match is known to be right or wrong.

A wrong peptide is a target or a decoy by a fair coin. It keeps part of its features wherever it
returns, as it does in real cohorts, which is what lets a careless model learn the labels.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

RESIDUES = np.frombuffer(b"ACDEFGHILMNPQSTVWY", np.uint8)
LENGTH = 16
DECOY_TAG = "rev_"
_PRESENT_SHARE = 0.4


@dataclass(frozen=True)
class Cohort:
    n_runs: int = 6
    n_spectra: int = 5_000
    """Per run."""
    matches_per_spectrum: int = 1
    n_features: int = 21
    correct_share: float = 0.4
    """The share of spectra whose peptide is among the matches."""
    separation: float = 4.0
    """How far right matches lie from wrong ones, in standard deviations."""
    recurrence: float = 0.4
    """The share of a feature's variance that a peptide keeps from one spectrum to the next."""
    n_peptides: int = 6_000
    """Peptides in the sample. Four times as many wrong ones can be matched."""
    seed: int = 0
    curved: bool = False
    """Make the last feature narrow for right matches, like a mass error: no use to an SVM."""

    def run(self, number: int) -> pl.DataFrame:
        """One run's matches, with `is_correct`."""
        random = np.random.default_rng([self.seed, 1, number])
        n_rows = self.n_spectra * self.matches_per_spectrum
        is_correct = np.zeros(n_rows, bool)
        has_truth = np.flatnonzero(random.random(self.n_spectra) < self.correct_share)
        ranks = random.integers(self.matches_per_spectrum, size=len(has_truth))
        is_correct[has_truth * self.matches_per_spectrum + ranks] = True
        peptide = self._matched_peptides(is_correct, random)

        mixing, shift = self._geometry
        noise = random.standard_normal((n_rows, self.n_features), np.float32)
        values = self.recurrence**0.5 * self._traits[peptide] + (1 - self.recurrence) ** 0.5 * noise
        quality = is_correct * random.gamma(9, 1 / 9, n_rows)
        values = (values + quality[:, None] * shift) @ mixing
        if self.curved:
            values[is_correct, -1] = 0.1 * noise[is_correct, -1]

        name, scans = self.run_name(number), np.arange(n_rows) // self.matches_per_spectrum + 1
        matches = self.peptides[peptide].with_columns(
            spectrum_id=scans,
            rank=np.arange(n_rows) % self.matches_per_spectrum + 1,
            oxidised=random.random(n_rows) < 0.2,
            is_correct=is_correct,
        )
        oxidised = pl.col("peptide").str.replace("M", "M[15.9949]", literal=True)
        return matches.select(
            pl.lit(name).alias("run"),
            "spectrum_id",
            pl.format(f"{name}_{{}}_{{}}", "spectrum_id", "rank").alias("psm_id"),
            pl.when("oxidised").then(oxidised).otherwise("peptide").alias("peptidoform"),
            "peptide",
            "proteins",
            "is_decoy",
            "is_correct",
            *map(pl.Series, self.features, values.T.astype(np.float32).round(5)),
        )

    def _matched_peptides(self, is_correct: np.ndarray, random: np.random.Generator) -> np.ndarray:
        popularity = random.random(len(is_correct)) ** 1.5
        return (np.where(is_correct, popularity, 1 + 4 * popularity) * self.n_peptides).astype(int)

    def table(self) -> pl.DataFrame:
        return pl.concat(self.run(number) for number in range(self.n_runs))

    def write_pins(self, folder: Path) -> list[Path]:
        """One PIN file per run."""
        folder.mkdir(parents=True, exist_ok=True)
        paths = [folder / f"{self.run_name(number)}.pin" for number in range(self.n_runs)]
        for number, path in enumerate(paths):
            self.as_pin(self.run(number)).write_csv(path, separator="\t", quote_style="never")
        return paths

    def as_pin(self, matches: pl.DataFrame) -> pl.DataFrame:
        return matches.select(
            pl.col("psm_id").alias("SpecId"),
            (1 - 2 * pl.col("is_decoy").cast(pl.Int8)).alias("Label"),
            pl.col("spectrum_id").alias("ScanNr"),
            pl.col("^(Exp|Calc)Mass$"),
            *self.features,
            pl.format("K.{}.A", "peptidoform").alias("Peptide"),
            pl.col("proteins").list.join("\t").alias("Proteins"),
        )

    @staticmethod
    def run_name(number: int) -> str:
        return f"run{number:05}"

    @property
    def features(self) -> list[str]:
        return [f"feature_{number}" for number in range(self.n_features)]

    @cached_property
    def peptides(self) -> pl.DataFrame:
        """Those in the sample, then the wrong ones."""
        random = np.random.default_rng([self.seed, 2])
        count = 5 * self.n_peptides
        letters = random.choice(RESIDUES, (count, LENGTH))
        lengths = random.integers(9, LENGTH, count)
        letters[np.arange(LENGTH) > lengths[:, None]] = 0
        letters[np.arange(count), lengths] = ord("K")
        is_wrong = np.arange(count) >= self.n_peptides
        n_proteins = min(self.n_peptides // 4 + 2, 20_000)
        reach = np.where(is_wrong, n_proteins, max(int(_PRESENT_SHARE * n_proteins), 1))
        first = (random.random(count) * reach).astype(int)
        table = pl.DataFrame(
            {
                "peptide": pl.Series(letters.view(f"S{LENGTH}")[:, 0].tolist()).cast(pl.String),
                "is_decoy": is_wrong & (random.random(count) < 0.5),
                "first": first,
                "second": np.where(
                    random.random(count) < 0.1, np.minimum(first ^ 1, reach - 1), first
                ),
            }
        )
        names = [accession("first"), accession("second")]
        return table.select(
            "peptide", "is_decoy", proteins=pl.concat_list(names).list.unique().list.sort()
        )

    @cached_property
    def _traits(self) -> np.ndarray:
        random = np.random.default_rng([self.seed, 3])
        return random.standard_normal((self.peptides.height, self.n_features), np.float32)

    @cached_property
    def _geometry(self) -> tuple[np.ndarray, np.ndarray]:
        """Correlations between features, and a shift that is strong in only a few."""
        random = np.random.default_rng([self.seed, 4])
        size = self.n_features
        shift = 1 / (1 + np.arange(size))
        mixing = np.eye(size) + random.standard_normal((size, size)) * 0.3 / size**0.5
        return mixing, shift * self.separation / np.linalg.norm(shift)


def accession(number_col: str) -> pl.Expr:
    tag = pl.when("is_decoy").then(pl.lit(DECOY_TAG)).otherwise(pl.lit(""))
    return pl.format("{}sp|P{}|SIM_HUMAN", tag, number_col)


def with_truth(result: Any, matches: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Each level's targets with `is_correct`, from a result of files and the simulated matches."""
    correct = matches.filter("is_correct")
    present = correct["proteins"].explode().unique().implode()
    truths = {
        "psms": pl.col("psm_id").is_in(correct["psm_id"].implode()),
        "peptidoforms": pl.col("peptidoform").is_in(correct["peptidoform"].implode()),
        "peptides": pl.col("peptide").is_in(correct["peptide"].implode()),
        "proteins": pl.col("protein")
        .str.split(";")
        .list.eval(pl.element().is_in(present))
        .list.any(),
    }
    return {
        level: getattr(result, level)
        .filter(~pl.col("is_decoy"))
        .with_columns(is_correct=truth)
        .collect()
        for level, truth in truths.items()
        if getattr(result, level) is not None
    }


def true_errors(
    result: Any, matches: pl.DataFrame, fdr: float = 0.01
) -> dict[str, tuple[int, float]]:
    """Per level, the discoveries at `fdr` and the share of them that is wrong."""
    errors = {}
    for level, targets in with_truth(result, matches).items():
        is_correct = targets.filter(pl.col("qvalue") <= fdr)["is_correct"]
        errors[level] = len(is_correct), int((~is_correct).sum()) / max(len(is_correct), 1)
    return errors
