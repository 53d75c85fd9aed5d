"""Other libraries read the exports back, with the masses that the peptides were made with."""

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import batchbrew as bb
from batchbrew.cli import main
from batchbrew.exporting.notation import Notation
from batchbrew.exporting.peptidoforms import Peptidoforms

mass = pytest.importorskip("pyteomics.mass")

OXIDATION, ACETYL, PHOSPHO, ALKYL, TMT, AMIDE = (
    mass.calculate_mass(formula=formula)
    for formula in ("O", "C2H2O", "HPO3", "C2H3NO", "C8C[13]4H20NN[15]O2", "HNO-1")
)
PROTON = 1.00727647
STATED = {"fixed": "C=Carbamidomethyl", "modifications": "*=Phospho"}


@pytest.fixture(scope="module")
def own_unimod():
    """Keeps pyteomics from asking the network for Unimod."""
    from psims.controlled_vocabulary import unimod
    from psims.controlled_vocabulary.vendor import _use_vendored_unimod_xml
    from pyteomics.proforma import UnimodModification

    UnimodModification.resolver.database = unimod.Unimod(None, _use_vendored_unimod_xml())


def search(label=0.0, n=600):
    """Cysteines are alkylated and it is not written. A star is a phosphate."""
    rng, rows = np.random.default_rng(0), []
    for scan in range(n):
        bare = "".join(rng.choice(list("ADEFGHLNPQTVWY"), 9))
        extra, shift = [("C", ALKYL), ("S*", PHOSPHO), ("M[15.99]", OXIDATION), *[("", 0)] * 4][
            scan % 7
        ]
        end, is_decoy, charge = "KR"[scan % 2], scan >= 0.8 * n, 2 + scan % 3
        true = mass.fast_mass(bare + extra[:1] + end) + shift + label * (1 + (end == "K"))
        rows.append(
            {
                "run": f"day.{scan % 2}",
                "spectrum_id": scan,
                "peptidoform": bare + extra + end,
                "proteins": f"{'rev_' * is_decoy}P{scan % 150};{'rev_' * is_decoy}Q'{scan % 150}",
                "is_decoy": is_decoy,
                "score": float(n - scan),
                "charge": charge,
                "precursor_mz": (true + 1.00335 * (scan % 5 == 0)) / charge + PROTON,
                "rt_minutes": 5 + scan / 10,
                "true": true,
            }
        )
    return pl.DataFrame(rows)


def evaluated(table, folder, **options):
    table.drop("true").write_parquet(folder / "search.parquet")
    out = folder / "result"
    bb.evaluate(folder / "search.parquet", score_col="score", out=out, report=False, **options)
    return out


@pytest.fixture(scope="module", params=["parquet", "tsv"])
def result(request, tmp_path_factory):
    return evaluated(search(), tmp_path_factory.mktemp("export"), format=request.param)


@pytest.mark.parametrize(
    ("written", "proforma", "shift"),
    [
        *(
            (f"AM{mark}CSK", "AM[UNIMOD:35]CSK", OXIDATION)
            for mark in ["[15.9949]", "[+15.995]", "[16]", "[147]", "[147.0354]", "+15.995", "(ox)", "[Oxidation]", "(UniMod:35)", "[U:Oxidation]", "#"]
        ),
        ("_(Acetyl (Protein N-term))AM(Oxidation (M))CSK_", "[UNIMOD:1]-AM[UNIMOD:35]CSK", ACETYL + OXIDATION),
        *(
            (f"{mark}AMCSK", "[UNIMOD:1]-AMCSK", ACETYL)
            for mark in ("n[43]", "n[42.0106]", "+42.011", "[Acetyl]-", ".(Acetyl)", "(ac)")
        ),
        *((f"AMCSK{mark}", "AMCSK-[UNIMOD:2]", AMIDE) for mark in ("c[-0.984]", "-[Amidated]", "c[16]")),
        ("n[230]AMC[160]SK[357]", "[UNIMOD:737]-AMC[UNIMOD:4]SK[UNIMOD:737]", 2 * TMT + ALKYL),
        ("AMCSK[229.1629]2", "AMCSK[UNIMOD:737]", TMT),
        ("_AMCpSK_", "AMCS[UNIMOD:21]K", PHOSPHO),
        ("nAMCS[79.97]Kc", "AMCS[UNIMOD:21]K", PHOSPHO),
        ("AMCS-12.3456K/2", "AMCS[-12.34560]K", -12.3456),
    ],
)  # fmt: skip
def test_notations(written, proforma, shift):
    table = Peptidoforms.read(pl.Series([written]), Notation.of(None, "#=Oxidation")).table
    assert table.select("sequence", "proforma").row(0) == ("AMCSK", proforma)
    assert table["mass"][0] == pytest.approx(mass.fast_mass("AMCSK") + shift, abs=1e-5)


def test_a_fixed_modification_counts_once():
    written = pl.Series(["ACK", "AC[57.02]K", "AC[160]K"])
    table = Peptidoforms.read(written, Notation.of("C=57.021464,N-term=TMT6plex", None)).table
    assert set(table["proforma"]) == {"[UNIMOD:737]-AC[UNIMOD:4]K"}
    assert set(table["positions"]) == {"0-UNIMOD:737,2-UNIMOD:4"}


@pytest.mark.parametrize(
    "written", ["AS*K", "AK[42]R", "AN[1234.567]K", "AM[what]K", "AmK", "AKc", "12"]
)
def test_what_is_ambiguous_is_refused(written):
    with pytest.raises(bb.InputError, match=r"modifications=|notation"):
        Peptidoforms.read(pl.Series([written]), Notation.of(None, None))


def test_psm_utils_reads_all_matches(result, tmp_path, own_unimod):
    from psm_utils.io import read_file

    assert bb.export(result, to="psm-utils", out=tmp_path / "out.tsv", **STATED) == 600
    truth, psms = search(), read_file(tmp_path / "out.tsv", filetype="tsv")
    assert len(psms) == 600
    for psm in psms[::5]:
        row = truth.row(int(psm.spectrum_id), named=True)
        assert psm.peptidoform.theoretical_mass == pytest.approx(row["true"], abs=1e-4)
        assert (psm.get_precursor_charge(), psm.is_decoy) == (row["charge"], row["is_decoy"])
        assert psm.retention_time == pytest.approx(row["rt_minutes"] * 60)
        assert psm.protein_list == row["proteins"].split(";")


def test_pyteomics_reads_the_mztab(result, tmp_path):
    from pyteomics.mztab import MzTab

    assert bb.export(result, to="mztab", out=tmp_path / "out.mzTab", **STATED) == 480
    with (tmp_path / "out.mzTab").open() as stream:
        read = MzTab(stream)
    mandatory = "mzTab-version mzTab-mode mzTab-type description ms_run[2]-location fixed_mod[1] variable_mod[1] psm_search_engine_score[1] protein_search_engine_score[1]"
    assert set(mandatory.split()) <= set(read.metadata)
    assert read.metadata["fixed_mod[1]-site"] == "C"
    proteins = "accession description taxid species database database_version search_engine best_search_engine_score[1] ambiguity_members modifications"
    assert list(read.protein_table.columns) == proteins.split()
    assert len(read.protein_table) == 150
    psms, truth = read.spectrum_match_table, search()
    columns = "sequence PSM_ID accession unique database database_version search_engine search_engine_score[1] modifications retention_time charge exp_mass_to_charge calc_mass_to_charge spectra_ref pre post start end"
    assert list(psms.columns[:18]) == columns.split()
    assert len(psms) == 2 * 480
    rows = truth[[int(ref.partition("scan=")[2]) for ref in psms["spectra_ref"]]]
    assert np.allclose(psms["calc_mass_to_charge"], rows["true"] / rows["charge"] + PROTON, 0, 1e-5)
    assert np.allclose(psms["retention_time"], rows["rt_minutes"] * 60, 0, 1e-3)
    assert set(psms["modifications"].dropna()) == {f"10-UNIMOD:{n}" for n in (4, 21, 35)}


def test_flashlfq_gets_accepted_targets_in_minutes(result, tmp_path):
    bb.export(result, to="flashlfq", out=tmp_path / "ids.tsv", **STATED)
    read = pl.read_csv(tmp_path / "ids.tsv", separator="\t").sort("Scan Retention Time")
    truth = search().filter(is_decoy=False)
    assert read.row(0, named=True) == {
        "File Name": "day.0.mzML",
        "Base Sequence": truth["peptidoform"][0],
        "Full Sequence": truth["peptidoform"][0].replace("C", "C[UNIMOD:4]"),
        "Peptide Monoisotopic Mass": pytest.approx(truth["true"][0]),
        "Scan Retention Time": 5.0,
        "Precursor Charge": 2,
        "Protein Accession": "P0,Q'0",
    }
    assert np.allclose(read["Peptide Monoisotopic Mass"], truth["true"], 0, 1e-5)


def test_messages_name_the_option_and_leave_no_file(tmp_path):
    folder, out = evaluated(search(label=TMT), tmp_path), tmp_path / "new" / "ids.tsv"

    def run(*options):
        words = ["export", str(folder), "--to", "flashlfq", "--out", str(out), *options]
        return CliRunner().invoke(main, words, catch_exceptions=False)

    assert '--modification "*=NAME"' in run().output
    fixed = "N-term=TMT6plex,K=TMT6plex,C=Carbamidomethyl"
    assert f'--fixed "{fixed}"' in run("--modification", "*=Phospho").output
    assert "S*" in run("--modification", "*=Acetyl", "--fixed", fixed).output
    assert not out.parent.exists()
    assert run("--modification", "*=Phospho", "--fixed", fixed).output.startswith("480 PSMs")


def test_a_fixed_modification_of_few_peptides_is_missed_by_no_format(result, tmp_path):
    for to in ("flashlfq", "mztab", "psm-utils"):
        with pytest.raises(bb.InputError, match='fixed="C=Carbamidomethyl"'):
            bb.export(result, to=to, out=tmp_path / "out", modifications="*=Phospho")


def test_what_a_result_lacks_is_asked_for(tmp_path):
    folder = evaluated(
        search().drop("precursor_mz").rename({"rt_minutes": "rt"}), tmp_path, keep=["rt"]
    )
    with pytest.raises(bb.InputError, match="retention_time_col"):
        bb.export(folder, to="flashlfq", out=tmp_path / "out", **STATED)
    with pytest.raises(bb.InputError, match='fixed="none"'):
        bb.export(folder, to="mztab", out=tmp_path / "out", modifications="*=Phospho")
    time = {"retention_time_col": "rt", "time_unit": "seconds"}
    bb.export(folder, to="flashlfq", out=tmp_path / "out", **STATED, **time)
    times = pl.read_csv(tmp_path / "out", separator="\t")["Scan Retention Time"]
    assert times.min() == pytest.approx(5 / 60)


def test_matches_without_a_charge_are_left_out_with_a_note(tmp_path, caplog):
    table = search().with_columns(charge=pl.when(pl.col("spectrum_id") >= 10).then("charge"))
    folder = evaluated(table, tmp_path)
    assert bb.export(folder, to="mztab", out=tmp_path / "out", **STATED) == 470
    assert "10 of 480 matches have no charge" in caplog.text


def test_the_result_and_its_input_are_never_replaced(result):
    for out in (result / "summary.json", result.parent / "search.parquet"):
        with pytest.raises(bb.InputError, match="would replace"):
            bb.export(result, to="mztab", out=out, **STATED)
