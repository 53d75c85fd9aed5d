"""Elution, mass and protein context: true errors, what is left out, and every way in."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from helpers import TABLES, assert_at_most, assert_same_tables, cli, in_order

import batchbrew as bb
from batchbrew.cli.percolator import percolator
from batchbrew.rescoring import scoring
from batchbrew.rescoring.features.context import protein
from batchbrew.rescoring.features.context.elution import Elution
from batchbrew.rescoring.features.context.fitting import with_composition
from batchbrew.rescoring.features.context.mass import Mass
from batchbrew.rescoring.training import sample, with_context
from batchbrew.simulate import Proteome, true_errors, with_truth

PROTEOME = Proteome(3, 2500, 2, n_features=4, separation=3.5, n_peptides=2000)
KINDS = {"elution", "mass", "protein"}
UNPAIRED = "the decoy proteins cannot be paired with their targets by name"
col = pl.col


@pytest.fixture(scope="module", autouse=True)
def one_assignment_to_folds():
    """Averaging over up to twelve steadies the counts, and would take most of the time here."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sample.Trainer, "n_repeats", lambda *_: 1)
        yield


@pytest.fixture(scope="module")
def pins(tmp_path_factory):
    return PROTEOME.write_pins(tmp_path_factory.mktemp("proteome"))


@pytest.fixture(scope="module")
def matches():
    return PROTEOME.table().drop("is_correct", "psm_id")


@pytest.fixture(scope="module")
def result(pins):
    return bb.rescore(pins, n_partitions=1)


def used(result):
    return {kind for kind, use in result.summary["context"].items() if use["used"]}


def reason(result, kind):
    assert kind not in used(result)
    assert not any(name.startswith(f"context_{kind}") for name in result.model.features)
    return result.summary["context"][kind]["reason"]


def scrambled(column):
    """Each spectrum gets another's value."""
    values = col(column).unique(maintain_order=True)
    return col(column).replace_strict(values, values.shuffle(1))


@pytest.mark.parametrize(("decoys", "matches_per_spectrum"), [("reversed", 1), ("shuffled", 2)])
def test_the_true_error_at_every_level(decoys, matches_per_spectrum, tmp_path):
    errors, truths = [], []
    for seed in range(5):
        cohort = Proteome(
            2,
            5000,
            matches_per_spectrum,
            4,
            separation=3.5,
            n_peptides=5000,
            seed=seed,
            decoys=decoys,
        )
        result, truth = bb.rescore(cohort.write_pins(tmp_path)), cohort.table()
        assert used(result) == KINDS
        errors.append(true_errors(result, truth))
        truths.append(with_truth(result, truth))
    for level in ("psms", "peptidoforms", "peptides", "proteins"):
        assert min(own[level][0] for own in errors) > 100
        assert_at_most([own[level][1] for own in errors], 0.01)
    for low, high in [(0.02, 0.3), (0.3, 0.7), (0.7, 1)]:
        psms, peptides = (
            pl.concat(own[level] for own in truths).filter(col("pep").is_between(low, high))
            for level in ("psms", "peptides")
        )
        assert psms["pep"].mean() == pytest.approx(1 - psms["is_correct"].mean(), rel=0.2)
        # A chance match to a peptide of the sample is no error, though a decoy stands for it.
        assert 0.9 < peptides["pep"].mean() / (1 - peptides["is_correct"].mean()) < 2


def test_context_finds_more(result, pins):
    plain = bb.rescore(pins, context=False)
    assert used(result) == KINDS
    assert plain.summary["context"] == {}
    assert list(plain.model.features) == PROTEOME.features
    found, before = (own.summary["discoveries"]["peptidoforms"] for own in (result, plain))
    assert found > 1.1 * before
    assert result.summary["context_gain"] == pytest.approx(found / before, rel=0.15)


def test_twins_with_a_pool_each_are_caught_twice_and_would_void_the_qvalues(pins, monkeypatch):
    def peptide_error(result):
        return true_errors(result, PROTEOME.table())["peptides"][1]

    monkeypatch.setattr(protein, "untagged", lambda names, tag: names)
    assert reason(bb.rescore(pins), "protein") == UNPAIRED

    monkeypatch.setattr(protein, "_require_pairs", lambda peptides: None)
    guarded = bb.rescore(pins)
    assert reason(guarded, "protein") == "it told wrong targets from decoys"
    assert peptide_error(guarded) < 0.02

    train = with_context.train
    monkeypatch.setattr(with_context, "train", lambda *given: replace(train(*given), leaks=[]))
    unguarded = bb.rescore(pins)
    assert "protein" in used(unguarded)
    assert peptide_error(unguarded) > 0.05


def test_protein_context_moves_the_rollups_alone(result, pins):
    without = bb.rescore(pins, model=replace(result.model, reranker=None))
    assert used(without) == KINDS - {"protein"}
    own, others = (in_order(r.psms.drop("peptide_qvalue")) for r in (result, without))
    assert own.equals(others)
    # Which peptides are accepted is all that the groups have of the new ranking.
    assert in_order(result.proteins.drop("n_peptides")).equals(
        in_order(without.proteins.drop("n_peptides"))
    )
    assert result.summary["discoveries"]["peptides"] > without.summary["discoveries"]["peptides"]
    best = own.join(in_order(result.peptides), "peptide", suffix="_own").group_by("peptide")
    best = best.agg(col("qvalue", "qvalue_own").min())
    assert best.filter(col("qvalue") > 0.01, col("qvalue_own") <= 0.01).height


def test_matches_and_run_peptides_carry_the_reranked_qvalues(result):
    peptides = result.peptides.select("peptide", own="qvalue", best="score")
    psms, listed = (
        t.join(peptides, "peptide").collect() for t in (result.psms, result.run_peptides)
    )
    assert (psms["peptide_qvalue"] == psms["own"]).all()
    assert (listed["qvalue"] == listed["own"]).all()
    assert listed.select((col("score").max().over("peptide") == col("best")).mean()).item() > 0.99


def test_scan_numbers_that_are_no_clock(matches):
    run = matches.filter(run="run00000")
    run = run.with_columns(rt="spectrum_id", spectrum_id=scrambled("spectrum_id"))
    result = bb.rescore(run.drop("rt"))
    assert "follow the peptides' composition" in reason(result, "elution")
    assert "mass" in used(result)
    assert "elution" in used(bb.rescore(run))


def test_opaque_peptides_and_no_masses_or_proteins(matches):
    keys = pl.format("id_{}", col("peptidoform").rank("dense"))
    bare = matches.drop("peptide", "proteins", "ExpMass", "CalcMass").with_columns(peptidoform=keys)
    result = bb.rescore(bare)
    assert reason(result, "elution") == "the peptides are not sequences"
    assert "no signed mass error" in reason(result, "mass")
    assert reason(result, "protein") == "there is no protein column"
    assert_same_tables(result, bb.rescore(bare, context=False), ["psms", "peptidoforms"])


def test_unpaired_decoy_proteins(matches):
    renamed = col("proteins").list.eval(pl.element().str.replace(r"rev_sp\|P", "rev_sp|Q"))
    result = bb.rescore(matches.with_columns(renamed))
    assert reason(result, "protein") == UNPAIRED
    assert used(result) == KINDS - {"protein"}


def test_too_few_confident_matches():
    result = bb.rescore(replace(PROTEOME, n_spectra=200).table().drop("is_correct"))
    for kind in ("elution", "mass"):
        assert reason(result, kind) == "fewer than 100 peptidoforms are confident"


def test_a_scrambled_run_among_good_ones(matches):
    good, bad = (matches.filter((col("run") == "run00001") == flag) for flag in (False, True))
    result = bb.rescore(pl.concat([good, bad.with_columns(scrambled("spectrum_id"))]))
    use = result.summary["context"]["elution"]
    assert (use["used"], use["n_runs"]) == (True, 2)
    assert "follow the peptides' composition" in use["reason"]
    first, second, third = result.runs["elution_correlation"]
    assert second is None
    assert min(first, third) > 0.8


def test_a_column_with_the_name_of_a_context_feature_is_refused(matches):
    with pytest.raises(bb.InputError, match=r"context_isotope.*Rename"):
        bb.rescore(matches.rename({"feature_1": "context_isotope"}))


def test_decoys_relabelled_at_random_pass_nothing(matches):
    decoys = matches.filter("is_decoy")
    is_decoy = col("peptide").rank("dense") % 2 == 0
    names = col("proteins").list.eval(pl.element().str.strip_prefix("rev_"))
    relabelled = decoys.with_columns(
        is_decoy=is_decoy, proteins=pl.when(is_decoy).then("proteins").otherwise(names)
    )
    assert not any(bb.rescore(relabelled).summary["discoveries"].values())


@pytest.mark.parametrize("options", [{"n_partitions": 5}, {"memory_limit": "8MB"}], ids=str)
def test_row_order_partitions_and_memory(options, result, pins, tmp_path):
    for pin in pins:
        header, *lines = pin.read_text().splitlines(keepends=True)
        (tmp_path / pin.name).write_text(header + "".join(pl.Series(lines).shuffle(1)))
    divided = bb.rescore([tmp_path / pin.name for pin in pins[::-1]], **options)
    assert_same_tables(divided, result)
    assert divided.summary["context"] == result.summary["context"]


def test_one_run_over_several_partitions(pins):
    whole = bb.rescore(pins[0], n_partitions=1)
    assert used(whole) == KINDS
    assert_same_tables(bb.rescore(pins[0], n_partitions=4), whole)


def test_frames(matches):
    whole = bb.rescore(matches)
    assert used(whole) == KINDS
    shuffled = matches.sample(fraction=1, shuffle=True, seed=3)
    assert_same_tables(bb.rescore(shuffled, n_partitions=4), whole)
    keyed = matches.with_columns(col("proteins").list.first()).to_pandas()
    assert used(bb.rescore(keyed, protein_col="proteins", decoy_pattern="^rev_")) == KINDS


def test_a_saved_model_gives_the_same_tables(result, pins, tmp_path):
    result.model.save(tmp_path / "model.json")
    again = bb.rescore(pins, model=bb.Model.load(tmp_path / "model.json"))
    assert_same_tables(again, result)
    assert again.summary["context"] == result.summary["context"]


def test_a_saved_model_scores_runs_without_context_by_their_own_features(result, matches):
    bare = matches.drop("ExpMass", "CalcMass").with_columns(scrambled("spectrum_id"))
    applied = bb.rescore(bare, model=result.model)
    assert used(applied) == {"protein"}
    assert applied.psms["score"].equals(bb.rescore(bare, model=result.model.plain).psms["score"])


def test_extending_equals_applying_the_model_to_all_runs(pins, tmp_path):
    first = bb.rescore(pins[:2], out=tmp_path / "cohort")
    assert used(first) == KINDS
    extended = bb.rescore(pins[2], extend=tmp_path / "cohort", out=tmp_path / "cohort")
    applied = bb.rescore(pins, model=first.model)
    assert_same_tables(extended, applied, TABLES)
    assert extended.summary["context"] == applied.summary["context"]


def test_the_percolator_command(pins, tmp_path, monkeypatch):
    def files(*flags):
        arguments = ["-m", "psms", "-r", "peptides", *flags, str(pins[0])]
        assert CliRunner().invoke(percolator, arguments, catch_exceptions=False).exit_code == 0
        return [pl.read_csv(name, separator="\t") for name in ("psms", "peptides")]

    monkeypatch.chdir(tmp_path)
    psms, peptides = files("-w", "weights")
    expected = bb.rescore(pins[0])
    assert used(expected) == KINDS
    level = expected.peptidoforms.filter(~col("is_decoy")).collect()
    written = peptides.select(col("peptide").str.slice(2).str.head(-2), "score", "q-value")
    assert sorted(written.rows()) == sorted(level.select("peptidoform", "score", "qvalue").rows())
    assert peptides["score"].is_sorted(descending=True)

    static_psms, static_peptides = files("-W", "weights", "--static")
    assert static_psms.equals(psms)
    assert static_peptides.equals(peptides)

    monkeypatch.setattr(scoring, "train_with_context", None)
    monkeypatch.setattr(scoring, "rerank", None)
    for flags in (["-W", "weights"], ["--no-context"]):
        plain, _ = files(*flags)
        assert (plain["q-value"] <= 0.01).sum() < (psms["q-value"] <= 0.01).sum()


def test_the_command_and_the_report_say_what_was_used(pins, tmp_path):
    printed = cli("rescore", pins[0], "--out", tmp_path / "with").stdout
    (line,) = [line for line in printed.splitlines() if "context" in line.lower()]
    page = (tmp_path / "with/report.html").read_text()
    assert line.startswith("Context from elution, mass and protein gave ")
    assert line in page
    assert all(f"<th>{name}</th>" in page for name in ("elution correlation", "mass error ppm"))
    assert "Context" not in cli("rescore", pins[0], "--no-context", "--out", tmp_path / "no").stdout


def test_a_peptide_hardly_moves_its_own_elution_or_isotope_odds():
    run = PROTEOME.run(0).unique("peptide", keep="first", maintain_order=True)
    run = with_composition(run.with_columns(col("spectrum_id").cast(pl.String)))
    run = run.with_columns(ppm=np.random.default_rng(0).normal(size=run.height), isotope=0.0)
    confident, decoys = (
        run.filter("is_correct"),
        run.filter("is_decoy").with_columns(col("ppm") * 5),
    )
    # Only this peptide and its twin have the residue, so a model that saw one could fit the other.
    pair = pl.Series(["RRRRRRAGK", "GARRRRRRK"])
    twins = confident.head(2).with_columns(peptide=pair, peptidoform=pair, isotope=3.0)
    twins = with_composition(twins.with_columns(spectrum_id=pl.lit("100")))
    for kind, tolerance in ((Elution, 0.15), (Mass, 0)):
        seen, unseen = (
            kind.fit(rows, decoys).columns(twins)[1]
            for rows in (pl.concat([confident, twins[0]]), confident)
        )
        assert seen == pytest.approx(unseen, abs=tolerance)
        assert (unseen > 1).all() or kind is Mass


def test_only_other_peptides_of_the_run_and_the_twins_support_a_peptide():
    rows = [
        (0, "AACDK", "P1", 0.0),
        (0, "DCAAK", "rev_P1", 0.5),
        (0, "EEFGK", "P1", 0.5),
        (0, "GFEEK", "rev_P1", 0.5),
        (0, "HHILK", "P2", 0.0),
        (1, "EEFGK", "P1", 0.5),
    ]
    peptides = pl.DataFrame(rows, ["run_key", "peptide", "proteins", "qvalue"], orient="row")
    peptides = peptides.with_row_index("peptide_key").with_columns(
        col("run_key", "peptide_key").cast(pl.UInt64),
        is_decoy=col("proteins").str.contains("rev_"),
        score=0.0,
    )
    pooled = protein._from_others(protein._in_pools(peptides.lazy(), ["^rev_"]).lazy())
    assert pooled.sort("peptide_key")["support"].to_list() == [0, 0, 1, 1, 0, 0]


@pytest.mark.parametrize(
    "options",
    [
        {"model": "boost"},
        {"per_run": True},
        {"peptide_fdr": "reset"},
        {"peptide_fdr": "paired"},
        {"multi_rank_rescoring": True},
        {"group_col": "Label"},
    ],
    ids=str,
)
def test_other_options(options, pins):
    result = bb.rescore(pins, **options)
    assert used(result) == (KINDS - {"protein"} if "reset" in options.values() else KINDS)
    assert result.summary["context"].keys() == KINDS
    errors = true_errors(result, PROTEOME.table())
    for found, error in (errors["psms"], errors["peptides"]):
        assert found > 500
        assert error < 0.025
