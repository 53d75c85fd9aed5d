"""The rows of the sweep."""

import re
from dataclasses import dataclass, replace

from inputs import CANDIDATE_TOOLS, FIXED
from tool_tables import ALL_TOOLS

KINDS = ("paths", "polars", "pandas")
MILLION = 5
"""The scale at which the larger size is a million PSMs."""


@dataclass(frozen=True)
class Case:
    feature: str
    interface: str
    input: str
    ours: str
    """A command or a call of calls.py. {in} and {out} are paths, and so is {NAME} or {NAME:ROWS}
    of any other input."""
    peer: str | None = None
    scale: float = 1
    """Rows of input, per --rows. A real file has 0."""
    is_headline: bool = False
    """Its peer is never stopped."""

    @property
    def name(self) -> str:
        return f"{self.feature}, {self.interface}, {self.input}"

    @property
    def is_in_memory(self) -> bool:
        return self.interface in ("polars", "pandas", "array")

    @property
    def floor(self) -> str:
        return "floor_in_memory" if self.is_in_memory else "floor"


def _shown(text: str) -> str:
    """Without the options that every such job needs, and without paths."""
    needed = r" --(ray|calibration|candidates|cache-dir|score|fdr|fixed) \S+| cache_dir=\S+"
    return re.sub(r"{.+?}", "…", re.sub(needed, "", text))


def command(text: str, name: str, peer: str | None = None, scale: float = 1) -> Case:
    job, _, options = text.partition(" ")
    interface = "Ray" if "--ray" in options else "command"
    ours = f"batchbrew {job} {{in}} --out {{out}} {options}"
    return Case(_shown(text), interface, name, ours, peer, scale)


def percolator(options: str, name: str, scale: float = 1) -> Case:
    files = "-m {out}/m -M {out}/M" + " -r {out}/r -B {out}/B" * ("--only-psms" not in options)
    ours = f"batchbrew-percolator {{in}} {files} {options}"
    return Case(f"rescore {options}".strip(), "Percolator command", name, ours, "ristretto", scale)


def python(text: str, kind: str, name: str, peer: str | None = None, scale: float = 1) -> Case:
    job, _, keywords = text.partition(" ")
    return Case(_shown(text), kind, name, f"api {job} {kind} {keywords}", peer, scale)


def headline(case: Case) -> Case:
    return replace(case, is_headline=True)


def main_commands(name: str, scale: float = 1) -> list[Case]:
    return [
        *(command(job, name, "ristretto", scale) for job in ("rescore", "rescore --no-context")),
        *(percolator(options, name, scale) for options in ("", "--no-context")),
    ]


def rescoring() -> list[Case]:
    pin, evaluate = "context.pin", ("evaluate --score feature_0", "context.pin")
    options = ["--fasta {proteome.fasta}", "--keep ExpMass,CalcMass", "--group-col modifications"]
    options += ["--model {result}", "--model boost", "--peptide-fdr paired", "--peptide-fdr reset"]
    options += ["--entrapment P1", "--multi-rank", "--format tsv"]
    cohort_options = ["", " --per-run", " --extend {earlier-cohort}", " --ray local"]
    return [
        *map(headline, main_commands(pin)),
        headline(command(*evaluate, "ristretto evaluate")),
        *main_commands(pin, MILLION),
        command(*evaluate, "ristretto evaluate", MILLION),
        *(command(f"rescore {option}", pin, "ristretto") for option in options),
        command("rescore --model lda", pin, "ristretto rescore lda"),
        *(command(f"rescore{option}", "ten-runs", "ristretto") for option in cohort_options),
        percolator("--only-psms", pin),
    ]


def rescoring_in_python() -> list[Case]:
    keywords = ["", " context=False", " fasta={proteome.fasta}", " keep=ExpMass"]
    keywords += [" group_col=modifications", " model={result}"]
    cases = []
    for kind in KINDS:
        for text in [*(f"rescore{keyword}" for keyword in keywords), "evaluate"]:
            job = text.split()[0]
            if kind == "paths":
                peer = "ristretto" if job == "rescore" else "ristretto evaluate"
                cases.append(python(text, kind, "context.pin", peer))
            else:
                name = "protein-lists.parquet" if "fasta" in text else "context.parquet"
                cases.append(python(text, kind, name, f"ristretto_in_memory {job}"))
    rank = "rank_within_groups"
    return [
        *cases,
        python("rescore extend={earlier-cohort}", "paths", "ten-runs", "ristretto"),
        *(python(rank, kind, "sites.parquet", f"ristretto_in_memory {rank}") for kind in KINDS[1:]),
    ]


def shapes() -> list[Case]:
    names = ["plain.pin", "ten-matches.pin", "1%-signal.pin", "long-protein-lists.pin"]
    names += ["two-searches.pin", "long-modified-peptides.pin", "distinct-peptides.pin"]
    names += ["one-peptide.pin", "chained-proteins.pin", "tied-scores.pin"]
    names += ["tiny-runs", "unequal-runs"]
    return [
        *(command("rescore", name, "ristretto") for name in names),
        command("rescore", "200-features.pin", "ristretto", 0.25),
        command("evaluate --score feature_0", "tiny-runs", "ristretto evaluate"),
        *(percolator("", name) for name in ("ten-matches.pin", "long-protein-lists.pin")),
    ]


def search_results() -> list[Case]:
    """psm_utils and XML parsers make an object of each match, so their files are smaller."""
    slow = {"MS Amanda": 0.05, "ionbot": 0.05}
    jobs = {"rescore": "rescore", "evaluate": "evaluate --score score"}
    cases = [
        command("rescore", name, "ristretto")
        for name in ("plain.pin.gz", "psms.tsv", "psms.parquet")
    ]
    for name, tool in ALL_TOOLS.items():
        job = "evaluate --score psm_score" if name == "ionbot" else jobs[tool.job]
        cases.append(command(job, f"{name}/{tool.file_name}", scale=slow.get(name, 1)))
    return [
        *cases,
        command("rescore", "psms.xlsx", "ristretto", 0.1),
        *(command("rescore", name, "pyteomics", 0.25) for name in ("run.pep.xml", "run.mzid")),
        *(command("rescore", name, scale=0.05) for name in ("run.t.xml", "run.idXML")),
    ]


def exports() -> list[Case]:
    """Every match passes, so every format gets all the targets."""
    name, formats = "result-with-masses", ("flashlfq", "mztab", "psm-utils")
    in_python = f"api export paths to=mztab fdr=1 fixed={FIXED}"
    return [
        *(command(f"export --to {to} --fdr 1 --fixed {FIXED}", name) for to in formats),
        Case("export to=mztab", "paths", name, in_python),
    ]


def real_files() -> list[Case]:
    cohorts = [f"motrpac/{letter}_*" for letter in "WP"]
    jobs = ("rescore", "rescore --no-context")
    return [
        *map(headline, main_commands("psms/tide_phospho_rep1.pin", 0)),
        *(command(job, name, "ristretto", 0) for name in cohorts for job in jobs),
    ]


def candidate_sets() -> list[Case]:
    predict, table = "predict --calibration {calibration:100000}", "lists-of-25.parquet"
    names = ["lists-of-2.parquet", "lists-of-5000.parquet", "shuffled-lists.parquet"]
    names += ["lists-of-25.tsv.gz", "a-file-per-list"]
    cases = []
    for job, peer in [("calibrate", "mapie calibrate"), (predict, "mapie predict")]:
        cases.append(headline(command(job, table, peer, 5)))
        cases += [command(job, name, peer, 5) for name in names]
    both = "calibrate and predict"
    cases += [
        command(f"{predict} --ray local", table, "mapie predict", 5),
        *(command(predict, name, scale=5) for name in CANDIDATE_TOOLS),
        command("calibrate", "retrieved", scale=5),
        command("predict --calibration {retrieved-calibration:10000}", "retrieved", scale=5),
        Case(both, "paths", table, "sets_paths", "mapie", 5),
    ]
    for kind in KINDS[1:]:
        cases.append(Case(both, kind, table, f"sets_in_memory {kind}", "mapie_in_memory pandas", 5))
    for name, score in [("2", "lac"), ("5000", "lac"), ("5000", "aps")]:
        ours, peer = (f"{tool}_in_memory array {score}" for tool in ("sets", "mapie"))
        cases.append(Case(f"{both} {score}", "array", f"lists-of-{name}.npz", ours, peer, 25))
    return cases


def spectra() -> list[Case]:
    """A reader's row searches a library of fixed size, so that reading is most of the work."""
    cache, mgf, few = "--cache-dir {out}/cache", "spectra/library.mgf", 0.005
    library, structures = "{spectra/library.mgf}", "{spectra/structures.csv}"
    small_library = "{spectra/library.mgf:100}"
    search = f"annotate --library {small_library} {cache}"
    annotate = f"annotate --library {library} {cache}"
    in_python = f"annotate library={small_library} cache_dir={{out}}/cache"
    retrieve = f"retrieve candidates={structures} cache_dir={{out}}"
    return [
        *(
            command(search, f"study.{ending}", scale=0.025)
            for ending in ("mgf", "msp", "mzML", "json")
        ),
        python(in_python, "paths", "study.mgf", scale=0.025),
        *(python(in_python, kind, "study.parquet", scale=0.025) for kind in KINDS[1:]),
        command(annotate, "spectra/study.mgf", scale=0.025),
        command(f"{annotate} --structures {structures}", "spectra/study.mgf", scale=few),
        command(f"retrieve --candidates {structures} {cache}", mgf, scale=few),
        python(retrieve, "pandas", "spectra/library.parquet", scale=few),
        command(f"split {cache}", mgf, scale=few),
        command(f"train {cache}", mgf, scale=few),
    ]


FAMILIES = {
    "Rescoring": rescoring(),
    "Rescoring in Python": rescoring_in_python(),
    "Shapes of input": shapes(),
    "Search results": search_results(),
    "Exports": exports(),
    "Real files": real_files(),
    "Candidate sets": candidate_sets(),
    "Spectra": spectra(),
}
