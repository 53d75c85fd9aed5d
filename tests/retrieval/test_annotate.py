"""`annotate`, on amides whose spectra tell their two chains, and whose truth is thus known."""

import json
from functools import cache
from itertools import product

import numpy as np
import polars as pl
import pytest
from helpers import assert_at_most, assert_same_tables, cli, kill_after
from polars.testing import assert_frame_equal
from rdkit import Chem
from rdkit.Chem.rdMolDescriptors import CalcExactMolWt, CalcMolFormula
from study_files import block, read_features

import batchbrew as bb

col = pl.col
TABLES = ("features", "sets", "molecules", "problems")
WATER, PROTON = 18.010565, 1.007276
ADDED = {"[M+H]+": PROTON, "[M+Na]+": 22.989221, "[M-H]-": -PROTON}
# The ends give molecules of nearly the same mass and another formula.
ENDS = ("", "F", "O", "S", "Cl", "N#C", "O=C", "N")
AMIDES = [
    (f"{end}{'C' * acid}C(=O)", "C" * amine)
    for end, acid, amine in product(ENDS, range(1, 11), range(1, 10))
]
np.random.default_rng(0).shuffle(AMIDES)
KNOWN, NEW, UNLISTED = AMIDES[:300], AMIDES[300:480], AMIDES[480:500]


def smiles(amide):
    return "N".join(amide)


@cache
def mass(text):
    return CalcExactMolWt(Chem.MolFromSmiles(text))


def formula(amide):
    return CalcMolFormula(Chem.MolFromSmiles(smiles(amide)))


def spectra(amides, prefix="f", adduct="[M+H]+", ppm=0.0):
    """A third show only the loss of water, which tells the formula and not the isomer."""
    random, rows = np.random.default_rng(list(prefix.encode())), []
    for n, amide in enumerate(amides):
        added, (acid, amine) = ADDED[adduct], amide
        precursor = mass(smiles(amide)) + added
        mzs = [precursor - WATER, *random.integers(20, 60, 4) + random.uniform(0, 0.04, 4)]
        if AMIDES.index(amide) % 3:
            mzs += [mass(acid + "O") - WATER + added, mass("N" + amine) + added]
        intensities = random.uniform(0.7, 1, len(mzs)) * [0.2, *[0.2] * 4, 1, 1][: len(mzs)]
        rows.append(
            {
                "identifier": f"{prefix}{n}",
                "mzs": sorted(mzs),
                "intensities": intensities[np.argsort(mzs)].tolist(),
                "precursor_mz": precursor * (1 + ppm * 1e-6),
                "adduct": adduct,
                "smiles": smiles(amide),
                "name": f"amide {AMIDES.index(amide)}",
                "formula": formula(amide),
            }
        )
    return pl.DataFrame(rows)


def peak_lines(row):
    return "".join(f"{x!r} {y!r}\n" for x, y in zip(row["mzs"], row["intensities"], strict=True))


def as_mgf(rows):
    return "".join(
        block(
            f"FEATURE_ID={row['identifier']};PEPMASS={row['precursor_mz']!r};ADDUCT={row['adduct']}",
            peak_lines(row),
        )
        for row in rows.iter_rows(named=True)
    )


LIBRARY, STUDY = spectra(KNOWN, "ref"), spectra(KNOWN[:250] + NEW + UNLISTED)


def rivals():
    """Chains of other formulas, two within 6 ppm of each amide's mass if there are such."""
    units = {"C": 14.01565, "C=C": 26.01565, "N": 15.010899, "O": 15.994915, "S": 31.972071}
    units |= {"C(F)": 32.006228, "P": 31.981587}
    counts = np.array(list(product(range(14), range(5), *[range(4)] * 2, *[range(3)] * 3)))
    masses = counts @ list(units.values()) + 2.01565
    for target in sorted({round(mass(smiles(amide)), 5) for amide in AMIDES}):
        errors = abs(masses / target - 1) * 1e6
        for row in counts[(errors > 0.5) & (errors < 6)][:2]:
            yield "".join(unit * n for unit, n in zip(units, row, strict=True))


POOL = pl.DataFrame(
    [(smiles(a), f"amide {n}") for n, a in enumerate(AMIDES) if a not in UNLISTED]
    + [(text, "rival") for text in dict.fromkeys(rivals())],
    ["smiles", "name"],
    orient="row",
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("annotate")
    (folder / "study.mgf").write_text(as_mgf(STUDY))
    LIBRARY.write_parquet(folder / "library.parquet")
    POOL.write_csv(folder / "pool.csv")
    return folder


@pytest.fixture(scope="module")
def annotate(folder):
    def checked(study=STUDY, library=LIBRARY, structures=POOL, **options):
        result = bb.annotate(
            study, library=library, structures=structures, cache_dir=folder / "cache", **options
        )
        if isinstance(result.features, pl.DataFrame | pl.LazyFrame):
            assert_consistent(result)
        return result

    return checked


@pytest.fixture(scope="module")
def whole(annotate):
    return annotate()


def assert_consistent(result):
    features, sets = result.features.lazy().collect(), result.sets.lazy().collect()
    key = [name for name in ("run", "feature_id") if name in features]
    assert not features.select(key).is_duplicated().any()
    sizes = features.filter(col("set_size") > 0).select(*key, "set_size")
    assert sorted(sizes.rows()) == sorted(sets.group_by(key).len().rows())
    levels = result.summary["levels"]
    assert {level: features.filter(level=level).height for level in levels} == levels
    passes = (features["qvalue"] <= result.summary["fdr"]).fill_null(False)
    assert passes.to_list() == (features["level"] != "unknown").to_list()
    for word in ("reweight", "column flag", "n_candidates", "precursor_mz", "×", "skipped"):
        assert word not in " ".join(result.summary["notes"])


def with_truth(result, study=STUDY):
    truth = study.select("name", "formula", "adduct", "smiles", feature_id="identifier")
    return result.features.join(truth, on="feature_id", suffix="_true")


def noted(result, words):
    return sum(words in note for note in result.summary["notes"]) == 1


def test_each_level_occurs_and_keeps_to_the_fdr(whole):
    features = with_truth(whole)
    assert features.height == STUDY.height
    for level, named in {"library": "name", "structure": "name", "formula": "formula"}.items():
        rows = features.filter(level=level)
        assert rows.height >= 20, whole
        assert_at_most((rows[named] != rows[f"{named}_true"]).to_numpy(), 0.1)
    assert features.filter(level="formula")["smiles"].is_null().all()
    listed = spectra(NEW)["smiles"].implode()
    ranked = features.filter(col("level") != "library", col("smiles_true").is_in(listed))
    kept = set(whole.sets["feature_id", "name"].rows())
    assert_at_most([row not in kept for row in ranked["feature_id", "name_true"].rows()], 0.1)


def test_every_feature_has_one_row_whatever_is_wrong_with_it(annotate, tmp_path):
    usual = "PEPMASS=88.0757;ADDUCT=[M+H]+"
    odd = {
        "empty": block(f"FEATURE_ID=empty;{usual}", ""),
        "massless": block("FEATURE_ID=massless;ADDUCT=[M+H]+"),
        "survey": block(f"FEATURE_ID=survey;{usual};MSLEVEL=1"),
        "damaged": block(f"FEATURE_ID=damaged;{usual}", "30.1 eighty\n"),
        "unclear": block("FEATURE_ID=unclear;PEPMASS=88.0757;ADDUCT=[M+Xyz]+;IONMODE=positive"),
        "heavy": block("FEATURE_ID=heavy;PEPMASS=1888.0757;ADDUCT=[M+H]+"),
    }
    (tmp_path / "s.mgf").write_text(as_mgf(STUDY[:20]) * 2 + "".join(odd.values()))
    result = annotate(tmp_path / "s.mgf", LIBRARY[:50])
    features, problems = result.features.collect(), result.problems.collect()
    assert sorted(features["feature_id"]) == sorted([*odd, *STUDY[:20]["identifier"]])
    is_odd = col("feature_id").is_in(list(odd))
    assert set(features.filter(is_odd)["level", "set_size"].rows()) == {("unknown", 0)}
    assert set(features.filter(~is_odd)["n_spectra"]) == {2}
    of_features = problems.filter(kind="feature")
    assert {item.split(": ")[-1] for item in of_features["item"]} == set(odd)
    assert of_features["problem"].str.starts_with("stays unknown: ").all()


def test_a_library_alone_gives_the_same_matches(annotate, whole):
    result = annotate(structures=None)
    assert set(result.features["level"]) == {"library", "unknown"}
    assert_frame_equal(*(r.features.filter(level="library") for r in (result, whole)))


def test_standards_stand_in_for_a_library(annotate):
    result = annotate(library=None, standards=LIBRARY)
    assert result.summary["levels"]["library"] == 0
    named = with_truth(result).filter(level="structure")
    assert named.height > 100
    assert_at_most((named["name"] != named["name_true"]).to_numpy(), 0.1)


@pytest.mark.parametrize("given", [{}, {"structures": POOL}, {"standards": LIBRARY}])
def test_something_must_calibrate(given):
    with pytest.raises(
        bb.InputError, match="Give a `library`, or both `structures` and `standards`"
    ):
        bb.annotate(STUDY, **given)


def test_a_library_of_names_matches_but_cannot_calibrate(annotate):
    result = annotate(library=LIBRARY.drop("smiles", "formula"))
    matched = with_truth(result).filter(level="library")
    assert matched.height > 50
    assert_at_most((matched["name"] != matched["name_true"]).to_numpy(), 0.1)
    assert set(result.molecules["name"]) == set(matched["name"])
    assert set(result.features["level"]) == {"library", "unknown"}
    assert noted(result, "no positive spectrum in the library has a SMILES")


def test_a_library_without_names_or_spectra_is_refused(annotate):
    with pytest.raises(bb.InputError, match="library spectra cannot be read"):
        annotate(library=LIBRARY.clear())
    with pytest.raises(bb.InputError, match="no structure, InChIKey or name"):
        annotate(library=LIBRARY.drop("smiles", "name"))


def test_unstated_adducts_are_found_with_their_formulas_and_mass_errors(annotate):
    def of_both(amides, prefix, ppm):
        return pl.concat(
            spectra(amides[n::2], prefix + "hn"[n], adduct, ppm)
            for n, adduct in enumerate(["[M+H]+", "[M+Na]+"])
        )

    study = of_both(KNOWN[:250] + NEW, "f", 2)
    result = annotate(study.drop("adduct"), of_both(KNOWN, "ref", 0), polarity="positive")
    for level in ("library", "structure", "formula"):
        rows = with_truth(result, study).filter(level=level)
        right = rows.filter(formula=col("formula_true"), adduct=col("adduct_true"))
        assert right.height >= 0.9 * rows.height
        assert set(right["adduct"]) == {"[M+H]+", "[M+Na]+"}
        assert right["mass_error_ppm"].to_numpy() == pytest.approx(2, abs=0.1)
    assert noted(result, "looked up as [M+H]+, [M+Na]+, [M+NH4]+")


def test_ms_dials_placeholder_does_not_hide_a_sodiated_feature(annotate, tmp_path):
    def exported(rows, name):
        (tmp_path / name).write_text(
            "".join(
                block(
                    f"TITLE=a||PEAKID={n}|ISOTOPE=M+0;PEPMASS={row['precursor_mz']!r};"
                    f"ION={row['adduct']};SMILES={row['smiles']};Num Peaks: {len(row['mzs'])}",
                    peak_lines(row),
                )
                for n, row in enumerate(rows.iter_rows(named=True))
            )
        )
        return tmp_path / name

    known = pl.concat([LIBRARY.head(150), spectra(KNOWN[150:], "na", "[M+Na]+")])
    study = spectra(KNOWN[150:250] + NEW[:50], adduct="[M+Na]+")
    # The export's own guess at a structure is no reason to trust its adduct.
    stated = study.with_columns(adduct=pl.lit("[M+H]+"), smiles=pl.lit("CC"))
    result = annotate(exported(stated, "study.mgf"), exported(known, "library.mgf"))
    assert result.summary["levels"]["library"] >= 50
    listed = set(result.sets.filter(adduct="[M+Na]+").collect()["smiles"])
    assert sum(smiles(amide) in listed for amide in NEW[:50]) >= 40
    assert noted(result, "If the file is MS-DIAL's")


def test_each_polarity_needs_its_own_references(annotate):
    study = pl.concat([STUDY, spectra(KNOWN[:250] + NEW, "neg", "[M-H]-")])
    is_negative = col("feature_id").str.starts_with("neg")
    lacking = annotate(study)
    assert set(lacking.features.filter(is_negative)["level"]) == {"unknown"}
    assert lacking.features.filter(is_negative)["set_size"].min() > 0
    assert noted(lacking, "No negative feature can pass")

    both = annotate(study, pl.concat([LIBRARY, spectra(KNOWN, "refneg", "[M-H]-")]))
    assert set(both.summary["sets"]) == {"positive", "negative"}
    named = with_truth(both, study).filter(is_negative).drop_nulls("name")
    assert set(named["level"]) == {"library", "structure"}
    assert set(named["adduct"]) == {"[M-H]-"}
    assert_at_most((named["name"] != named["name_true"]).to_numpy(), 0.1)


def test_the_library_calibrates_a_polarity_that_the_standards_lack(annotate):
    study = spectra(NEW, "neg", "[M-H]-")
    library = spectra(KNOWN, "refneg", "[M-H]-")
    alone, beside = annotate(study, library), annotate(study, library, standards=LIBRARY)
    assert beside.summary["levels"]["structure"] > 50
    assert beside.summary["sets"] == alone.summary["sets"]


def test_runs_in_a_folder_or_a_pattern_share_their_molecules(annotate, tmp_path):
    for name in ("study", "library"):
        (tmp_path / name).mkdir()
    for run, rows in {"a": STUDY[:200], "b": STUDY[50:]}.items():
        (tmp_path / f"study/{run}.mgf").write_text(as_mgf(rows))
    for n, part in enumerate(LIBRARY.iter_slices(150)):
        part.write_parquet(tmp_path / f"library/{n}.parquet")
    result = annotate(tmp_path / "study", str(tmp_path / "library/*.parquet"))
    features, molecules = result.features.collect(), result.molecules.collect()
    assert dict(features["run"].value_counts().rows()) == {"a": 200, "b": 400}
    named = features.drop_nulls("inchikey").group_by("inchikey")
    expected = named.agg(n_features=pl.len(), runs=col("run").unique().sort())
    assert sorted(molecules.select(expected.columns).rows()) == sorted(expected.rows())
    assert result.summary["n_molecules"] == (molecules["qvalue"] <= 0.1).sum() > 50
    swapped = annotate(str(tmp_path / "study/*.mgf"), tmp_path / "library", None)
    assert swapped.summary["levels"]["library"] == result.summary["levels"]["library"]


def test_pandas_gives_what_polars_does(annotate, whole):
    result = annotate(STUDY.to_pandas(), LIBRARY.to_pandas(), POOL.to_pandas())
    for name in ("features", "sets", "molecules"):
        assert_frame_equal(pl.from_pandas(getattr(result, name)), getattr(whole, name))


@pytest.mark.parametrize("options", [{"n_partitions": 3}, {"ray": "local", "n_jobs": 2}])
def test_order_partitions_and_executor_change_nothing(annotate, whole, options):
    result = annotate(STUDY.reverse(), LIBRARY.reverse(), POOL.reverse(), **options)
    assert_same_tables(result, whole, TABLES)
    assert result.summary["notes"] == whole.summary["notes"]
    assert result.summary["best"] == whole.summary["best"]


def command(folder, *more):
    given = ["--library", folder / "library.parquet", "--structures", folder / "pool.csv"]
    return ["annotate", folder / "study.mgf", *given, "--cache-dir", folder / "cache", *more]


def test_the_command_writes_tables_and_a_report(folder, whole, tmp_path):
    done = cli(*command(folder, "--out", tmp_path, "--format", "tsv"))
    levels = whole.summary["levels"]
    assert done.stdout.splitlines()[-3:] == [
        f"Annotated {450 - levels['unknown']} of 450 features at 10% FDR: {levels['library']} by "
        f"the library, {levels['structure']} by structure and {levels['formula']} by formula.",
        f"With each molecule counted once, {whole.summary['n_molecules']} pass 10% FDR.",
        f"Written to {tmp_path}",
    ]
    written = pl.read_csv(tmp_path / "features.tsv", separator="\t")
    shared = ["feature_id", "level", "name", "formula", "adduct", "set_size"]
    assert_frame_equal(written[shared], whole.features[shared], check_row_order=False)

    best = json.loads((tmp_path / "summary.json").read_text())["best"]
    assert {hit["level"] for hit in best} == {"library", "structure", "formula"}
    assert (tmp_path / "report.html").read_text().count('<article class="hit">') == len(best)
    for hit in best:
        assert any(is_explained for _, height, is_explained in hit["peaks"] if height > 0.1)
        assert not all(is_explained for _, _, is_explained in hit["peaks"])


def test_a_killed_job_goes_on_where_it_stopped(folder, tmp_path, monkeypatch):
    arguments = command(folder, "--format", "parquet", "--work-dir", tmp_path / "work", "--out")
    tasks = []
    with monkeypatch.context() as patch:
        patch.setattr(
            "batchbrew.engine.resume.Records.save", lambda _, task, __: tasks.append(task)
        )
        assert cli(*arguments, tmp_path / "whole").exit_code == 0
    n_done = len(tasks) - 1
    kill_after(n_done, *arguments, tmp_path / "out")
    resumed = cli(*arguments, tmp_path / "out")
    assert resumed.exit_code == 0, resumed.stderr
    assert f"{n_done} finished tasks are reused" in resumed.stderr
    for name in TABLES:
        assert_frame_equal(*(pl.read_parquet(tmp_path / out / name) for out in ("out", "whole")))


@pytest.mark.parametrize("n_molecules", [1, 5, 50])
def test_a_tiny_library_says_that_it_is(annotate, n_molecules):
    result = annotate(library=LIBRARY[:n_molecules])
    assert result.features.height == STUDY.height
    assert noted(result, f"spectra of only {n_molecules} molecule")
    assert noted(result, "Few structures and formulas can pass")


def test_hits_too_few_to_pass_are_pointed_out(annotate):
    result = annotate(STUDY[:5], structures=None)
    assert result.summary["levels"]["library"] == 0
    assert noted(result, "but none passes")


def test_the_library_may_take_every_feature(annotate):
    clear = spectra([amide for n, amide in enumerate(KNOWN) if n % 3])
    result = annotate(clear)
    assert set(result.features["level"]) == {"library"}
    assert result.molecules.height == clear.height


def test_no_feature_need_have_a_candidate(annotate):
    result = annotate(spectra(NEW), LIBRARY[:5], pl.DataFrame({"smiles": ["CCO"]}))
    assert set(result.features["level", "set_size"].rows()) == {("unknown", 0)}
    assert result.sets.is_empty()
    assert result.molecules.is_empty()
    assert noted(result, f"No structure has the mass of {len(NEW)} features")


@pytest.mark.parametrize("source", ["study", "library"])
@pytest.mark.parametrize("blur", [pl.element().round(1), pl.element() + 0.31])
def test_low_resolution_is_pointed_out(annotate, whole, source, blur):
    given = {"study": STUDY, "library": LIBRARY}
    given[source] = given[source].with_columns(col("mzs").list.eval(blur))
    assert noted(
        annotate(**given, structures=None), f"in the {source} seem to be of low resolution"
    )
    assert not noted(whole, "low resolution")


@pytest.mark.parametrize(("decimals", "unstated"), [(0, []), (1, []), (1, ["adduct"])])
def test_a_rounded_precursor_is_matched_as_its_structures(annotate, whole, decimals, unstated):
    library = LIBRARY.with_columns(col("precursor_mz").round(decimals)).drop(unstated)
    result = annotate(library=library, structures=None)
    assert_frame_equal(*(r.features.filter(level="library") for r in (result, whole)))
    assert noted(result, "The precursor is rounded")
    assert not noted(result, "does not fit the structure")


def test_a_rounded_precursor_of_another_mass_is_not_corrected(annotate):
    library = LIBRARY.with_columns((col("precursor_mz") + 1).round(1))
    result = annotate(library=library, structures=None)
    assert result.summary["levels"]["library"] == 0
    assert noted(result, f"does not fit the structure in {LIBRARY.height} library spectra")


def test_a_library_that_shows_no_polarity_takes_the_studys(annotate):
    study, library = (spectra(KNOWN, prefix, "[M-H]-") for prefix in ("f", "ref"))
    result = annotate(study, library.drop("smiles", "adduct"), None)
    assert result.summary["levels"]["library"] > 50


def test_wide_tolerances_match_rounded_spectra(annotate):
    study = STUDY.with_columns(
        col("mzs").list.eval(pl.element().round(1)), col("precursor_mz").round(1)
    )
    matched = with_truth(annotate(study, structures=None, ppm=1000, fragment_ppm=1000))
    assert matched.filter(col("level") == "library", name=col("name_true")).height > 20


@pytest.mark.parametrize(
    "name",
    [
        *("casmi16_training_known.mgf", "gnps_fbmn_study.mgf", "matchms_gnps_spectra.json"),
        *("matchms_pesticides.mgf", "matchms_testdata.mzml", "metaboscape_lipids.mgf"),
        *("mzvault_IROA_small.msp", "progenesis_neg_catechin.msp", "tima_example_spectra_mini.mgf"),
    ],
)
def test_public_exports_need_only_the_three_paths(annotate, folder, shared_data, name):
    study = shared_data / f"studies/{name}.gz"
    library = shared_data / "studies/matchms_pesticides.mgf.gz"
    features = annotate(study, library, folder / "pool.csv").features.collect()
    assert sorted(features["feature_id"]) == sorted(read_features(study)["feature_id"])
