"""The tables of search engines and rescorers, as the tests write them."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from tool_tables import TOOLS, search

import batchbrew as bb

MATCHES = search(400, matches_per_spectrum=2).unique(
    ["spectrum_id", "peptidoform"], keep="first", maintain_order=True
)
FEW = search(40)
CHARGES = {"charge1", "charge2", "charge3", "charge4"}
SHARED = CHARGES | {"length", "mass", "ppm", "log_abs_ppm"}
MSGF = {"MSGFScore", "DeNovoScore", "score_ratio", "isotope_error"}
FEATURES = {
    "Comet": {"e-value", "xcorr", "delta_cn", "ions_matched", "ion_fraction", "rank"}
    | {"isotope_error"},
    "MS-GF+ TSV": MSGF | {"SpecEValue"},
    "MS-GF+ synopsis": MSGF | {"MSGFDB_SpecEValue", "NTT", "rank"},
    "MaxQuant": {"Score", "Delta score"},
    "FragPipe": {"-log10(Expectation)", "Hyperscore", "Nextscore", "isotope_error"},
    "Crux": {"xcorr score", "exact p-value", "isotope_error"},
    "OpenMS": {"meta:expect", "meta:RawScore", "meta:MeanErrorAll", "rank"} | {"isotope_error"},
}
col = pl.col


def rows_of(given, job="rescore", **options):
    result = getattr(bb, job)(given, multi_rank_rescoring=True, **options)
    return result.psms.lazy().collect()


def written(name, folder, matches=FEW, **changes):
    tool = TOOLS[name]
    return tool.write(tool.table(matches).with_columns(**changes), folder)


def halves(table, is_decoy, folder, targets, decoys):
    for name, rows in {targets: ~is_decoy, decoys: is_decoy}.items():
        table.filter(rows).write_csv(folder / name, separator="\t")
    return [folder / targets, folder / decoys]


@pytest.mark.parametrize("name", TOOLS)
def test_every_match_is_read_with_no_options(name, tmp_path):
    psms = rows_of(written(name, tmp_path, MATCHES), TOOLS[name].job)
    columns = [col("spectrum_id").cast(int), "peptide", "is_decoy"]
    columns.append(is_modified := ~col("peptidoform").str.contains(r"^(\+229\.163)?[A-Z]+$"))
    proteins = col("proteins").list.sort()
    if name == "MaxQuant":
        proteins = pl.when(~col("is_decoy")).then(proteins)
    ours, truth = (table.select(*columns, proteins) for table in (psms, MATCHES))
    assert_frame_equal(ours.sort(pl.all()), truth.sort(pl.all()))
    assert MATCHES.select(is_modified.any()).item()
    assert psms["peptidoform"].n_unique() == MATCHES["peptidoform"].n_unique()


@pytest.mark.parametrize("name", TOOLS)
def test_matches_of_a_scan_compete_on_honest_features(name, tmp_path):
    summary = getattr(bb, TOOLS[name].job)(written(name, tmp_path, MATCHES)).summary
    assert (summary["n_runs"], summary["n_spectra"]) == (1, 400)
    assert set(summary["features"]) == (FEATURES[name] | SHARED if name in FEATURES else set())


@pytest.mark.parametrize("kind", ["polars", "pandas"])
@pytest.mark.parametrize("name", TOOLS)
def test_a_frame_is_read_as_its_file(name, kind, tmp_path):
    table, job = TOOLS[name].table(FEW), getattr(bb, TOOLS[name].job)
    of_file = job(written(name, tmp_path)).summary
    of_frame = job(table.to_pandas() if kind == "pandas" else table).summary
    for key in ("n_matches", "n_decoys", "n_spectra", "features"):
        assert of_frame[key] == of_file[key]


@pytest.mark.parametrize("name", ["Comet", "MS-GF+ TSV", "MS-GF+ synopsis", "FragPipe", "Crux"])
def test_two_precursors_of_a_scan_are_two_spectra(name, tmp_path):
    paired = FEW.with_columns(col("spectrum_id") // 2)
    assert bb.rescore(written(name, tmp_path, paired)).summary["n_spectra"] == 40


@pytest.mark.parametrize("name", FEATURES)
def test_a_named_column_overrules_the_tools_own(name, tmp_path):
    psms = rows_of(written(name, tmp_path, mine=pl.lit("ACK")), peptide_col="mine")
    assert set(psms["peptide"]) == {"ACK"}


def test_comet_decoys_in_a_file_of_their_own_compete(tmp_path):
    table = TOOLS["Comet"].table(MATCHES)
    paths = halves(table, MATCHES["is_decoy"], tmp_path, "run.txt", "run.decoy.txt")
    summary = bb.rescore(paths).summary
    assert (summary["n_runs"], summary["n_spectra"]) == (1, 400)


def test_comet_rows_that_end_in_a_tab_and_its_older_names(tmp_path):
    path = written("Comet", tmp_path)
    title, header, *rows = path.read_text().replace("modified_peptide", "peptide").splitlines()
    path.write_text("\n".join([title, header, *(row + "\t" for row in rows), ""]))
    assert sorted(rows_of(path)["peptidoform"]) == sorted(FEW["peptidoform"])


def test_msgf_without_scan_numbers(tmp_path):
    path = written("MS-GF+ TSV", tmp_path, ScanNum=-1, Precursor=500.0, Charge=2)
    assert set(bb.rescore(path).psms.collect()["spectrum_id"]) == {f"index={n}" for n in range(40)}


def test_msgf_errors_in_daltons_become_ppm(tmp_path):
    tool, ppm = TOOLS["MS-GF+ TSV"], "PrecursorError(ppm)"
    table = tool.table(FEW).with_columns(col(ppm) * col("Precursor") / 1e6)
    path = tool.write(table.rename({ppm: "PrecursorError(Da)"}), tmp_path)
    psms = rows_of(path, "evaluate", score_col="ppm").sort(col("spectrum_id").cast(int))
    assert psms["score"].abs().to_list() == pytest.approx(FEW["ppm"].abs().to_list(), rel=1e-4)


def test_a_peptide_that_occurs_twice_in_a_protein_is_one_match(tmp_path):
    tool = TOOLS["MS-GF+ synopsis"]
    once = tool.table(FEW)
    again = once.with_columns(col("Peptide").str.replace("^K", "R"), col("ResultID") + len(once))
    assert bb.rescore(tool.write(pl.concat([once, again]), tmp_path)).summary["n_matches"] == 40


def test_a_synopsis_of_several_datasets(tmp_path):
    twice = pl.concat([TOOLS["MS-GF+ synopsis"].table(FEW).with_columns(Job=n) for n in (7, 8)])
    summary = bb.rescore(TOOLS["MS-GF+ synopsis"].write(twice, tmp_path)).summary
    assert (summary["n_runs"], summary["n_spectra"]) == (2, 80)


@pytest.mark.parametrize("label", ["Reverse", "Decoy"])
def test_maxquant_spellings_and_second_peptides(label, tmp_path):
    is_second = pl.int_range(pl.len()) % 2 == 1
    table = TOOLS["MaxQuant"].table(FEW.with_columns(spectrum_id=pl.int_range(pl.len()) // 2))
    table = table.with_columns(
        Type=pl.when(is_second).then(pl.lit("MULTI-SECPEP")).otherwise("Type")
    )
    table = table.rename({"Reverse": label, "Mass error [ppm]": "Mass Error [ppm]"})
    summary = bb.rescore(TOOLS["MaxQuant"].write(table, tmp_path)).summary
    assert (summary["n_spectra"], summary["n_decoys"]) == (40, FEW["is_decoy"].sum())
    assert "ppm" in summary["features"]


@pytest.mark.parametrize("dropped", [[], ["Protein group IDs"]])
def test_maxquant_decoys_count_against_proteins(dropped, tmp_path):
    tool = TOOLS["MaxQuant"]
    proteins = bb.rescore(
        tool.write(tool.table(MATCHES).drop(dropped), tmp_path)
    ).proteins.collect()
    assert proteins.filter("is_decoy")["protein"].str.starts_with("REV__").sum() > 20
    assert proteins["qvalue"].max() > 0.2


def test_fragpipe_peptidoforms_have_every_assigned_modification(tmp_path):
    forms = {
        ("", ""): "ACDEFGHILMCK",
        ("", "2C(57.0215)"): "AC[+57.0215]DEFGHILMCK",
        ("ACDEFGHILM[147]CK", "10M(15.9949), 11C(57.0215), 2C(57.0215)"): (
            "AC[+57.0215]DEFGHILM[+15.9949]C[+57.0215]K"
        ),
        ("ACDEFGHILMCK[170]", "12K(42.0106)"): "ACDEFGHILMCK[+42.0106]",
        ("ACDEFGHILMCK[170]", "12K(42.0470)"): "ACDEFGHILMCK[+42.0470]",
        ("", "12K(8.0142),C-term(-0.9840),N-term(42.0106)"): (
            "[+42.0106]-ACDEFGHILMCK[+8.0142]-[-0.9840]"
        ),
        ("", "unheard of"): "ACDEFGHILMCK[unheard of]",
        ("ACD[137]EFGHILMCK", ""): "ACD[137]EFGHILMCK",
    }
    modified, assigned = (pl.Series(values * 5) for values in zip(*forms, strict=True))
    changes = {"Modified Peptide": modified, "Assigned Modifications": assigned}
    path = written("FragPipe", tmp_path, Peptide=pl.lit("ACDEFGHILMCK"), **changes)
    psms = rows_of(path).sort(col("spectrum_id").cast(int))
    assert psms["peptidoform"].to_list() == list(forms.values()) * 5
    assert set(psms["peptide"]) == {"ACDEFGHILMCK"}


def test_fragpipe_runs_with_dots_and_its_own_label(tmp_path):
    matches = pl.concat(FEW.with_columns(run=pl.lit(name)) for name in ("a.1.5ug", "a.2.5ug"))
    changes = {"Is Decoy": matches["is_decoy"], "Protein": pl.lit("P"), "Mapped Proteins": None}
    psms = rows_of(written("FragPipe", tmp_path, matches, **changes))
    assert dict(psms["run"].value_counts().rows()) == {"a.1.5ug": 40, "a.2.5ug": 40}
    assert psms["is_decoy"].sum() == matches["is_decoy"].sum()


@pytest.mark.parametrize(
    "pair", [("{}.target.txt", "{}.decoy.txt"), ("{}_target.txt", "{}_decoy.txt")]
)
def test_crux_file_indices_name_runs_within_a_pair_of_files(pair, tmp_path):
    both = pl.concat(
        FEW.with_columns(is_decoy=flag, proteins=pl.lit([name]), peptidoform=pl.lit(peptide))
        for flag, name, peptide in [(False, "P", "ACK"), (True, "decoy_P", "CAK")]
    )
    table = pl.concat(TOOLS["Crux"].table(both).with_columns(file_idx=n) for n in (0, 1))
    is_decoy = col("sequence") == "CAK"
    paths = [halves(table, is_decoy, tmp_path, *(p.format(s) for p in pair)) for s in "ab"]
    summary = bb.rescore([*paths[0], *paths[1]]).summary
    assert (summary["n_runs"], summary["n_matches"], summary["n_spectra"]) == (4, 320, 160)


def test_mokapot_results_without_a_label_column(tmp_path):
    table = TOOLS["mokapot"].table(MATCHES).with_columns(Proteins=pl.lit("P"))
    table = table.drop("Label").rename(lambda name: name.replace("mokapot ", "mokapot_"))
    paths = halves(table, MATCHES["is_decoy"], tmp_path, "targets.psms.tsv", "decoys.psms.tsv")
    summary = bb.evaluate(paths).summary
    assert (summary["n_runs"], summary["n_spectra"]) == (1, 400)
    assert summary["n_decoys"] == MATCHES["is_decoy"].sum()


def test_a_folder_of_mokapot_results_gives_its_matches_once(tmp_path):
    for level in ("psms", "peptides"):
        names = f"mokapot.{level}.txt", f"mokapot.decoy.{level}.txt"
        halves(TOOLS["mokapot"].table(MATCHES), MATCHES["is_decoy"], tmp_path, *names)
    summary = bb.evaluate(tmp_path).summary
    assert (summary["n_runs"], summary["n_rows"]) == (1, len(MATCHES))


def percolator_results(identifier):
    return MATCHES.select(
        PSMId=pl.format(
            identifier, *[col("spectrum_id"), col("rank")] * (identifier.count("{}") // 2)
        ),
        score="feature_0",
        **{"q-value": 0.5},
        peptide="peptidoform",
        proteinIds=col("proteins").list.first(),
    )


@pytest.mark.parametrize(
    ("identifier", "n_spectra"),
    [
        ("target_0_{}_2_{}", 400),
        ("run.7.{}.2_{}", 400),
        ("run_SII_{}_{}_{}_2_{}", 400),
        ("sample_1_2_{}00{}", len(MATCHES)),
    ],
)
def test_percolator_identifiers_lose_their_rank_and_nothing_else(identifier, n_spectra, tmp_path):
    table = percolator_results(identifier)
    paths = halves(table, MATCHES["is_decoy"], tmp_path, "target.psms", "decoy.psms")
    assert bb.evaluate(paths).summary["n_spectra"] == n_spectra


def test_a_targeted_experiment_is_no_file_of_targets(tmp_path):
    percolator_results("run_{}_2_{}").write_csv(path := tmp_path / "targeted.tsv", separator="\t")
    labels = rows_of(path, "evaluate")["is_decoy"]
    assert labels.sum() == MATCHES["is_decoy"].sum()


def test_a_targeted_experiment_keeps_its_name(tmp_path):
    names = "a_targeted.target.psms", "a_targeted.decoy.psms"
    paths = halves(percolator_results("run_{}_2_{}"), MATCHES["is_decoy"], tmp_path, *names)
    assert bb.evaluate(paths).runs.collect()["run"].to_list() == ["a_targeted"]


def test_openms_scores_are_found_by_name_wherever_they_stand(tmp_path):
    listed = col("psm_metavalues")
    shuffled = pl.when(col("scan") % 2 == 0).then(listed.list.reverse()).otherwise(listed)
    path = written("OpenMS", tmp_path, psm_metavalues=shuffled)
    psms = rows_of(path, "evaluate", score_col="meta:RawScore").sort(col("spectrum_id").cast(int))
    assert psms["score"].to_list() == pytest.approx((20 + 5 * FEW["feature_0"]).to_list(), abs=1e-3)


def test_the_main_openms_score_counts_if_it_is_the_engines(tmp_path):
    path = written("OpenMS", tmp_path, score=FEW["feature_1"], score_type=pl.lit("hyperscore"))
    assert "meta:hyperscore" in bb.rescore(path).summary["features"]
