"""batchbrew's Python API, its peers and the floors, each in a process: calls.py NAME IN OUT ...

A call on data in memory prints the clock before and after, so that it is timed by itself.
"""

import sys
import time
from contextlib import contextmanager
from pathlib import Path

PSM_COLUMNS = {"run_col": "run", "peptide_col": "peptide", "protein_col": "proteins"}
DECOY_PATTERN = "rev_|decoy_"


@contextmanager
def clocked():
    print(f"@{time.time()}", flush=True)
    yield
    print(f"@{time.time()}", flush=True)


def files(source):
    return sorted(map(str, Path(source).iterdir())) if Path(source).is_dir() else [source]


def floor(source, target):
    """Read every column. Write all but the features, of which three stand for the results."""
    import polars as pl

    if source.endswith(".parquet"):
        table = pl.read_parquet(source)
    elif source.endswith(".mgf"):
        table = pl.scan_lines(source).collect()
    else:
        text = {"separator": "\t", "quote_char": None, "truncate_ragged_lines": True}
        table = pl.read_csv(files(source), infer_schema_length=1000, **text)
    table.drop(_surplus(table)).write_parquet(target)


def _surplus(table):
    if "SpecId" not in table:
        return [name for name in table.columns if name.startswith("feature_")][3:]
    floats = [name for name, dtype in table.schema.items() if dtype.is_float()][:3]
    return set(table.columns) - {"SpecId", "Label", "ScanNr", "Peptide", "Proteins", *floats}


def floor_in_memory(source, target):
    """The same without starting Python. For an array, one copy."""
    import numpy as np
    import polars  # noqa: F401

    values = np.load(source)["arr_0"] if source.endswith(".npz") else None
    with clocked():
        floor(source, target) if values is None else values.copy()


def rewrite(source, target):
    import polars as pl

    pl.scan_parquet(source).sink_parquet(target)


def loaded(source, kind):
    import numpy as np
    import numpy.ma  # Polars loads it late, and imports are not what is timed

    if kind == "array":
        return tuple(np.load(source).values())
    library = __import__(kind)
    return (library.read_parquet(source),)


def psm_keywords(job, table):
    features = [name for name in table.columns if name.startswith("feature_")]
    if job == "rank_within_groups":
        names = {"group_col": "spectrum_id", "negative_col": "is_decoy"}
        return names | {"initial_score_col": features[0], "feature_cols": features}
    own = {"score_col": features[0]} if job == "evaluate" else {"feature_cols": features}
    return own | PSM_COLUMNS | {"decoy_pattern": DECOY_PATTERN}


def psms_in_memory(source, target, job, kind, package="batchbrew"):
    import sklearn.linear_model  # noqa: F401 (both packages load it, which is not what is timed)

    (table,), function = loaded(source, kind), getattr(__import__(package), job)
    with clocked():
        function(table, **psm_keywords(job, table))


def sets_in_memory(source, target, kind, score="lac"):
    from batchbrew import calibrate

    data = loaded(source, kind)
    with clocked():
        method = "marginal" if kind == "array" else "cluster"
        calibrate(*data, nonconformity=score, method=method).predict(data[0])


def retrieve_in_memory(source, target, kind):
    from batchbrew import retrieve

    (table,) = loaded(source, kind)
    with clocked():
        retrieve(table, Path(source).with_name("structures.csv"), cache_dir=target)


def rescore_paths(source, target):
    import batchbrew

    batchbrew.rescore(source).psms.sink_parquet(target)


def sets_paths(source, target):
    import batchbrew

    batchbrew.calibrate(source).predict(source).sets.sink_parquet(target)


def pandas_table(source, **options):
    import pandas as pd

    if source.endswith(".parquet"):
        return pd.read_parquet(source)
    paths = files(source)
    tables = {path: pd.read_csv(path, sep="\t", index_col=False, **options) for path in paths}
    return pd.concat(tables, names=["file"]).reset_index("file").reset_index(drop=True)


def ristretto(source, target, job="rescore", model="svm"):
    import ristretto

    table = pandas_table(source, usecols=lambda name: True)
    if "SpecId" in table:
        spectrum = [name for name in ("ScanNr", "ExpMass") if name in table]
        features = [name for name in table.columns[4:-2] if not name.endswith("Mass")]
        table = (
            table[features]
            .set_axis([f"feature_{name}" for name in features], axis=1)
            .assign(
                run=table["file"],
                spectrum_id=table.groupby(spectrum).ngroup(),
                is_decoy=table["Label"] == -1,
                peptidoform=(forms := table["Peptide"].str[2:-2]),
                peptide=forms.str.replace(r"\[[^]]*\]", "", regex=True),
                proteins=table["Proteins"],
            )
        )
    options = {"model": model, "n_jobs": -1} if job == "rescore" else {}
    result = getattr(ristretto, job)(table, **psm_keywords(job, table), **options)
    result.psms.to_parquet(target)
    for name in ("psms", "peptidoforms"):
        level = getattr(result, name)
        print(int(((level["qvalue"] <= 0.01) & ~level["is_decoy"]).sum()), name)


def mapie_calibrated(probabilities, labels, score="lac"):
    import numpy as np
    from mapie.classification import SplitConformalClassifier
    from sklearn.base import BaseEstimator, ClassifierMixin

    class Given(ClassifierMixin, BaseEstimator):
        """Hands MAPIE the probabilities as they are."""

        def fit(self, X, y):
            self.classes_ = np.arange(X.shape[1])
            return self

        def predict_proba(self, X):
            return X

        def predict(self, X):
            return X.argmax(axis=1)

    given = Given().fit(probabilities, labels)
    peer = SplitConformalClassifier(given, conformity_score=score, prefit=True, random_state=0)
    return peer.conformalize(probabilities, labels)


def as_array(table):
    """A padded softmax of the scores, the true columns, and each row's cell."""
    import numpy as np

    rows = table["spectrum_id"].factorize()[0]
    columns = table["score"].groupby(rows).rank(method="first", ascending=False).to_numpy(int) - 1
    odds = np.zeros((rows.max() + 1, max(columns.max() + 1, 3)))
    odds[rows, columns] = np.exp(10 * table["score"].to_numpy())
    labels, is_correct = np.zeros(len(odds), int), table["is_correct"].to_numpy()
    labels[rows[is_correct]] = columns[is_correct]
    return odds / odds.sum(axis=1, keepdims=True), labels, (rows, columns)


def mapie(source, target, job="both"):
    """To predict only, it calibrates on the first 100 lists."""
    probabilities, labels, cells = as_array(table := pandas_table(source))
    known = slice(100 if job == "predict" else None)
    peer = mapie_calibrated(probabilities[known], labels[known])
    if job != "calibrate":
        table[peer.predict_set(probabilities)[1][:, :, 0][cells]].to_parquet(target)


def mapie_in_memory(source, target, kind, score="lac"):
    import mapie.classification  # noqa: F401

    data = loaded(source, kind)
    with clocked():
        probabilities, labels, *_ = data if kind == "array" else as_array(*data)
        mapie_calibrated(probabilities, labels, score).predict_set(probabilities)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
