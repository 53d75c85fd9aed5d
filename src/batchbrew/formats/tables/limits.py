"""How wide a table may be."""

from batchbrew.errors import require

MAX_COLUMNS = 20_000
MAX_FEATURES = 2_000  # training holds matrices of features × features


def require_few_features(where: str, n_features: int) -> None:
    require(
        n_features <= MAX_FEATURES,
        f"{where} has {n_features:,} features, and the limit is {MAX_FEATURES:,}. "
        "Name the ones to use with `feature_cols`.",
    )
