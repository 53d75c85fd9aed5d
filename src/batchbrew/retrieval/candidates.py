"""Ions and a lookup to scored candidates.

Each block of ions is cut into tasks of about equal work. Its structures are described once, in
chunks that follow the order of the tasks, so that a task reads only a few.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from batchbrew.engine.dataset import Dataset
from batchbrew.engine.store import Lease, Partition, Piece, Scattered, Store
from batchbrew.formats.molecules.structure_files import LABELS
from batchbrew.formats.tables.reader import bundles
from batchbrew.retrieval.evidence.model import FingerprintModel
from batchbrew.retrieval.evidence.scoring import score_lists
from batchbrew.retrieval.job import STRUCTURES_PER_TASK, Work
from batchbrew.retrieval.problems import SKIPPED, Log
from batchbrew.retrieval.spectra.adducts import parse_adduct
from batchbrew.retrieval.spectra.annotated import SPECTRUM, with_bits
from batchbrew.retrieval.spectra.ions import SPECTRUM_KEY
from batchbrew.retrieval.structures.cache import StructureCache
from batchbrew.retrieval.structures.description import (
    IS_TOO_LARGE,
    MOST_ATOMS,
    describe,
    fingerprint,
)
from batchbrew.retrieval.structures.lookup import Block, Lookup, Search, members
from batchbrew.retrieval.structures.masses import COMPUTED_MZ, MASS_ERROR, is_within, with_masses
from batchbrew.retrieval.structures.table import UNPARSED

NO_CANDIDATES = SKIPPED + "it has no candidates"
_PAIRS_PER_TASK = 50_000
_PAIRS_PER_LIST_ROW = 2  # preparing one candidate costs as much as scoring this many pairs
_PAIRS_PER_ION = 5
_SPECTRA_KEPT_TOGETHER = 32
_MASSES = ("own_mass", "own_charge")
_ION = ("neutral_mass", "is_bare", "slope")
col = pl.col


@dataclass(frozen=True)
class Scorer:
    model: FingerprintModel | None
    fragment_ppm: float

    @property
    def needs_bits(self) -> bool:
        return bool(self.model and self.model.network)

    def __call__(self, ions: pl.DataFrame, lists: pl.DataFrame) -> pl.DataFrame:
        return score_lists(ions, lists, self.model, self.fragment_ppm)


@dataclass(frozen=True)
class BlockPlan:
    ions: Scattered
    listed: Piece
    """The structures on the lists."""
    chunks: Scattered
    """The distinct structures, to be described."""
    tasks: list[tuple[int, int, list[int]]]
    """For each task: the first row of its lists, their number of rows, and the chunks it needs."""
    n_uncached: int
    has_several_adducts: bool


@dataclass(frozen=True)
class Task:
    ions: Piece
    listed: Piece
    described: Sequence[Piece]


def score_candidates(
    work: Work, ions: Dataset, lookup: Lookup, scorer: Scorer, add_truths: bool = False
) -> Dataset:
    """The candidates of ions that have a `truth` column. A spectrum's rows share a partition.

    With `add_truths`, a standard whose structure fits its precursor is a candidate even if the
    lookup lacks it, and `is_added` marks it. Without any candidate, the result has no rows.
    """
    engine, cache = work.engine, work.cache
    blocks, ions = lookup.blocks(ions)
    plans = engine.map("Planning", _plan, blocks, cache=cache)
    held = [part for plan in plans for part in (plan.ions.whole, plan.listed, plan.chunks.whole)]
    chunks = [plan.chunks[n] for plan in plans for n in range(len(plan.chunks.row_offsets) - 1)]
    is_slow = sum(plan.n_uncached for plan in plans) > STRUCTURES_PER_TASK
    is_long = sum(len(plan.tasks) for plan in plans) > len(plans)
    described = work.map(
        "Describing",
        _describe,
        chunks,
        is_slow or is_long,
        cache=cache,
        needs_bits=scorer.needs_bits,
    )
    lease, tasks, first = Lease(engine.store, [*held, *described]), [], 0
    for plan in plans:
        for n, (row, n_rows, needed) in enumerate(plan.tasks):
            own = [described[first + chunk] for chunk in needed]
            tasks.append(Task(plan.ions[n], plan.listed.part(row, n_rows), own))
        first += len(plan.chunks.row_offsets) - 1
    is_divided = any(plan.has_several_adducts for plan in plans)
    pieces = work.map(
        "Scoring",
        _score,
        tasks,
        is_long or sum(chunk.rows for chunk in chunks) > STRUCTURES_PER_TASK * len(plans),
        search=lookup.search,
        scorer=scorer,
        truths=cache if add_truths else None,
        is_divided=is_divided,
    )
    lease.end()
    scored = _bundled(Dataset.of(engine, pieces))
    if is_divided:
        scored = work.apply("Gathering", scored.by_key("Gathering", SPECTRUM_KEY), _best_adducts)
    return replace(scored, whole=frozenset([SPECTRUM_KEY]))


def _bundled(scored: Dataset) -> Dataset:
    """Join the output of the tasks, which are kept short for resuming, into larger partitions."""
    pieces = [piece for partition in scored.partitions for piece in partition.pieces]
    full = scored.size / (2 * scored.engine.buckets_for(scored.size) - 1)
    groups = bundles(pieces, lambda piece: piece.size, full)
    return replace(scored, partitions=[Partition(group) for group in groups])


def _plan(block: Block, store: Store, cache: StructureCache) -> BlockPlan:
    ions, table = block.read()
    ions = _with_tasks(ions)
    distinct = table.select("smiles").unique(maintain_order=True)
    n_chunks = max(-(-distinct.height // STRUCTURES_PER_TASK), 1)
    distinct = distinct.with_columns(chunk=pl.int_range(pl.len()) * n_chunks // pl.len())
    chunks = table.join(distinct, on="smiles", maintain_order="left")["chunk"]
    spans = ions.group_by("task").agg(col("first").min(), col("end").max()).sort("task")
    tasks = [
        (first, end - first, chunks[first:end].unique().sort().to_list() or [0])
        for _, first, end in spans.rows() or [(0, 0, 0)]
    ]
    return BlockPlan(
        store.scatter(ions, ions["task"].to_numpy(), len(tasks)),
        store.put(table.with_columns(row=pl.int_range(pl.len()))),
        store.scatter(distinct.drop("chunk"), distinct["chunk"].to_numpy(), n_chunks),
        tasks,
        cache.describe.n_missing(distinct["smiles"]),
        (ions["n_adducts"] > 1).any(),
    )


def _with_tasks(ions: pl.DataFrame) -> pl.DataFrame:
    """Number the lists, and deal the ions to tasks. Only a list with many spectra is divided."""
    ions = ions.sort("first", "end", *SPECTRUM, "adduct_place").with_columns(
        list=pl.struct("first", "end").rle_id().cast(pl.Int64)
    )
    batch = col(SPECTRUM_KEY).rle_id().over("list") // _SPECTRA_KEPT_TOGETHER
    width = col("end") - col("first")
    cost = width * (1 + _PAIRS_PER_LIST_ROW * col("list").is_first_distinct()) + _PAIRS_PER_ION
    task = ((cost.cum_sum() - cost) // _PAIRS_PER_TASK).alias("task")
    return (
        ions.with_columns(task, batch=batch)
        .with_columns(task=col("task").first().over("list", "batch").rle_id().cast(pl.Int64))
        .drop("batch")
    )


def _describe(
    chunk: Piece, store: Store, log: Log, cache: StructureCache, needs_bits: bool
) -> Piece:
    structures = cache.describe(chunk.read()["smiles"])
    log.note_structures(structures.filter(col("inchikey").is_null()), UNPARSED)
    structures = structures.drop_nulls("inchikey")
    salts = structures.filter(col("smiles").str.contains(".", literal=True))
    log.note_structures(salts, "is a salt, so its largest part is used")
    problem = f"has over {MOST_ATOMS} atoms, so it is not fragmented"
    log.note_structures(structures.filter(IS_TOO_LARGE), problem)
    structures = with_masses(structures, cache)
    return store.put(with_bits(structures, cache) if needs_bits else structures)


def _score(
    task: Task,
    store: Store,
    log: Log,
    search: Search,
    scorer: Scorer,
    truths: StructureCache | None,
    is_divided: bool,
) -> Piece:
    """Score one task's ions.

    With `is_divided`, a spectrum's adducts may be in other tasks. An ion without candidates then
    leaves a row of nulls, and `_best_adducts` decides whether the spectrum has none.
    """
    ions, listed = task.ions.read(), task.listed.read()
    is_listed = col("smiles").is_in(listed["smiles"].implode())
    structures = pl.concat(piece.read().filter(is_listed) for piece in task.described)
    listed = listed.join(structures.select("smiles", "inchikey", *_MASSES), on="smiles")
    lists = members(ions.unique("list"), "list").join(listed, on="row").drop("row")
    if search.by != "mass" and (ions["n_adducts"] > 1).any():
        ions, lists = _by_best_adduct(ions, lists)
    if truths:
        ions, lists, added = _with_truths(ions, lists, search.ppm, truths)
        added = with_bits(added, truths) if scorer.needs_bits else added
        structures = pl.concat([structures, added]).unique("smiles")
    # Stereoisomers and salts of one structure are one candidate.
    lists = lists.sort("list", "inchikey", col(LABELS).is_null(), "smiles", *LABELS).unique(
        ["list", "inchikey"], keep="first", maintain_order=True
    )
    has_list = col("list").is_in(lists["list"].implode())
    scored = _scored(ions.filter(has_list), lists, structures, scorer)
    unmatched = ions.filter(~has_list).select(*SPECTRUM, SPECTRUM_KEY)
    if is_divided:
        return store.put(pl.concat([scored, unmatched], how="diagonal"))
    log.note(unmatched, NO_CANDIDATES)
    return store.put(scored)


def _by_best_adduct(ions: pl.DataFrame, lists: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """These lists were not chosen by mass, so each candidate takes the adduct that fits it best."""
    ions = ions.with_columns(own_list=pl.int_range(pl.len()))
    pairs = ions.select(*SPECTRUM, *_ION, "list", "own_list").join(lists, on="list")
    best = col("own_list").sort_by(MASS_ERROR, "own_list", nulls_last=True).first()
    pairs = pairs.filter(col("own_list") == best.over(*SPECTRUM, "smiles"))
    ions, pairs = (rows.with_columns(list="own_list").drop("own_list") for rows in (ions, pairs))
    return ions, pairs.select(lists.columns)


def _with_truths(
    ions: pl.DataFrame, lists: pl.DataFrame, ppm: float, cache: StructureCache
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Give a standard whose list lacks its structure a copy of the list with it.

    Returns the ions, the lists, and the descriptions of the added structures.
    """
    keys = lists.select("list", truth="inchikey", is_present=True).unique()
    ions = ions.join(keys, on=["list", "truth"], how="left", maintain_order="left")
    is_lacking = col("is_present").is_null() & is_within(ppm)
    copy = col("list").max() + pl.struct("list", "smiles").rank("dense").cast(pl.Int64)
    ions = ions.with_columns(copy=pl.when(is_lacking).then(copy))
    lacking = ions.drop_nulls("copy").unique("copy")
    copied = lacking.select("list", "copy").join(lists, on="list").with_columns(list="copy")
    own = lacking.select("smiles", *_MASSES, list="copy", inchikey="truth", is_added=True)
    lists = pl.concat([lists, copied.drop("copy"), own.head(lacking.height)], how="diagonal")
    return (
        ions.with_columns(list=pl.coalesce("copy", "list")).drop("copy", "is_present"),
        lists.with_columns(col("is_added").fill_null(False)),
        with_masses(cache.describe(lacking["smiles"]), cache),
    )


def _scored(
    ions: pl.DataFrame, lists: pl.DataFrame, structures: pl.DataFrame, scorer: Scorer
) -> pl.DataFrame:
    if not ions.height:
        return _no_candidates(ions, lists, structures, scorer)
    lists = lists.filter(col("list").is_in(ions["list"].implode()))
    described = lists.select("list", "smiles").join(structures, on="smiles", maintain_order="left")
    own = ions.select(*SPECTRUM, "adduct", "list", *_ION, SPECTRUM_KEY)
    listed = lists.drop("smiles").rename({"inchikey": "candidate_id"})
    error_ppm = (col("precursor_mz") / COMPUTED_MZ - 1) * 1e6
    rows = (
        scorer(ions, described)
        .join(own, on=[*SPECTRUM, "adduct"], maintain_order="left")
        .join(listed, on=["list", "candidate_id"], maintain_order="left")
        .with_columns(mass_error_ppm=error_ppm.round(3) + 0.0)  # the sum turns -0.0 into 0.0
    )
    return _with_own_adducts(rows).drop("list", *_ION, *_MASSES)


def _no_candidates(
    ions: pl.DataFrame, lists: pl.DataFrame, structures: pl.DataFrame, scorer: Scorer
) -> pl.DataFrame:
    """An empty table with the columns of any other task's.

    They depend on the model, so a made-up spectrum of ethanol is scored to find them.
    """
    ion = {"run": "", "spectrum_id": "", "adduct": "[M+H]+", "is_negative": False, "list": 0}
    peaks = {"precursor_mz": 47.05, "neutral_mass": 46.04, "mzs": [29.04], "intensities": [1.0]}
    ethanol = describe(["CCO"]).with_columns(
        fingerprint(["CCO"])["bits"], own_mass=46.04, own_charge=0, list=0
    )
    samples = [pl.DataFrame([ion | peaks]), ethanol, ethanol]
    ions, lists, structures = (
        pl.concat([rows.clear(), sample], how="diagonal_relaxed").select(rows.columns)
        for rows, sample in zip((ions, lists, structures), samples, strict=True)
    )
    return _scored(ions, lists, structures, scorer).clear()


def _with_own_adducts(rows: pl.DataFrame) -> pl.DataFrame:
    """Rename the adduct for charged structures: choline's [M+H]+ is [M]+."""
    kinds = rows.select("adduct", "own_charge").filter(col("own_charge") != 0).unique()
    names = {
        f"{name}{charge}": adduct.name(charge)
        for name, charge in kinds.iter_rows()
        if (adduct := parse_adduct(name))
    }
    own = pl.concat_str("adduct", "own_charge").replace_strict(names, default=col("adduct"))
    return rows.with_columns(adduct=own) if names else rows


def _best_adducts(rows: pl.DataFrame, log: Log) -> pl.DataFrame:
    """Keep each candidate once per spectrum, with the adduct that scores best."""
    is_unmatched = col("candidate_id").is_null()
    unmatched = rows.filter(is_unmatched.all().over(SPECTRUM))
    log.note(unmatched, NO_CANDIDATES)
    rows = rows.filter(~is_unmatched).sort(*SPECTRUM, "candidate_id", -col("score"), "adduct")
    return rows.unique([*SPECTRUM, "candidate_id"], keep="first", maintain_order=True)
