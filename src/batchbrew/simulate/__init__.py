"""Data with known truth, for the demo, the tests and the benchmarks."""

from batchbrew.simulate.cohort import Cohort, true_errors, with_truth

__all__ = ["Cohort", "true_errors", "with_truth"]
