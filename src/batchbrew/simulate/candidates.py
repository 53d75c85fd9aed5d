"""Candidate lists with known truth, from easy spectra to hard ones."""

import numpy as np
import polars as pl


def candidate_table(
    n_molecules: int,
    spectra_per_molecule: int = 1,
    list_length: int = 25,
    skill: float = 2.5,
    seed: int = 0,
    absent_share: float = 0.0,
) -> pl.DataFrame:
    """Lists vary in length around `list_length`. The right candidate is first, or absent.

    Spectra of one molecule share their list, their difficulty and most of their noise.
    """
    random = np.random.default_rng([seed, 5])
    lengths = random.integers(2, 2 * list_length - 1, n_molecules)
    molecule = np.repeat(np.arange(n_molecules), lengths)
    position = np.arange(len(molecule)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    signal = (position == 0) * skill * random.gamma(3, 1 / 3, n_molecules)[molecule]
    shared = signal + 0.9 * random.standard_normal(len(molecule))
    lists = pl.DataFrame(
        {
            "molecule": molecule,
            "candidate": np.arange(len(molecule)),
            "is_correct": position == 0,
            "precursor_mz": random.uniform(100, 900, n_molecules).round(4)[molecule],
        }
    )
    is_absent = np.random.default_rng([seed, 7]).random(n_molecules) < absent_share
    is_shown = pl.Series((position > 0) | ~is_absent[molecule])
    return pl.concat(
        lists.select(
            pl.format(f"spectrum-{seed}-{{}}-{copy}", "molecule").alias("spectrum_id"),
            pl.format(f"C{seed}-{{}}", "candidate").alias("candidate_id"),
            pl.Series("score", 0.1 * (shared + 0.19**0.5 * random.standard_normal(len(molecule)))),
            "is_correct",
            "precursor_mz",
        ).filter(is_shown)
        for copy in range(spectra_per_molecule)
    )


def probability_array(
    n_spectra: int, n_candidates: int, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Probabilities, sharp for some spectra and flat for others, and labels drawn from them."""
    random = np.random.default_rng([seed, 6])
    logits = random.standard_normal((n_spectra, n_candidates)) * random.uniform(
        1, 6, (n_spectra, 1)
    )
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    odds = np.exp(logits)
    return odds / odds.sum(axis=1, keepdims=True), labels
