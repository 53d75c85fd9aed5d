"""One simulated search, as each tool would write it. The tests and the sweep use these."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from batchbrew.simulate import Cohort

PROTON = 1.007276467
col, lit = pl.col, pl.lit
MZ = col("mass") / col("charge") + PROTON
SCORE = (20 + 5 * col("feature_0")).round(3)
EXPECT = (10 ** -col("feature_0").cast(pl.Float64)).round_sig_figs(4)
OTHER = col("feature_1").round(3)
ROW = pl.int_range(pl.len())
VERDICT = 0.5 * col("is_decoy")
"""A q-value or the like that gives the label away."""


def search(n_spectra: int, matches_per_spectrum: int = 1) -> pl.DataFrame:
    cohort = Cohort(1, n_spectra, matches_per_spectrum, 3, n_peptides=max(n_spectra // 10, 500))
    mass = 900 + col("spectrum_id") * 7919 % 200_000 / 100
    return cohort.table().with_columns(
        mass=mass,
        calculated=(mass + col("feature_2").cast(pl.Float64) / 500).round(5),
        charge=2 + col("spectrum_id") % 2,
        rank=ROW % matches_per_spectrum + 1,
        ppm=(col("feature_2") * 2).round(4),
    )


def _oxidised(mark: str) -> pl.Expr:
    return col("peptidoform").str.replace("[15.9949]", mark, literal=True)


def comet(matches: pl.DataFrame) -> pl.DataFrame:
    return matches.select(
        scan="spectrum_id",
        num="rank",
        charge="charge",
        exp_neutral_mass="mass",
        calc_neutral_mass="calculated",
        **{"e-value": EXPECT},
        xcorr=SCORE,
        delta_cn=OTHER,
        ions_matched=5 + ROW % 7,
        ions_total=2 * col("peptide").str.len_bytes(),
        plain_peptide="peptide",
        modified_peptide=pl.format("K.{}.-", "peptidoform"),
        protein=col("proteins").list.join(","),
        protein_count=col("proteins").list.len(),
        modifications=lit("-"),
    )


def msgf(matches: pl.DataFrame) -> pl.DataFrame:
    flanked = col("proteins").list.eval(pl.element() + "(pre=K,post=-)")
    return matches.select(
        **{"#SpecFile": col("run") + ".mzML"},
        SpecID=pl.format("index={}", col("spectrum_id") - 1),
        ScanNum="spectrum_id",
        Precursor=MZ.round(5),
        IsotopeError=ROW % 2,
        **{"PrecursorError(ppm)": "ppm"},
        Charge="charge",
        Peptide="+229.163" + _oxidised("+15.995"),
        Protein=flanked.list.join(";"),
        DeNovoScore=(100 + 10 * OTHER).cast(int),
        MSGFScore=SCORE.cast(int),
        SpecEValue=EXPECT,
        QValue=VERDICT,
        PepQValue=VERDICT,
    )


def synopsis(matches: pl.DataFrame) -> pl.DataFrame:
    return matches.explode("proteins").select(
        ResultID=ROW + 1,
        Scan="spectrum_id",
        SpecIndex=col("spectrum_id") + 5,
        Charge="charge",
        PrecursorMZ=MZ.round(5),
        DelM_PPM="ppm",
        MH=col("calculated") + PROTON,
        Peptide=pl.format("K.{}.-", _oxidised("*")),
        Protein="proteins",
        NTT=1 + ROW % 2,
        DeNovoScore=(100 + 10 * OTHER).cast(int),
        MSGFScore=SCORE.cast(int),
        MSGFDB_SpecEValue=EXPECT,
        Rank_MSGFDB_SpecEValue="rank",
        QValue=VERDICT,
        IsotopeError=col("spectrum_id") % 2,
    )


def maxquant(matches: pl.DataFrame) -> pl.DataFrame:
    columns = {
        "Raw file": col("run"),
        "Scan number": col("spectrum_id"),
        "Scan index": col("spectrum_id") - 1,
        "Sequence": col("peptide"),
        "Modified sequence": pl.format("_{}_", _oxidised("(Oxidation (M))")),
        "Proteins": pl.when(~col("is_decoy")).then(col("proteins").list.join(";")),
        "Charge": col("charge"),
        "Type": lit("MULTI-MSMS"),
        "m/z": (col("calculated") / col("charge") + PROTON).round(5),
        "Mass": col("calculated"),
        "Mass error [ppm]": col("ppm"),
        "PEP": VERDICT,
        "Score": SCORE,
        "Delta score": OTHER,
        "Precursor Intensity": pl.when(~col("is_decoy")).then(1e6),
        "Reverse": pl.when("is_decoy").then(lit("+")),
        "id": ROW,
        "Protein group IDs": col("proteins").list.join(";").str.replace_all(r"[^\d;]", ""),
    }
    return matches.select(**columns)


def fragpipe(matches: pl.DataFrame) -> pl.DataFrame:
    scan = col("spectrum_id").cast(pl.String).str.zfill(5)
    site = col("peptidoform").str.find("[", literal=True)
    columns = {
        "Spectrum": pl.format("{}.{}.{}.{}", "run", scan, scan, "charge"),
        "Spectrum File": pl.format("interact-{}.pep.xml", "run"),
        "Peptide": col("peptide"),
        "Modified Peptide": pl.when(site > 0).then(_oxidised("[147]")),
        "Charge": col("charge"),
        "Observed Mass": col("mass"),
        "Calculated Peptide Mass": col("calculated"),
        "Expectation": EXPECT,
        "Hyperscore": SCORE,
        "Nextscore": OTHER,
        "Probability": 1 - VERDICT,
        "Protein Start": pl.when("is_decoy").then(0).otherwise(7),
        "Intensity": pl.when("is_decoy").then(0).otherwise(1e6),
        "Assigned Modifications": pl.format("{}M(15.9949)", site),
        "Protein": col("proteins").list.first(),
        "Mapped Proteins": col("proteins").list.slice(1).list.join(", ").replace("", None),
    }
    return matches.select(**columns)


def crux(matches: pl.DataFrame) -> pl.DataFrame:
    columns = {
        "file_idx": lit(0),
        "scan": col("spectrum_id"),
        "charge": col("charge"),
        "spectrum neutral mass": col("mass"),
        "peptide mass": col("calculated"),
        "xcorr score": SCORE,
        "exact p-value": EXPECT,
        "tdc q-value": VERDICT,
        "sequence": col("peptidoform"),
        "modifications": lit(None, pl.String),
        "protein id": col("proteins").list.eval(pl.element() + "(12)").list.join(","),
        "decoy index": col("is_decoy").cast(int) - 1,
    }
    return matches.select(**columns)


def mokapot(matches: pl.DataFrame) -> pl.DataFrame:
    return matches.select(
        SpecId="psm_id",
        Label=pl.when("is_decoy").then(lit("False")).otherwise(lit("True")),
        ScanNr="spectrum_id",
        ExpMass="mass",
        CalcMass="calculated",
        Peptide=pl.format("K.{}.A", "peptidoform"),
        **{"mokapot score": SCORE, "mokapot q-value": VERDICT, "mokapot PEP": VERDICT},
        Proteins=col("proteins").list.join("\t"),
    )


def openms(matches: pl.DataFrame) -> pl.DataFrame:
    values = {"MS:1002049": SCORE, "MeanErrorAll": OTHER, "MS:1002054": VERDICT, "start": VERDICT}
    return matches.select(
        sequence="peptide",
        peptidoform=_oxidised("[UNIMOD:35]"),
        precursor_charge="charge",
        posterior_error_probability=VERDICT,
        is_decoy="is_decoy",
        calculated_mz=col("calculated") / col("charge") + PROTON,
        observed_mz=MZ,
        additional_scores=pl.concat_list(pl.struct(score_name=lit("expect"), score_value=EXPECT)),
        protein_accessions=col("proteins").list.eval(pl.struct(accession=pl.element(), start=1)),
        reference_file_name=col("run") + ".mzML",
        scan="spectrum_id",
        spectrum_reference=pl.format("controllerType=0 controllerNumber=1 scan={}", "spectrum_id"),
        score=VERDICT,
        score_type=lit("q-value"),
        hit_index=col("rank") - 1,
        peptide_identification_index=ROW,
        psm_metavalues=pl.concat_list(
            pl.struct(name=lit(name), value=value.cast(pl.String)) for name, value in values.items()
        ),
    )


def sage(matches: pl.DataFrame) -> pl.DataFrame:
    return matches.select(
        psm_id=ROW,
        peptide=_oxidised("[+15.9949]"),
        proteins=col("proteins").list.join(";"),
        filename=col("run") + ".mzML",
        scannr=pl.format("controllerType=0 controllerNumber=1 scan={}", "spectrum_id"),
        rank="rank",
        label=1 - 2 * col("is_decoy").cast(int),
        expmass="mass",
        calcmass="calculated",
        charge="charge",
        peptide_len=col("peptide").str.len_bytes(),
        precursor_ppm="ppm",
        hyperscore=SCORE,
        delta_next=OTHER + 10,
        rt=col("spectrum_id") / 1000,
        poisson=-EXPECT,
        spectrum_q=VERDICT,
    )


def psm_utils(matches: pl.DataFrame) -> pl.DataFrame:
    return matches.select(
        peptidoform=pl.format("{}/{}", _oxidised("[UNIMOD:35]"), "charge"),
        spectrum_id="spectrum_id",
        run="run",
        is_decoy=pl.when("is_decoy").then(lit("True")).otherwise(lit("False")),
        score=SCORE,
        precursor_mz=MZ.round(5),
        protein_list=pl.format("['{}']", col("proteins").list.join("', '")),
        **{"rescoring:score": SCORE, "rescoring:other": OTHER, "rescoring:ppm": "ppm"},
    )


def percolator(matches: pl.DataFrame) -> pl.DataFrame:
    return matches.select(
        PSMId="psm_id",
        score=SCORE,
        **{"q-value": VERDICT},
        posterior_error_prob=VERDICT,
        peptide=pl.format("K.{}.A", "peptidoform"),
        proteinIds=col("proteins").list.first(),
    )


def amanda(matches: pl.DataFrame) -> pl.DataFrame:
    columns = {
        "Scan Number": col("spectrum_id"),
        "Title": col("psm_id"),
        "Sequence": col("peptide"),
        "Modifications": lit(None, pl.String),
        "Protein Accessions": col("proteins").list.join(";"),
        "Amanda Score": SCORE + 50,
        "Rank": col("rank"),
        "m/z": MZ.round(5),
        "Charge": col("charge"),
        "RT": col("spectrum_id") / 1000,
        "Filename": col("run") + ".mgf",
    }
    return matches.select(**columns)


def ionbot(matches: pl.DataFrame) -> pl.DataFrame:
    return matches.select(
        ionbot_match_id=ROW,
        spectrum_title="psm_id",
        scan="spectrum_id",
        spectrum_file=col("run") + ".mgf",
        precursor_mass="mass",
        observed_retention_time=col("spectrum_id") / 1000,
        charge="charge",
        matched_peptide="peptide",
        modifications=lit(None, pl.String),
        database=pl.when("is_decoy").then(lit("D")).otherwise(lit("T")),
        psm_score=SCORE,
        **{"q-value": VERDICT},
        PEP=VERDICT,
        proteins=col("proteins").list.first() + "((1-9))((Q1))",
    )


@dataclass(frozen=True)
class Tool:
    table: Callable[[pl.DataFrame], pl.DataFrame]
    file_name: str
    job: str = "rescore"
    title: str = ""
    """A line above the header."""
    separator: str = "\t"

    def write(self, table: pl.DataFrame, folder: Path) -> Path:
        path = folder / self.file_name
        if path.suffix == ".parquet":
            table.write_parquet(path)
        else:
            with path.open("wb", buffering=0) as stream:
                stream.write(self.title.encode())
                table.write_csv(stream, separator=self.separator)
        return path


TOOLS = {
    "Comet": Tool(comet, "comet.txt", title="CometVersion 2024.01\trun\t01/01/2024\tdb.fasta\n"),
    "MS-GF+ TSV": Tool(msgf, "msgf.tsv"),
    "MS-GF+ synopsis": Tool(synopsis, "run_msgfplus_syn.txt"),
    "MaxQuant": Tool(maxquant, "msms.txt"),
    "FragPipe": Tool(fragpipe, "psm.tsv"),
    "Crux": Tool(crux, "tide-search.txt"),
    "mokapot": Tool(mokapot, "mokapot.psms.txt", job="evaluate"),
    "OpenMS": Tool(openms, "psms.parquet"),
}
ALL_TOOLS = TOOLS | {
    "Sage": Tool(sage, "results.sage.tsv"),
    "psm_utils": Tool(psm_utils, "psms.tsv"),
    "Percolator": Tool(percolator, "percolator.psms", job="evaluate"),
    "MS Amanda": Tool(amanda, "amanda.csv", title="#version: 2.0\n"),
    "ionbot": Tool(ionbot, "ionbot.first.csv", job="evaluate", separator=","),
}
"""With those whose tests have files of their own."""
