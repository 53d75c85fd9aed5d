"""Writers of small search results, and a way to read them as plain rows."""

import polars as pl

from batchbrew.formats.io.sources import find_sources
from batchbrew.formats.psms.search_results import read_matches

PEPXML = """<?xml version="1.0"?>{}<msms_pipeline_analysis><msms_run_summary base_name="C:\\data\\a">
<spectrum_query spectrum="a.7.7.2" start_scan="7" assumed_charge="2" precursor_neutral_mass="900.1"><search_result>
<search_hit hit_rank="1" peptide="ACK" protein="rev_P1 one" calc_neutral_pep_mass="900.1"><alternative_protein protein="P2"/>
<modification_info mod_nterm_mass="43.0"><mod_aminoacid_mass position="2" mass="160.0"/></modification_info>
<search_score name="expect" value="1e-5"/></search_hit>
<search_hit hit_rank="2" peptide="CAK" protein="rev_P3" calc_neutral_pep_mass="899.1"><search_score name="expect" value="2"/></search_hit>
</search_result></spectrum_query></msms_run_summary></msms_pipeline_analysis>"""


def read(path):
    batches = [batch.frame for _, batch in read_matches(find_sources(path)[0])]
    return pl.concat(batches).rename(lambda name: name.removeprefix("xml:"))


def written(folder, name, text):
    (path := folder / name).parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def hit(peptide="ACDK", protein="P1", inside="", **scores):
    inside += "".join(f'<search_score name="{n}" value="{v}"/>' for n, v in scores.items())
    return f'<search_hit hit_rank="1" peptide="{peptide}" protein="{protein}" calc_neutral_pep_mass="900">{inside}</search_hit>'


def query(scan, hits, title=None, mass=900.001, charge=2):
    title = title or f"s.{scan}.{scan}.{charge}"
    return f'<spectrum_query spectrum="{title}" start_scan="{scan}" assumed_charge="{charge}" precursor_neutral_mass="{mass}"><search_result>{hits}</search_result></spectrum_query>'


def pepxml(*runs):
    """Each run is a base name and its queries."""
    body = "".join(f'<msms_run_summary base_name="{n}">{q}</msms_run_summary>' for n, q in runs)
    return f"<msms_pipeline_analysis>{body}</msms_pipeline_analysis>"


def item(peptide=0, evidence="t", rank=1, mz=451.0, charge=2, score=1, inside=""):
    inside += f'<PeptideEvidenceRef peptideEvidence_ref="{evidence}"/>' if evidence else ""
    return f'<SpectrumIdentificationItem id="i" rank="{rank}" chargeState="{charge}" peptide_ref="p{peptide}" experimentalMassToCharge="{mz}" calculatedMassToCharge="451.001">{inside}<cvParam name="xcorr" value="{score}"/></SpectrumIdentificationItem>'


def result(spectrum, items, run=0):
    return f'<SpectrumIdentificationResult id="r" spectrumID="{spectrum}" spectraData_ref="s{run}">{items}</SpectrumIdentificationResult>'


def mzid(results, modifications=("",), locations=("a.mgf",)):
    peptides = "".join(
        f'<Peptide id="p{n}"><PeptideSequence>ACDK</PeptideSequence>{inside}</Peptide>'
        for n, inside in enumerate(modifications)
    )
    runs = "".join(f'<SpectraData id="s{n}" location="{at}"/>' for n, at in enumerate(locations))
    return f"""<MzIdentML><DBSequence id="T" accession="P1"/><DBSequence id="D" accession="P2"/>{peptides}
<PeptideEvidence id="t" peptide_ref="p0" dBSequence_ref="T"/><PeptideEvidence id="d" dBSequence_ref="D" isDecoy="true"/>
{runs}{results}</MzIdentML>"""


def tandem_protein(description, peptide, inside=""):
    return f"""<protein label="{description[:20]}" id="1.1"><note label="description">{description}</note>
<peptide start="1" end="20"><domain id="1.1.1" start="11" end="14" expect="1e-3" mh="901.0" delta="0.002"
hyperscore="20" nextscore="10" seq="{peptide}">{inside}</domain></peptide></protein>"""


def tandem_group(number, proteins):
    data = '<GAML:{0}data label="a"><GAML:values format="ASCII" numvalues="2">1 2</GAML:values></GAML:{0}data>'
    return f"""<group id="{number}" mh="901.002" z="2" rt="1" label="a" type="model">{proteins}
<group type="support" label="fragment ion mass spectrum"><note label="Description">scan={number}</note>
<GAML:trace type="tandem mass spectrum">{data.format("X")}{data.format("Y")}</GAML:trace></group></group>"""


def tandem(groups):
    return f"""<bioml xmlns:GAML="http://www.bioml.com/gaml/" label="models from '/d/a.mgf'">{groups}</bioml>"""


def idxml_run(location, spectra):
    return f"""<IdentificationRun date="2020-01-01T00:00:00" search_engine="e" search_engine_version="1" search_parameters_ref="S">
<ProteinIdentification score_type="" higher_score_better="true"><ProteinHit id="T" accession="P1" score="0"/>
<ProteinHit id="D" accession="P2" score="0"/><UserParam type="stringList" name="spectra_data" value="[{location}]"/>
</ProteinIdentification>{spectra}</IdentificationRun>"""


def idxml_spectrum(time, sequence, label, inside=""):
    return f"""<PeptideIdentification score_type="xcorr" higher_score_better="true" MZ="451" RT="{time}">
<PeptideHit score="2" sequence="{sequence}" charge="2" protein_refs="{label[0].upper()}">
<UserParam type="string" name="target_decoy" value="{label}"/>{inside}</PeptideHit></PeptideIdentification>"""


def idxml(runs):
    return f"""<?xml version="1.0"?><IdXML version="1.5"><SearchParameters id="S" db="" db_version="" mass_type="monoisotopic"
charges="" precursor_peak_tolerance="1" peak_mass_tolerance="1"/>{runs}</IdXML>"""


def amanda(matches):
    """Each match is a scan, a sequence and its proteins."""
    text = "#version: 2.0\nScan Number\tTitle\tSequence\tModifications\tProtein Accessions\tAmanda Score\tRank\tm/z\tCharge\tRT\tFilename\n"
    for scan, sequence, proteins in matches:
        modified = "C2(Carbamidomethyl|57.021464|fixed)" if sequence[1] == "c" else ""
        text += f"{scan}\ts{scan}\t{sequence}\t{modified}\t{proteins}\t{90 / scan}\t1\t451\t2\t1\ta.mgf\n"
    return text
