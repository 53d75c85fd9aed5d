"""Simulated inputs of many shapes. Each writer takes a number of rows and a path to fill."""

import gzip
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import spectrum_files
import xml_files
from harness import clear
from tool_tables import ALL_TOOLS, PROTON, Tool, search

import batchbrew as bb
from batchbrew.simulate import Cohort, Proteome, candidate_table, probability_array

FIXED = "C=Carbamidomethyl"
_PART_ROWS = 100_000
_TINY_ROWS = 200
_PIN = {"separator": "\t", "quote_style": "never"}
col = pl.col
_BARE = col("Peptide").str.replace_all(r"^..|..$|\[.*?\]", "")
_TAG = pl.when(col("Label") < 0).then(pl.lit("rev_")).otherwise(pl.lit(""))


def cohort(
    rows: int, part_rows: int = _PART_ROWS, matches: int = 1, kind=Cohort, **shape
) -> Cohort:
    part_rows = min(rows, part_rows)
    peptides = min(rows // 10, 100_000)
    return kind(rows // part_rows, part_rows // matches, matches, n_peptides=peptides, **shape)


def one_pin(rows: int, path: Path, edit: Callable = lambda pin: pin, **shape) -> None:
    """One run in one file."""
    parts = cohort(rows, **shape)
    with path.open("wb") as stream:
        for number in range(parts.n_runs):
            scans = col("ScanNr") + number * parts.n_spectra
            table = edit(parts.as_pin(parts.run(number)).with_columns(scans))
            table.write_csv(stream, include_header=not number, **_PIN)


def with_context(rows: int, path: Path) -> None:
    """One run whose scans follow the time, with masses and with proteins of many peptides."""
    parts = cohort(rows, kind=Proteome)
    with path.open("wb") as stream:
        for number in range(parts.n_runs):
            scans = col("ScanNr") * parts.n_runs + number
            table = parts.as_pin(parts.run(number)).with_columns(scans)
            table.write_csv(stream, include_header=not number, **_PIN)


def with_isoforms(pin: pl.DataFrame) -> pl.DataFrame:
    """Each protein has 40 isoforms, and each peptide lies in a stretch of up to all of them."""
    draw = col("Peptide").str.replace_all(r"\[.*?\]", "").hash()
    first, count = draw % 40, draw // 40 % 40 + 1
    isoforms = pin.select(
        col("Proteins").str.extract(r"^(.*?)\|SIM"), number=pl.int_ranges(first, first + count)
    )
    names = (
        isoforms.with_row_index()
        .explode("number")
        .group_by("index", maintain_order=True)
        .agg(pl.format("{}-{}|SIM_HUMAN", "Proteins", col("number") % 40).str.join("\t"))
    )
    return pin.with_columns(names["Proteins"])


def with_long_peptides(pin: pl.DataFrame) -> pl.DataFrame:
    """About 60 residues, a third of them modified."""
    marks = {"S": "79.9663", "T": "79.9663", "Y": "79.9663", "C": "57.0215", "K": "229.1629"}
    marks |= {"M": "15.9949", "N": "0.9840"}
    long = pl.concat_str(_BARE, _BARE.str.reverse(), _BARE, _BARE.str.reverse(), _BARE)
    marked = long.str.replace_many({site: f"{site}[{mass}]" for site, mass in marks.items()})
    return pin.with_columns(Peptide=pl.format("K.n[229.1629]{}.A", marked))


def with_distinct_peptides(pin: pl.DataFrame) -> pl.DataFrame:
    own = col("ScanNr").cast(pl.String).str.replace_many(list("0123456789"), list("ADEFGHNQVW"))
    return pin.with_columns(Peptide=pl.format("K.{}{}.A", own, _BARE))


def with_one_peptide(pin: pl.DataFrame) -> pl.DataFrame:
    """Nine matches in ten are of one peptide or of its decoy."""
    one = pl.when(col("Label") < 0).then(pl.lit("K.EDITPEPK.A")).otherwise(pl.lit("K.PEPTIDEK.A"))
    is_other = col("ScanNr") % 10 == 0
    return pin.with_columns(
        pl.when(is_other).then("Peptide").otherwise(one),
        pl.when(is_other).then("Proteins").otherwise(_TAG + "sp|P0|SIM_HUMAN"),
    )


def with_chained_proteins(pin: pl.DataFrame) -> pl.DataFrame:
    """Half of the peptides are shared with the next protein, which connects them all."""
    number = col("Proteins").str.extract(r"\|P(\d+)").cast(int)
    own, following = (pl.format("{}sp|P{}|SIM_HUMAN", _TAG, number + step) for step in (0, 1))
    is_shared = _BARE.str.len_bytes() % 2 == 0
    return pin.with_columns(Proteins=pl.when(is_shared).then(own + "\t" + following).otherwise(own))


def with_ties(pin: pl.DataFrame) -> pl.DataFrame:
    return pin.with_columns(col("^feature_.*$").round().cast(pl.Int8))


def two_searches(rows: int, path: Path) -> None:
    """Each spectrum's matches lie in both halves of the file."""
    one_pin(rows, path, matches=2)
    header, *lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([header, *lines[::2], *lines[1::2]]))


def packed(write: Callable[[int, Path], None], rows: int, path: Path) -> None:
    write(rows, plain := path.with_suffix(".plain"))
    with plain.open("rb") as source, gzip.open(path, "wb", compresslevel=1) as target:
        shutil.copyfileobj(source, target)
    plain.unlink()


def pins(rows: int, folder: Path, n_runs: int | None = None) -> None:
    cohort(rows, rows // n_runs if n_runs else _TINY_ROWS).write_pins(folder)


def unequal_runs(rows: int, folder: Path) -> None:
    """Each run is half the size of the one before, down to about 30 matches."""
    whole = cohort(rows, rows)
    left = whole.as_pin(whole.run(0))
    folder.mkdir()
    while count := (left.height // 2 if left.height > 60 else left.height):
        left.head(count).write_csv(folder / f"run-of-{left.height}.pin", **_PIN)
        left = left.slice(count)


def fasta(rows: int, path: Path) -> None:
    """The database of context.pin, with two proteins to a gene."""
    targets = cohort(rows, kind=Proteome).peptides.filter(~col("is_decoy"))
    proteins = targets.group_by(col("proteins").list.first(), maintain_order=True)
    entries = enumerate(proteins.agg(col("peptide").str.join("")).iter_rows())
    path.write_text(
        "".join(f">{name} Protein {n} GN=G{n // 2}\n{text}\n" for n, (name, text) in entries)
    )


def result(rows: int, folder: Path) -> None:
    bb.rescore(made("context.pin", rows, folder.parents[1]), out=folder, report=False)


def earlier_cohort(rows: int, folder: Path) -> None:
    """The result of ten other runs of the sample that ten-runs is from."""
    parts, runs = cohort(rows, rows // 10), folder.with_name("earlier-runs")
    runs.mkdir(exist_ok=True)
    for number in range(10, 20):
        parts.as_pin(parts.run(number)).write_csv(runs / f"{parts.run_name(number)}.pin", **_PIN)
    bb.rescore(runs, out=folder, report=False)


def result_with_masses(rows: int, folder: Path) -> None:
    """Its precursors agree with its peptides, as an export demands."""
    from pyteomics.mass import fast_mass

    matches = search(rows).select(
        "run", "spectrum_id", "peptidoform", "proteins", "is_decoy", "peptide", "feature_0"
    )
    masses = {
        text: fast_mass(text) + 57.021464 * text.count("C") for text in set(matches["peptide"])
    }
    oxygen = 15.9949 * (col("peptide") != col("peptidoform"))
    mz = (col("peptide").replace_strict(masses) + oxygen) / 2 + PROTON
    source = folder.with_name("with-masses.parquet")
    matches.with_columns(precursor_mz=mz, charge=2, rt_minutes=30.5).write_parquet(source)
    bb.evaluate(source, score_col="feature_0", out=folder, report=False)


def tool_table(tool: Tool, rows: int, folder: Path) -> None:
    folder.mkdir()
    tool.write(tool.table(search(rows)), folder)


def psm_table(rows: int) -> pl.DataFrame:
    """In ristretto's layout, with one protein key for each match."""
    table = cohort(rows, rows // 10).table().drop("is_correct", "psm_id")
    return table.with_columns(col("proteins").list.first())


def context_table(rows: int, proteins: pl.Expr) -> pl.DataFrame:
    """A search like that of context.pin, in ristretto's layout."""
    table = cohort(rows, rows, kind=Proteome).table()
    return table.drop("is_correct", "psm_id").with_columns(proteins)


def sites(rows: int, path: Path) -> None:
    """Groups of five candidates, for `rank_within_groups`."""
    table = cohort(rows, rows, matches=5, correct_share=1).table()
    table.select("spectrum_id", "is_decoy", "^feature_.*$").write_parquet(path)


def candidates(rows: int, length: int = 25, seed: int = 0) -> pl.DataFrame:
    return candidate_table(rows // length, list_length=length, seed=seed)


def candidate_files(rows: int, folder: Path) -> None:
    """A file for each spectrum, as MetFrag writes them."""
    folder.mkdir()
    for number, part in enumerate(candidates(rows, 1000).partition_by("spectrum_id")):
        part.write_csv(folder / f"{number}.tsv", separator="\t")


def probabilities(rows: int, path: Path, width: int) -> None:
    np.savez(path, *probability_array(rows // width, width))


def retrieved(rows: int, folder: Path) -> None:
    """A result of `retrieve`, whose few spectra are repeated under new names to fill the rows."""
    spectra = made("spectra", 100, folder.parents[1])
    structures = pl.DataFrame({"smiles": spectrum_files.amides(1000)[0]})
    cache = spectra.with_name("cache")
    bb.retrieve(spectra / "library.mgf", structures, out=folder, cache_dir=cache, report=False)
    first, *others = sorted((folder / "candidates").glob("*.parquet"))
    lists = pl.read_parquet([first, *others])
    copies = pl.DataFrame({"copy": range(max(rows // lists.height, 1))})
    copies.join(lists, how="cross", maintain_order="left_right").with_columns(
        spectrum_id=pl.format("{}-{}", "spectrum_id", "copy")
    ).drop("copy").write_parquet(first)
    for path in others:
        lists.clear().write_parquet(path)


def _exported(rows: int, **columns: pl.Expr | str) -> pl.DataFrame:
    digits = col("candidate_id").str.extract(r"(\d+)$").str.zfill(14)
    block = digits.str.replace_many(list("0123456789"), list("ABCDEFGHIJ"))
    return candidates(rows).with_columns(block=block, formula=pl.lit("C6H12O6")).select(**columns)


CANDIDATE_TOOLS = {
    "sirius.tsv": {"id": "spectrum_id", "InChIkey2D": "block", "CSI:FingerIDScore": "score"}
    | {"ionMass": "precursor_mz", "molecularFormula": "formula"},
    "metfrag.tsv": {"sample_name": "spectrum_id", "InChIKey1": "block", "Score": "score"}
    | {"FragmenterScore": "score", "MolecularFormula": "formula"},
    "gnps.tsv": {"SpectrumFile": pl.lit("a.mzML"), "#Scan#": "spectrum_id", "MQScore": "score"}
    | {"SpectrumID": "candidate_id", "InChIKey": "block", "SpecMZ": "precursor_mz"},
}


def _text(table: Callable, text: Callable[[pl.DataFrame], str]) -> Callable[[int, Path], None]:
    return lambda rows, path: path.write_text(text(table(rows)))


def _tsv(table: Callable[[int], pl.DataFrame]) -> Callable[[int, Path], None]:
    return lambda rows, path: table(rows).write_csv(path, separator="\t")


def _parquet(table: Callable[[int], pl.DataFrame]) -> Callable[[int, Path], None]:
    return lambda rows, path: table(rows).write_parquet(path)


WRITERS: dict[str, Callable[[int, Path], None]] = {
    "plain.pin": one_pin,
    "context.pin": with_context,
    "ten-matches.pin": partial(one_pin, matches=10),
    "200-features.pin": partial(one_pin, n_features=200),
    "1%-signal.pin": partial(one_pin, correct_share=0.01),
    "long-protein-lists.pin": partial(one_pin, edit=with_isoforms),
    "long-modified-peptides.pin": partial(one_pin, edit=with_long_peptides),
    "distinct-peptides.pin": partial(one_pin, edit=with_distinct_peptides),
    "one-peptide.pin": partial(one_pin, edit=with_one_peptide),
    "chained-proteins.pin": partial(one_pin, edit=with_chained_proteins),
    "tied-scores.pin": partial(one_pin, edit=with_ties, n_features=3),
    "two-searches.pin": two_searches,
    "plain.pin.gz": partial(packed, one_pin),
    "ten-runs": partial(pins, n_runs=10),
    "tiny-runs": pins,
    "unequal-runs": unequal_runs,
    "proteome.fasta": fasta,
    "result": result,
    "earlier-cohort": earlier_cohort,
    "result-with-masses": result_with_masses,
    **{name: partial(tool_table, tool) for name, tool in ALL_TOOLS.items()},
    **{f"run.{ending}": _text(search, text) for ending, text in xml_files.FORMATS.items()},
    "context.parquet": _parquet(partial(context_table, proteins=col("proteins").list.first())),
    "protein-lists.parquet": _parquet(partial(context_table, proteins=col("proteins"))),
    "psms.xlsx": lambda rows, path: psm_table(rows).write_excel(path),
    "psms.tsv": _tsv(psm_table),
    "psms.parquet": _parquet(psm_table),
    "sites.parquet": sites,
    "lists-of-25.parquet": _parquet(candidates),
    "lists-of-2.parquet": _parquet(partial(candidates, length=2)),
    "lists-of-5000.parquet": _parquet(partial(candidates, length=5000)),
    "shuffled-lists.parquet": _parquet(
        lambda rows: candidates(rows).sample(fraction=1, shuffle=True, seed=0)
    ),
    "lists-of-25.tsv.gz": partial(packed, _tsv(candidates)),
    "a-file-per-list": candidate_files,
    "lists-of-2.npz": partial(probabilities, width=2),
    "lists-of-5000.npz": partial(probabilities, width=5000),
    **{name: _tsv(partial(_exported, **columns)) for name, columns in CANDIDATE_TOOLS.items()},
    "calibration": lambda rows, path: bb.calibrate(candidates(rows, seed=1), out=path),
    "retrieved": retrieved,
    "retrieved-calibration": lambda rows, path: bb.calibrate(
        made("retrieved", rows, path.parents[1]), out=path
    ),
    "spectra": spectrum_files.write_folder,
    "study.parquet": _parquet(spectrum_files.study),
    **{
        f"study.{ending}": _text(spectrum_files.study, text)
        for ending, text in spectrum_files.FORMATS.items()
    },
}


def made(name: str, rows: int, folder: Path) -> Path:
    """The input's path. It is written unless the folder has it already."""
    path = folder / str(rows) / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        clear(draft := path.with_name(f"draft-{name}"))
        WRITERS[name](rows, draft)
        draft.rename(path)
    return path
