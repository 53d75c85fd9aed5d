"""batchbrew's Python API, its peers and the floors, each in a process: calls.py NAME IN OUT ...

A call on data in memory prints the clock before and after, so that it is timed by itself.
"""

import sys
import time
from contextlib import contextmanager
from glob import glob
from pathlib import Path

PSM_COLUMNS = {"run_col": "run", "peptide_col": "peptide", "protein_col": "proteins"}
DECOY_PATTERN = "rev_|decoy_"


@contextmanager
def clocked():
    print(f"@{time.time()}", flush=True)
    yield
    print(f"@{time.time()}", flush=True)


def files(source):
    """A file, those of a folder or a glob, or the main table of a result."""
    if Path(source).is_file():
        return [source]
    for table in ("psms", "candidates"):
        if Path(source, table).is_dir():
            return files(f"{source}/{table}")
    return sorted(glob(f"{source}/*" if Path(source).is_dir() else source))


def floor(source, target):
    """Read every column, and write the identifiers and three floats. XML is only parsed."""
    import polars as pl

    paths = files(source)
    ending = Path(paths[0]).suffix.lower()
    if ending in (".xml", ".mzid", ".idxml", ".mzml"):
        from xml.parsers import expat

        with open(source, "rb") as stream:
            expat.ParserCreate().ParseFile(stream)
        return
    if ending == ".parquet":
        table = pl.read_parquet(paths)
    elif ending in (".mgf", ".msp"):
        table = pl.scan_lines(source).collect()
    elif ending in (".xlsx", ".json"):
        table = (pl.read_excel if ending == ".xlsx" else pl.read_json)(source)
    else:
        table = _text_table(paths, ending)
    floats = [name for name, dtype in table.schema.items() if dtype.is_float()]
    whole = [name for name, dtype in table.schema.items() if dtype.is_integer()]
    table.drop(*floats[3:], *whole[2:]).write_parquet(target)  # a label and a scan are whole


def _text_table(paths, ending):
    import polars as pl

    text = {"separator": "\t", "quote_char": None, "truncate_ragged_lines": True}
    if ending == ".xz":
        import lzma
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor() as pool:
            paths = list(pool.map(lambda path: lzma.decompress(Path(path).read_bytes()), paths))
    elif ending in (".txt", ".csv"):
        with open(paths[0]) as stream:
            text["skip_lines"] = int(stream.readline().startswith(("CometVersion", "#version")))
            text["separator"] = "\t" if "\t" in stream.readline() else ","
    return pl.read_csv(paths, infer_schema_length=1000, **text)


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


def api(source, target, job, kind, *options):
    """One of batchbrew's functions, with options as NAME=VALUE."""
    import batchbrew

    function, literals = getattr(batchbrew, job), {"False": False, "1": 1}
    pairs = (option.split("=", 1) for option in options)
    keywords = {name: literals.get(value, value) for name, value in pairs}
    if "keep" in keywords:
        keywords["keep"] = keywords["keep"].split(",")
    if kind != "paths":
        (table,) = loaded(source, kind)
        if "is_decoy" in table:
            keywords |= psm_keywords(job, table)
        if "model" in keywords:  # it names the features itself
            del keywords["feature_cols"]
        with clocked():
            function(table, **keywords)
    elif job == "export":
        function(source, out=target, **keywords)
    else:
        if job == "evaluate":
            keywords["score_col"] = "feature_0"
        result = function(source, **keywords)
        table = result.features if job == "annotate" else result.psms
        table.sink_parquet(f"{target}/table.parquet", mkdir=True)


def ristretto_in_memory(source, target, job):
    import ristretto

    (table,) = loaded(source, "pandas")
    if "lists" in Path(source).name:  # it takes one protein for each match
        table["proteins"] = table["proteins"].str[0]
    with clocked():
        getattr(ristretto, job)(table, **psm_keywords(job, table))


def sets_in_memory(source, target, kind, score="lac"):
    from batchbrew import calibrate

    data = loaded(source, kind)
    with clocked():
        method = "marginal" if kind == "array" else "cluster"
        calibrate(*data, nonconformity=score, method=method).predict(data[0])


def sets_paths(source, target):
    import batchbrew

    batchbrew.calibrate(source).predict(source).sets.sink_parquet(target)


def pandas_table(source, **options):
    import pandas as pd

    if source.endswith(".parquet"):
        return pd.read_parquet(source)
    if source.endswith(".xlsx"):
        import polars as pl

        return pl.read_excel(source).to_pandas()  # quicker than any reader of pandas' own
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
    elif "MSGFScore" in table:
        table = _from_synopsis(table)
    options = {"model": model, "n_jobs": -1} if job == "rescore" else {}
    result = getattr(ristretto, job)(table, **psm_keywords(job, table), **options)
    result.psms.to_parquet(target)
    for name in ("psms", "peptidoforms"):
        level = getattr(result, name)
        print(int(((level["qvalue"] <= 0.01) & ~level["is_decoy"]).sum()), name)


def _from_synopsis(table):
    """Each match once, with its first protein."""
    import numpy as np

    table = table.drop_duplicates(["file", "Scan", "Charge", "Peptide"])
    features = table[["MSGFScore", "DeNovoScore", "Charge", "NTT", "IsotopeError"]].assign(
        evalue=-np.log(table["MSGFDB_SpecEValue"]), ppm=table["DelM_PPM"].abs()
    )
    return features.add_prefix("feature_").assign(
        run=table["file"],
        spectrum_id=table["Scan"],
        is_decoy=table["Protein"].str.startswith("XXX_"),
        peptidoform=(forms := table["Peptide"].str[2:-2]),
        peptide=forms.str.replace("[^A-Z]", "", regex=True),
        proteins=table["Protein"].str.replace("XXX_", "rev_"),
    )


def pyteomics(source, target):
    """Reading alone, at its fastest: the peptides and proteins of mzIdentML stay unresolved."""
    from pyteomics import mzid, pepxml

    reader = mzid.MzIdentML if source.endswith(".mzid") else pepxml.PepXML
    for _ in reader(source, use_index=False, retrieve_refs=False, read_schema=False):
        pass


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
