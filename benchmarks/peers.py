"""The floor and the peers, each as a process of its own: peers.py NAME INPUT OUTPUT."""

import sys


def floor(source: str, target: str) -> None:
    """Read every column, then write the identifiers and three floats."""
    import polars as pl

    table = pl.read_csv(
        source,
        separator="\t",
        quote_char=None,
        truncate_ragged_lines=True,
        infer_schema_length=1000,
    )
    floats = [name for name, dtype in table.schema.items() if dtype.is_float()][:3]
    table.select("SpecId", "Label", "ScanNr", "Peptide", "Proteins", *floats).write_parquet(target)


def rewrite(source: str, target: str) -> None:
    import polars as pl

    pl.scan_parquet(source).sink_parquet(target)


def ristretto(source: str, target: str) -> None:
    import pandas as pd
    from ristretto import rescore

    with open(source) as stream:
        columns = stream.readline().rstrip().split("\t")
    table = pd.read_csv(source, sep="\t", usecols=columns, index_col=False)
    features = [c for c in columns[3:-2] if c not in ("ExpMass", "CalcMass")]
    table["is_decoy"] = table["Label"] == -1
    table["spectrum_id"] = table.groupby([c for c in ("ScanNr", "ExpMass") if c in table]).ngroup()
    table["peptidoform"] = table["Peptide"].str[2:-2]
    table["peptide"] = table["peptidoform"].str.replace(r"\[[^]]*\]", "", regex=True)
    result = rescore(
        table,
        feature_cols=features,
        peptide_col="peptide",
        protein_col="Proteins",
        decoy_pattern="rev_|decoy_",
        n_jobs=-1,
    )
    result.psms.to_parquet(target)
    for name in ("psms", "peptidoforms"):
        level = getattr(result, name)
        print(int(((level["qvalue"] <= 0.01) & ~level["is_decoy"]).sum()), name)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
