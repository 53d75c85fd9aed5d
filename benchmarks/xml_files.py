"""The search of tool_tables.py, without its modifications, as each XML format holds it."""

from collections.abc import Callable

import polars as pl
from tool_tables import EXPECT, MZ, OTHER, PROTON, SCORE

col = pl.col


def _each(matches: pl.DataFrame, template: str) -> str:
    """The template, filled in for every match."""
    values = matches.with_columns(
        protein=col("proteins").list.first(),
        label=pl.when("is_decoy").then(pl.lit("decoy")).otherwise(pl.lit("target")),
        flag=col("is_decoy").cast(pl.String),
        score=SCORE.cast(pl.String),
        other=OTHER.cast(pl.String),
        expect=EXPECT,
        mz=MZ.round(5),
        calculated_mz=(col("calculated") / col("charge") + PROTON).round(5),
        mh=(col("mass") + PROTON).round(5),
        delta=(col("mass") - col("calculated")).round(5),
        length=col("peptide").str.len_bytes(),
    ).rename({"spectrum_id": "scan"})
    return "".join(template.format_map(row) for row in values.iter_rows(named=True))


def pepxml(matches: pl.DataFrame) -> str:
    query = """<spectrum_query spectrum="run.{scan}.{scan}.{charge}" start_scan="{scan}"
assumed_charge="{charge}" precursor_neutral_mass="{mass}"><search_result>
<search_hit hit_rank="1" peptide="{peptide}" protein="{protein}"
calc_neutral_pep_mass="{calculated}"><search_score name="xcorr" value="{score}"/>
<search_score name="deltacn" value="{other}"/><search_score name="expect" value="{expect}"/>
</search_hit></search_result></spectrum_query>"""
    run = f'<msms_run_summary base_name="run">{_each(matches, query)}</msms_run_summary>'
    return f"<msms_pipeline_analysis>{run}</msms_pipeline_analysis>"


def mzid(matches: pl.DataFrame) -> str:
    peptides = matches.unique("peptide", maintain_order=True)
    proteins = peptides.filter(col("proteins").list.first().is_first_distinct())
    peptide = '<Peptide id="{peptide}"><PeptideSequence>{peptide}</PeptideSequence></Peptide>'
    evidence = """<PeptideEvidence id="e{peptide}" peptide_ref="{peptide}"
dBSequence_ref="{protein}" isDecoy="{flag}"/>"""
    result = """<SpectrumIdentificationResult id="r{scan}" spectrumID="scan={scan}"
spectraData_ref="s"><SpectrumIdentificationItem id="i{scan}" rank="1" chargeState="{charge}"
peptide_ref="{peptide}" experimentalMassToCharge="{mz}" calculatedMassToCharge="{calculated_mz}">
<PeptideEvidenceRef peptideEvidence_ref="e{peptide}"/><userParam name="xcorr" value="{score}"/>
<userParam name="deltacn" value="{other}"/><userParam name="expect" value="{expect}"/>
</SpectrumIdentificationItem></SpectrumIdentificationResult>"""
    sequences = _each(proteins, '<DBSequence id="{protein}" accession="{protein}"/>')
    sequences += _each(peptides, peptide) + _each(peptides, evidence)
    spectra = '<SpectraData id="s" location="run.mzML"/>'
    return f'<MzIdentML version="1.1.0">{sequences}{spectra}{_each(matches, result)}</MzIdentML>'


def xtandem(matches: pl.DataFrame) -> str:
    group = """<group id="{scan}" mh="{mh}" z="{charge}" rt="{scan}" label="a" type="model">
<protein label="{protein}" id="{scan}.1"><note label="description">{protein}</note>
<peptide start="1" end="{length}"><domain id="{scan}.1.1" start="1" end="{length}"
expect="{expect}" mh="{mh}" delta="{delta}" hyperscore="{score}" nextscore="{other}"
seq="{peptide}"></domain></peptide></protein>
<group type="support" label="fragment ion mass spectrum">
<note label="Description">scan={scan}</note><GAML:trace type="tandem mass spectrum">"""
    peaks = '<GAML:values format="ASCII" numvalues="2">1 2</GAML:values>'
    group += "".join(f'<GAML:{axis}data label="a">{peaks}</GAML:{axis}data>' for axis in "XY")
    groups = _each(matches, f"{group}</GAML:trace></group></group>")
    attributes = 'xmlns:GAML="http://www.bioml.com/gaml/" label="models from \'run.mgf\'"'
    return f"<bioml {attributes}>{groups}</bioml>"


def idxml(matches: pl.DataFrame) -> str:
    proteins = matches.filter(col("proteins").list.first().is_first_distinct())
    hits = _each(proteins, '<ProteinHit id="{protein}" accession="{protein}" score="0"/>')
    spectrum = """<PeptideIdentification score_type="xcorr" higher_score_better="true" MZ="{mz}"
RT="{scan}"><PeptideHit score="{score}" sequence="{peptide}" charge="{charge}"
protein_refs="{protein}"><UserParam type="string" name="target_decoy" value="{label}"/>
<UserParam type="float" name="deltacn" value="{other}"/></PeptideHit></PeptideIdentification>"""
    return f"""<?xml version="1.0"?><IdXML version="1.5"><SearchParameters id="S" db=""
db_version="" mass_type="monoisotopic" charges="" precursor_peak_tolerance="1"
peak_mass_tolerance="1"/><IdentificationRun date="2020-01-01T00:00:00" search_engine="e"
search_engine_version="1" search_parameters_ref="S">
<ProteinIdentification score_type="" higher_score_better="true">{hits}
<UserParam type="stringList" name="spectra_data" value="[run.mzML]"/></ProteinIdentification>
{_each(matches, spectrum)}</IdentificationRun></IdXML>"""


FORMATS: dict[str, Callable[[pl.DataFrame], str]] = {
    "pep.xml": pepxml,
    "mzid": mzid,
    "t.xml": xtandem,
    "idXML": idxml,
}
