"""The manual's examples run, its recipes give what they promise, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import recipe_files
from click.testing import CliRunner
from esters import ESTERS, as_text, library
from helpers import ROOT
from recipe_files import ENGINES, RUNS, SECONDS_PER_SCAN

from batchbrew.cli import main
from batchbrew.cli.percolator import percolator
from batchbrew.engine.executors.ray_start import connected
from batchbrew.simulate import Cohort, candidate_table

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RECIPES, CLUSTER_GUIDE = ROOT / "docs/recipes.md", ROOT / "cluster/README.md"
COMMANDS = {"batchbrew": main, "batchbrew-percolator": percolator}
CODE = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)


def run_command(line):
    name, *words = shlex.split(line, comments=True)
    result = CliRunner().invoke(COMMANDS[name], words, catch_exceptions=False)
    assert result.exit_code == 0, f"{line}\n{result.output}"


def run_examples(text):
    """Returns the names that the Python examples define."""
    names = {}
    for language, code in CODE.findall(text):
        if language == "python":
            exec(code, names)
        elif language == "sh":
            for line in re.findall(r"^batchbrew.*", code, re.MULTILINE):
                run_command(line)
    return names


def sections(page):
    _, *parts = HEADING.split(page.read_text())
    return dict(zip(parts[::2], parts[1::2], strict=True))


def read_tsv(path):
    return pl.read_csv(path, separator="\t", infer_schema_length=None)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def example_files(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ristretto", None)
    for pin in Cohort(2, 800, n_features=4).write_pins(tmp_path / "runs"):
        pin.write_text(pin.read_text().replace("feature_0", "Xcorr"))
    for seed, name in enumerate(("known", "new")):
        candidate_table(300, seed=seed).write_parquet(f"{name}.parquet")
    Path("library.mgf").write_text(as_text(library(5), "mgf"))
    Path("library.msp").write_text(as_text(library(5).filter(pl.col("precursor_mz") < 300), "msp"))
    Path("study.mgf").write_text(as_text(library(), "mgf"))
    pl.DataFrame({"smiles": ESTERS}).write_csv("structures.tsv")


@pytest.mark.parametrize("page", [p for p in MANUAL if p != RECIPES], ids=lambda page: page.name)
def test_examples_run(page, example_files):
    run_examples(page.read_text())


def filtered_as_the_recipe_says():
    """The rows of each file that the reader is told to open and keep, by the file's name."""
    rows = re.findall(r"\| `(result/.*?)` \| (.*?) \|", sections(RECIPES)["Read the result"])
    return {
        Path(path).stem: read_tsv(path).filter(
            True,
            *(~pl.col(name) for name in re.findall(r"`(\w+)` false", rule)),
            *(pl.col(name) <= float(cut) for name, cut in re.findall(r"`(\w+)` ≤ ([\d.]+)", rule)),
        )
        for path, rule in rows
    }


@pytest.mark.parametrize("engine", ENGINES)
def test_recipe_from_a_search_to_flashlfq(engine):
    recipes = sections(RECIPES)
    recipe_files.fasta()
    ENGINES[engine]()
    run_examples(recipes[engine] + recipes["Quantify with FlashLFQ"])

    assert Path("result/report.html").exists()
    assert sorted(read_tsv("result/runs.tsv")["run"].str.strip_suffix(".mzML")) == RUNS
    kept = filtered_as_the_recipe_says()
    assert min(table.height for table in kept.values()) >= 100
    present = recipe_files.matches().filter("is_correct")["peptide"]
    assert kept["peptides"]["peptide"].is_in(present.implode()).mean() > 0.97

    exported = read_tsv("identifications.tsv")
    assert exported.height == kept["psms"].height
    assert set(exported["File Name"]) == {f"{run}.mzML" for run in RUNS}
    masses = list(map(recipe_files.mass_of, exported["Base Sequence"]))
    assert exported["Peptide Monoisotopic Mass"].to_list() == pytest.approx(masses, abs=1e-4)
    last_minute = recipe_files.STUDY.n_spectra * SECONDS_PER_SCAN / 60
    assert exported["Scan Retention Time"].max() == pytest.approx(last_minute, rel=0.05)
    groups = exported["Protein Accession"].str.replace_all(",", ";")
    assert groups.is_in(kept["proteins"]["protein"].implode()).mean() > 0.9


def test_recipe_for_a_growing_cohort():
    recipe_files.batches()
    names = run_examples(sections(RECIPES)["A cohort that grows"])
    assert names["proteins"].height >= 100
    assert names["flagged"].is_empty()
    assert sorted(pl.read_parquet("cohort/runs")["run"]) == RUNS
    assert read_tsv("cohort_tsv/psms.tsv").height == recipe_files.matches().height


def test_recipe_from_an_export_to_annotations(example_files):
    run_examples(sections(ROOT / "docs/annotation.md")["From an export to annotations"])
    assert Path("annotated/report.html").exists()
    assert (read_tsv("annotated/features.tsv")["level"] != "unknown").any()
    assert (read_tsv("annotated/molecules.tsv")["qvalue"] <= 0.1).any()
    assert read_tsv("annotated/sets.tsv").height


def test_recipe_on_a_cluster(tmp_path):
    """A Ray on this machine stands in for the cluster that the command is sent to."""
    pytest.importorskip("ray")
    recipe_files.STUDY.write_pins(tmp_path / "runs")
    (command,) = set(re.findall(r"batchbrew rescore /shared[^'\n]*", CLUSTER_GUIDE.read_text()))
    with connected("local", 2):
        run_command(command.replace("/shared", shlex.quote(str(tmp_path))))
    assert Path("result/report.html").exists()
    assert pl.read_parquet("result/runs")["accepted_proteins"].min() > 0


def test_every_recipe_with_commands_has_a_test():
    with_commands = {heading for heading, text in sections(RECIPES).items() if CODE.search(text)}
    assert with_commands == {*ENGINES, "Quantify with FlashLFQ", "A cohort that grows"}


def anchors(page):
    """Those that GitHub makes of the headings, and those set by hand."""
    text = CODE.sub("", page.read_text())
    slugs = (re.sub(r"[^\w -]", "", title.lower()) for title in HEADING.findall(text))
    return {*(slug.replace(" ", "-") for slug in slugs), *re.findall(r'<a id="(.*?)"', text)}


def test_links_resolve():
    broken = []
    for page in (*MANUAL, ROOT / "CHANGELOG.md", CLUSTER_GUIDE):
        for link in re.findall(r"\]\((?!http)(.*?)\)", CODE.sub("", page.read_text())):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert not broken


def test_help_has_examples_and_loads_no_polars():
    script = "import sys; from batchbrew.cli import main; main(['--help'], standalone_mode=False); print('polars' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("False\n")
    for name in main.commands:
        assert f"batchbrew {name}" in CliRunner().invoke(main, [name, "--help"]).output
