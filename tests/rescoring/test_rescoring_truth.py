"""Reported error rates against known truth, and discoveries on real files."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from discoveries import PERCOLATOR_PEPTIDOFORMS
from helpers import FRAME_COLUMNS, assert_at_most, naive_qvalues
from hypothesis import given
from hypothesis import strategies as st

import batchbrew as bb
from batchbrew.simulate import Cohort, true_errors, with_truth


@pytest.mark.parametrize(("model", "matches_per_spectrum"), [("svm", 1), ("svm", 3), ("lda", 1)])
def test_qvalues_and_peps_are_true_at_every_level(model, matches_per_spectrum, tmp_path):
    errors, psms = [], []
    for seed in range(8):
        cohort = Cohort(4, 4000, matches_per_spectrum, n_features=8, n_peptides=10_000, seed=seed)
        result, matches = bb.rescore(cohort.write_pins(tmp_path), model=model), cohort.table()
        errors.append(true_errors(result, matches))
        psms.append(with_truth(result, matches)["psms"])
    for level in errors[0]:
        assert min(run[level][0] for run in errors) > 500
        assert_at_most([run[level][1] for run in errors], 0.01)
    for low, high in [(0, 0.05), (0.05, 0.3), (0.3, 0.7), (0.7, 1)]:
        band = pl.concat(psms).filter(pl.col("pep").is_between(low, high))
        assert band["pep"].mean() == pytest.approx(
            1 - band["is_correct"].mean(), rel=0.15, abs=0.001
        )


@pytest.mark.parametrize("model", ["svm", "boost"])
def test_a_peptide_is_never_scored_by_a_model_that_saw_it(model):
    """A model that saw this peptide, leading or not, would learn its label from its own feature."""
    is_it = pl.int_range(pl.len()) % 60 == 0
    matches = Cohort(2, 1500, 3, n_features=4, n_peptides=1000, curved=True).table()
    matches = matches.drop("proteins", "peptide").with_columns(
        peptidoform=pl.when(is_it).then(pl.lit("RETURNS")).otherwise("peptidoform"),
        own=is_it.cast(pl.Float64),
        feature_0=pl.col("feature_0") + is_it,
    )
    as_target, as_decoy = (
        bb.rescore(table, model=model, multi_rank_rescoring=True)
        for label in (False, True)
        for table in [
            matches.with_columns(is_decoy=pl.when(is_it).then(label).otherwise("is_decoy"))
        ]
    )
    assert as_target.summary["model"] == model
    leads = pl.col("score") == pl.col("score").max().over("run", "spectrum_id")
    assert set(as_target.psms.select(leads.filter(is_it)).to_series()) == {True, False}
    # The folds share a scale, which moves with the FDR cut: the median decoy is at -1.
    scores = [result.psms.filter(is_it)["score"].to_numpy() for result in (as_target, as_decoy)]
    assert np.corrcoef(*scores)[0, 1] > 0.999
    assert np.median(scores[0]) == pytest.approx(np.median(scores[1]), abs=0.1)
    for result in (as_target, as_decoy):
        blind = [fold.weights[-1] == 0 for fold in result.model.folds]
        assert 3 * sum(blind) == len(blind)


def test_folds_share_one_scale(matches):
    psms = bb.rescore(matches, **FRAME_COLUMNS).psms
    assert psms.filter(pl.col("qvalue") <= 0.01)["score"].min() == pytest.approx(0, abs=0.1)


@given(
    st.lists(
        st.tuples(
            st.integers(0, 2),
            st.integers(0, 12),
            st.integers(0, 9),
            st.integers(0, 6).map(float) | st.floats(0, 1),
        ),
        min_size=2,
        max_size=60,
    ),
    st.sampled_from([1, 2, 5]),
    st.booleans(),
)
def test_evaluate_matches_a_naive_reference(rows, n_partitions, multi_rank):
    rows = [*rows, (0, 0, 0, 0.0), (0, 1, 9, 0.0)]
    table = pl.DataFrame(
        rows, ["run", "spectrum_id", "peptidoform", "score"], orient="row"
    ).with_columns(is_decoy=pl.col("peptidoform") > 6, charge=pl.col("peptidoform") % 2)
    result = bb.evaluate(
        table,
        run_col="run",
        group_col="charge",
        n_partitions=n_partitions,
        multi_rank_rescoring=multi_rank,
    )
    psms = result.psms
    best = table if multi_rank else table.group_by("run", "spectrum_id").agg(pl.col("score").max())
    assert sorted(psms.select("run", "spectrum_id", "score").rows()) == sorted(
        best.select("run", "spectrum_id", "score").rows()
    )
    forms = psms.group_by("peptidoform").agg(pl.col("score").max(), pl.len()).sort("peptidoform")
    assert result.peptidoforms.select("peptidoform", "score", "n_psms").rows() == forms.rows()
    for name, parts in {
        "qvalue": [psms, result.peptidoforms],
        "run_qvalue": psms.partition_by("run"),
        "group_qvalue": [*psms.partition_by("charge"), *result.peptidoforms.partition_by("charge")],
    }.items():
        for part in parts:
            assert part[name].to_list() == naive_qvalues(part["score"], part["is_decoy"])


@pytest.mark.parametrize("same_peptide", [False, True])
def test_ties_favour_neither_label_nor_position(same_peptide):
    spectra = np.repeat(np.arange(4000), 2)
    table = pl.DataFrame(
        {
            "spectrum_id": spectra,
            "peptidoform": spectra if same_peptide else np.arange(8000),
            "score": 1.0,
        }
    ).with_columns(is_decoy=np.tile([False, True], 4000))
    winners = bb.evaluate(table).psms
    assert winners["is_decoy"].mean() == pytest.approx(0.5, abs=0.03)
    assert bb.evaluate(table.reverse()).psms.reverse().equals(winners)
    if not same_peptide:
        flipped = bb.evaluate(table.with_columns(~pl.col("is_decoy"))).psms
        assert flipped["peptidoform"].equals(winners["peptidoform"])


DEGENERATE = {
    "three rows": lambda table: pl.concat(
        [table.filter("is_decoy").head(1), table.filter(~pl.col("is_decoy")).tail(2)]
    ),
    "all equal": lambda table: table.with_columns(pl.col("^feature_.*$") * 0),
    "all missing": lambda table: table.with_columns(pl.col("^feature_.*$") * np.nan),
    "one peptide": lambda table: table.with_columns(
        pl.col("^feature_.*$") * 0, peptidoform=pl.lit("A"), peptide=pl.lit("A")
    ),
    "no signal": lambda _: replace(Cohort(2, 2000), correct_share=0).table(),
}


@pytest.mark.parametrize("model", ["svm", "lda"])
@pytest.mark.parametrize("case", DEGENERATE)
def test_hopeless_input_passes_nothing_and_says_why(case, model, matches):
    result = bb.rescore(DEGENERATE[case](matches), model=model, **FRAME_COLUMNS)
    for table in (result.psms, result.peptidoforms, result.proteins):
        assert table["qvalue"].is_between(0.011, 1).all()
        assert table["pep"].is_between(1e-9, 1).all()
    assert any(note.startswith("Nothing passed 1% FDR") for note in result.summary["notes"])


@pytest.mark.parametrize("model", ["svm", "lda"])
def test_constant_duplicated_and_huge_features_do_no_harm(model, matches):
    odd = matches.with_columns(same=1.0, again="feature_0", huge=pl.col("feature_1") * 1e30)
    found = [
        bb.rescore(t, model=model, **FRAME_COLUMNS).summary["discoveries"]["psms"]
        for t in (matches, odd)
    ]
    assert found[1] == pytest.approx(found[0], rel=0.03)


def test_perfectly_separated_matches_are_all_found():
    cohort = Cohort(1, 3000, separation=300)
    matches = cohort.table()
    psms = bb.rescore(matches).psms.with_columns(matches["is_correct"])
    assert psms.filter("is_correct")["qvalue"].max() <= 0.01
    assert psms["pep"].min() > 0


def test_missing_cells_are_counted_and_filled_blind_to_the_label(matches):
    rows = pl.int_range(pl.len())
    holed = matches.with_columns(
        pl.when(rows % 10 > 0).then("feature_1").alias("feature_1"),
        pl.when(rows < 7).then(np.inf).otherwise("feature_2").alias("feature_2"),
    )
    result = bb.rescore(holed, **FRAME_COLUMNS)
    assert result.summary["filled_cells"] == {"feature_1": matches.height // 10, "feature_2": 7}
    other = bb.rescore(holed.with_columns(is_decoy=rows % 3 == 0).drop("proteins"), keep_leaks=True)
    assert result.model.preparation.median.tolist() == other.model.preparation.median.tolist()
    assert result.psms["score"].is_finite().all()


def test_real_files_yield_what_percolator_finds(shared_data):
    found = {
        name: bb.rescore(shared_data / f"psms/{name}.pin").summary["discoveries"]["peptidoforms"]
        for name in PERCOLATOR_PEPTIDOFORMS
    }
    assert all(found[name] >= 0.95 * count for name, count in PERCOLATOR_PEPTIDOFORMS.items()), (
        found
    )
    assert sum(found.values()) >= 0.99 * sum(PERCOLATOR_PEPTIDOFORMS.values())
