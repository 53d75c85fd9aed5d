"""One simulated study, in the files that the manual's recipes expect of each search engine."""

from functools import cache
from pathlib import Path

import polars as pl
from pyteomics.mass import fast_mass
from tool_tables import EXPECT, MZ, OTHER, PROTON, ROW, SCORE

from batchbrew.simulate import Cohort

STUDY = Cohort(n_runs=2, n_spectra=1200, n_features=3, n_peptides=1600)
RUNS = [STUDY.run_name(number) for number in range(STUDY.n_runs)]
CARBAMIDOMETHYL = 57.021464
"""Fixed on every cysteine."""
SECONDS_PER_SCAN = 3
col, lit = pl.col, pl.lit
SECONDS = col("spectrum_id") * SECONDS_PER_SCAN
LENGTH = col("peptide").str.len_bytes()
LABEL = 1 - 2 * col("is_decoy").cast(int)


def mass_of(peptide):
    return fast_mass(peptide) + CARBAMIDOMETHYL * peptide.count("C")


@cache
def matches():
    table = STUDY.table()
    return table.with_columns(
        calculated=pl.Series(map(mass_of, table["peptide"])),
        charge=2 + col("spectrum_id") % 2,
        ppm=col("feature_2").cast(pl.Float64),
    ).with_columns(mass=col("calculated") * (1 + col("ppm") / 1e6))


def by_run(**columns):
    for (run,), rows in matches().with_columns(**columns).group_by("run"):
        yield run, rows


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def write_table(path, table):
    write(path, table.write_csv(separator="\t", quote_style="never"))


def cysteines(peptide):
    return [place for place, residue in enumerate(peptide, 1) if residue == "C"]


def fasta():
    targets = STUDY.peptides.filter(~col("is_decoy")).explode("proteins")
    entries = targets.group_by("proteins").agg(col("peptide").str.join()).sort("proteins").rows()
    text = (f">{name} Protein GN=G{n}\n{residues}\n" for n, (name, residues) in enumerate(entries))
    write("proteome.fasta", "".join(text))


def sage():
    table = matches().select(
        psm_id=ROW,
        peptide=col("peptide").str.replace_all("C", "C[+57.0215]"),
        proteins=col("proteins").list.join(";"),
        filename=col("run") + ".mzML",
        scannr=pl.format("controllerType=0 controllerNumber=1 scan={}", "spectrum_id"),
        rank=1,
        label=LABEL,
        expmass="mass",
        calcmass="calculated",
        charge="charge",
        peptide_len=LENGTH,
        precursor_ppm="ppm",
        hyperscore=SCORE + 20,
        delta_next=OTHER + 5,
        rt=SECONDS / 60,
        poisson=EXPECT.log10() - 5,
    )
    write_table("sage/results.sage.tsv", table)


def fragpipe():
    """A folder for each experiment, with MSFragger's PIN and the one that MSBooster edits."""
    for run, rows in by_run():
        pin = rows.select(
            SpecId=pl.format("{}.{}.{}.{}_1", "run", "spectrum_id", "spectrum_id", "charge"),
            Label=LABEL,
            ScanNr="spectrum_id",
            ExpMass="mass",
            retentiontime=SECONDS / 60,
            rank=1,
            log10_evalue=EXPECT.log10(),
            hyperscore=SCORE,
            ntt=2,
            nmc=0,
            unweighted_spectral_entropy=OTHER,
            Peptide="K." + col("peptide").str.replace_all("C", "C[57.0215]") + ".A",
            Proteins=col("proteins").list.join("\t"),
        )
        write_table(f"fragpipe/{run}_1/{run}_edited.pin", pin)
        write_table(f"fragpipe/{run}_1/{run}.pin", pin.drop("unweighted_spectral_entropy"))


def comet():
    for run, rows in by_run(seconds=SECONDS, xcorr=SCORE / 10, deltacn=OTHER, expect=EXPECT):
        queries = "".join(map(_comet_query, rows.to_dicts()))
        summary = f'<msms_run_summary base_name="/data/{run}">{queries}</msms_run_summary>'
        write(f"comet/{run}.pep.xml", f"<msms_pipeline_analysis>{summary}</msms_pipeline_analysis>")


def _comet_query(match):
    first, *others = (name.replace("rev_", "DECOY_") for name in match["proteins"])
    inside = "".join(f'<alternative_protein protein="{name}"/>' for name in others)
    if places := cysteines(match["peptide"]):
        fixed = '<mod_aminoacid_mass position="{}" mass="160.030649" static="57.021464"/>'
        inside += f'<modification_info modified_peptide="{match["peptide"]}">'
        inside += "".join(map(fixed.format, places)) + "</modification_info>"
    for name in ("xcorr", "deltacn", "expect"):
        inside += f'<search_score name="{name}" value="{match[name]}"/>'
    return """<spectrum_query spectrum="{run}.{spectrum_id:05}.{spectrum_id:05}.{charge}" start_scan="{spectrum_id}"
precursor_neutral_mass="{mass}" assumed_charge="{charge}" retention_time_sec="{seconds}"><search_result>
<search_hit hit_rank="1" peptide="{peptide}" protein="{first}" calc_neutral_pep_mass="{calculated}">{inside}
</search_hit></search_result></spectrum_query>""".format(**match, first=first, inside=inside)


def msgf():
    expected = col("calculated") / col("charge") + PROTON
    for run, rows in by_run(
        seconds=SECONDS, mz=MZ, expected=expected, raw=SCORE.cast(int), evalue=EXPECT, ratio=OTHER
    ):
        rows = rows.with_columns(col("proteins").list.eval(pl.element().str.replace("rev", "XXX")))
        names = rows["proteins"].explode().unique().sort()
        text = "".join(f'<DBSequence id="{name}" accession="{name}"/>' for name in names)
        text += "".join(map(_msgf_peptide, rows.unique("peptide").to_dicts()))
        text += f'<SpectraData id="SID_1" location="/data/{run}.mzML"/>'
        text += "".join(map(_msgf_result, rows.to_dicts()))
        write(f"msgf/{run}.mzid", f"<MzIdentML>{text}</MzIdentML>")


def _msgf_peptide(match):
    peptide, is_decoy = match["peptide"], str(match["is_decoy"]).lower()
    fixed = '<Modification location="{}" monoisotopicMassDelta="57.021463735"/>'
    text = f'<Peptide id="{peptide}"><PeptideSequence>{peptide}</PeptideSequence>'
    text += "".join(map(fixed.format, cysteines(peptide))) + "</Peptide>"
    return text + "".join(
        f'<PeptideEvidence id="{peptide}_{name}" peptide_ref="{peptide}" dBSequence_ref="{name}" isDecoy="{is_decoy}"/>'
        for name in match["proteins"]
    )


def _msgf_result(match):
    evidence = "".join(
        f'<PeptideEvidenceRef peptideEvidence_ref="{match["peptide"]}_{name}"/>'
        for name in match["proteins"]
    )
    return """<SpectrumIdentificationResult id="SIR_{spectrum_id}" spectraData_ref="SID_1"
spectrumID="controllerType=0 controllerNumber=1 scan={spectrum_id}"><SpectrumIdentificationItem id="SII_{spectrum_id}_1" rank="1"
peptide_ref="{peptide}" chargeState="{charge}" experimentalMassToCharge="{mz}" calculatedMassToCharge="{expected}">{evidence}
<cvParam accession="MS:1002049" name="MS-GF:RawScore" value="{raw}"/><cvParam accession="MS:1002052" name="MS-GF:SpecEValue" value="{evalue}"/>
<userParam name="ExplainedIonCurrentRatio" value="{ratio}"/></SpectrumIdentificationItem>
<cvParam accession="MS:1000016" name="scan start time" value="{seconds}" unitAccession="UO:0000010" unitName="second"/>
</SpectrumIdentificationResult>""".format(**match, evidence=evidence)


def batches():
    """A run in each of two folders."""
    for number, (run, rows) in enumerate(sorted(by_run()), 1):
        write_table(f"batch{number}/{run}.pin", STUDY.as_pin(rows))


ENGINES = {"Sage": sage, "FragPipe": fragpipe, "Comet": comet, "MS-GF+": msgf}
"""By the heading of the recipe. Each writes to the current folder."""
