"""Data with known truth, for the demo, the tests and the benchmarks."""

from batchbrew.simulate.candidates import candidate_table, probability_array
from batchbrew.simulate.cohort import Cohort, true_errors, with_truth
from batchbrew.simulate.proteome import Proteome

__all__ = [
    "Cohort",
    "Proteome",
    "candidate_table",
    "probability_array",
    "true_errors",
    "with_truth",
]
