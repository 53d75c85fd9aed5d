"""A cohort whose matches hold evidence about each other, as real ones do.

Peptides elute by what they are made of, the mass error drifts along the run, and abundant proteins
give many peptides. Every target has a decoy of its own residues, in the twin of its protein, and
a wrong match is drawn from that whole database.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from batchbrew.errors import require_choice
from batchbrew.simulate.cohort import LENGTH, RESIDUES, Cohort, accession
from batchbrew.stats.segments import as_bytes

_DATABASE_PER_SAMPLE_PEPTIDE = 6
_PEPTIDES_PER_PROTEIN = 25
_PRESENT_SHARE = 0.3
_TOLERANCE_PPM = 10
_NEUTRON = 1.003355


@dataclass(frozen=True)
class Proteome(Cohort):
    """Its runs also have `ExpMass` and `CalcMass`, and their scan numbers follow the time."""

    decoys: str = "reversed"
    """Or "shuffled". Either way the last residue stays."""
    elution_noise: float = 0.25
    """What composition leaves unexplained, in standard deviations of the peptides' times."""

    def run(self, number: int) -> pl.DataFrame:
        matches, random = super().run(number), np.random.default_rng([self.seed, 5, number])
        is_correct, size = matches["is_correct"].to_numpy(), self.matches_per_spectrum
        # A spectrum with no right match takes the time of some other peptide.
        own = self._times(matches["peptide"])
        times = random.permutation(own)[: self.n_spectra]
        times[np.flatnonzero(is_correct) // size] = own[is_correct]
        order = np.argsort(times + random.normal(0, 0.05, self.n_spectra))
        scans = np.repeat(np.argsort(order) + 1, size)

        offset, drift = random.normal(0, 2, 2)
        right = offset + drift * (scans / self.n_spectra - 0.5) + random.normal(0, 1.5, len(scans))
        ppm = np.where(is_correct, right, random.uniform(-1, 1, len(scans)) * _TOLERANCE_PPM)
        isotope = random.random(len(scans)) < np.where(is_correct, 0.1, 0.5)
        observed = np.repeat(random.uniform(900, 2500, self.n_spectra).round(5), size)
        rank = pl.col("psm_id").str.extract(r"(\d+)$")
        return (
            matches.with_columns(
                spectrum_id=scans,
                ExpMass=observed,
                CalcMass=(observed * (1 - ppm / 1e6) - isotope * _NEUTRON).round(5),
            )
            .with_columns(psm_id=pl.format("{}_{}_{}", "run", "spectrum_id", rank))
            .sort("spectrum_id", maintain_order=True)
        )

    def _matched_peptides(self, is_correct: np.ndarray, random: np.random.Generator) -> np.ndarray:
        draws = random.random(len(is_correct))
        right = self._sample[(draws**1.5 * len(self._sample)).astype(int)]
        # A target and its decoy are neighbours, and as likely as each other to match by chance.
        wrong = 2 * (draws**1.5 * self._n_targets).astype(int) + random.integers(2, size=len(draws))
        return np.where(is_correct, right, wrong)

    def _times(self, peptides: pl.Series) -> np.ndarray:
        """Elution times: from composition, plus a part from the order of the residues."""
        random = np.random.default_rng([self.seed, 6])
        data, starts, lengths = as_bytes(peptides)
        by_residue, by_pair = random.normal(size=256), random.normal(size=(256, 256))
        neighbours = by_pair[data, np.append(data[1:], 0)] * (data != ord("K"))
        explained, own = (np.add.reduceat(v, starts) for v in (by_residue[data], neighbours))
        return (explained + self.elution_noise * own) / np.sqrt(lengths.mean())

    @property
    def _n_targets(self) -> int:
        return _DATABASE_PER_SAMPLE_PEPTIDE * self.n_peptides

    @cached_property
    def _protein_of(self) -> np.ndarray:
        n_proteins = self._n_targets // _PEPTIDES_PER_PROTEIN + 1
        return np.random.default_rng([self.seed, 7]).integers(n_proteins, size=self._n_targets)

    @cached_property
    def _sample(self) -> np.ndarray:
        """The rows of `peptides` that are in the sample, the most abundant first."""
        random, n_proteins = np.random.default_rng([self.seed, 8]), self._protein_of.max() + 1
        is_present = random.random(n_proteins) < _PRESENT_SHARE
        abundance = np.where(is_present, random.normal(0, 1.5, n_proteins), -np.inf)
        response = abundance[self._protein_of] + random.normal(size=self._n_targets)
        return 2 * np.argsort(-response, kind="stable")[: self.n_peptides]

    @cached_property
    def peptides(self) -> pl.DataFrame:
        """Each target of the database, and then its decoy."""
        require_choice("decoys", self.decoys, ("reversed", "shuffled"))
        random, count = np.random.default_rng([self.seed, 2]), self._n_targets
        targets = random.choice(RESIDUES, (count, LENGTH))
        targets[targets[:, 0] == ord("P"), 0] = ord("A")  # trypsin does not cut before proline
        lengths, places = random.integers(9, LENGTH, (count, 1)), np.arange(LENGTH)
        turns = -places if self.decoys == "reversed" else random.random(targets.shape)
        order = np.argsort(np.where(places < lengths, turns, 1 + places), axis=1)
        letters = np.stack([targets, np.take_along_axis(targets, order, axis=1)], axis=1)
        ends = np.where(places == lengths, ord("K"), 0)[:, None]
        letters = np.where((places < lengths)[:, None], letters, ends).astype(np.uint8)
        first = np.repeat(self._protein_of, 2)
        table = pl.DataFrame(
            {
                "peptide": pl.Series(letters.view(f"S{LENGTH}").ravel().tolist()).cast(pl.String),
                "is_decoy": np.tile([False, True], count),
                "first": first,
            }
        )
        return table.select("peptide", "is_decoy", proteins=pl.concat_list(accession("first")))
