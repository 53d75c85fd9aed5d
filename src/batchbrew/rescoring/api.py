"""`rescore` and `evaluate`, for paths and for frames."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack, cast

import polars as pl

from batchbrew.engine.job import JobOptions, locked_output, start_job
from batchbrew.engine.tasks import frame_tasks, reading_tasks
from batchbrew.errors import listing, require
from batchbrew.formats.io.paths import PathLike, as_path, resolved
from batchbrew.formats.io.sources import find_sources
from batchbrew.formats.psms.carried import kept_name
from batchbrew.formats.psms.fasta import find_fasta
from batchbrew.formats.psms.layout import PsmColumns
from batchbrew.formats.results.output import OutputFolder
from batchbrew.formats.tables.frames import Files, Frame, Kind, is_frame
from batchbrew.formats.tables.reader import whole_frame
from batchbrew.rescoring.cohorts.membership import fingerprints
from batchbrew.rescoring.cohorts.stored import StoredCohort
from batchbrew.rescoring.job import OUTPUTS, Outcome, run
from batchbrew.rescoring.request import Request
from batchbrew.rescoring.result import RescoreResult, as_result, in_callers_terms
from batchbrew.rescoring.settings import MODELS, Settings, Training
from batchbrew.rescoring.training.model import Model
from batchbrew.rescoring.writing import PSM_COLUMNS

_RESULT_COLUMNS = ("score", "qvalue", "pep", "n_psms")


def rescore(
    features: Files | Kind,
    *,
    is_decoy_col: str = "is_decoy",
    spectrum_id_col: str = "spectrum_id",
    run_col: str | None = None,
    peptidoform_col: str = "peptidoform",
    peptide_col: str | None = None,
    protein_col: str | None = None,
    group_col: str | None = None,
    keep: str | Sequence[str] = (),
    feature_cols: Sequence[str] | None = None,
    decoy_pattern: str | None = None,
    pair_pattern: str | None = None,
    model: Any = "svm",
    initial_weights: Mapping[str, float] | None = None,
    context: bool = True,
    keep_leaks: bool = False,
    per_run: bool = False,
    extend: PathLike | None = None,
    fdr: float | None = None,
    n_folds: int | None = None,
    train_fdr: float | None = None,
    max_iter: int | None = None,
    seed: int | None = None,
    multi_rank_rescoring: bool = False,
    peptide_fdr: str = "best",
    pairs: PathLike | None = None,
    fasta: PathLike | Sequence[PathLike] | None = None,
    entrapment: str | None = None,
    entrapment_ratio: float = 1.0,
    **options: Unpack[JobOptions],
) -> RescoreResult[Kind]:
    """Learn a score from targets and decoys, and give q-values and PEPs at every level.

    Parameters
    ----------
    features
        Files, globs or folders; or a pandas or Polars frame with one row per match.
    is_decoy_col, spectrum_id_col, run_col, peptidoform_col, peptide_col, protein_col
        The columns' names, where they are not usual ones. If `protein_col` names a frame's column
        of strings, each string counts as one protein. Otherwise protein groups are inferred.
    group_col
        Adds `group_qvalue`, the q-value among rows with the same value in this column. "charge"
        and "modifications" need no such column.
    keep
        Further columns of the input, to carry to `psms` as they are.
    feature_cols
        By default every other numeric column, except the outputs of an earlier rescoring.
    decoy_pattern
        A regex for the decoy tag in accessions. By default it is inferred from the decoy rows.
    pair_pattern
        A regex removed from run names, so that separate target and decoy searches compete.
    model
        "svm", "lda", "boost" or a scikit-learn classifier. A `Model`, or the path of a saved one,
        is applied without training.
    initial_weights
        By feature: a direction to start from, if it beats the best single feature.
    context
        Also learn from where peptides elute, from the run's mass errors, and from other peptides
        of the same protein, wherever the input allows it and it helps.
    keep_leaks
        Keep features that tell wrong targets from decoys. The q-values may then be too low.
    peptide_fdr, pairs
        "best" takes each peptide's best match; "paired" also lets it compete with its own decoy,
        by composition or by the file `pairs`; "reset" trains by RESET.
    fasta
        The searched database. Adds `genes`, and genes, descriptions and coverage to `proteins`.
    entrapment, entrapment_ratio
        A regex for known-absent proteins, and their number per real one.
    per_run
        Train a model for each run, for cohorts that mix instruments.
    extend
        A finished result to add these runs to. Its model and its settings apply.
    fdr
        What counts as accepted in the summary, the report and the tables by run: 0.01, or the
        level of the extended cohort. No q-value depends on it.
    n_folds, train_fdr, max_iter, seed
        Cross-validation folds, the FDR that picks positives, the most rounds, the hash seed:
        by default 3, 0.01, 10 and 42. A saved model and `extend` take no options for training,
        and no seed but their own.
    multi_rank_rescoring
        Keep every match of a spectrum. The q-values then lack the guarantee of competition.
    options
        `out`, `format`, `ray`, `n_jobs`, `memory_limit`, `work_dir`, `n_partitions`, `progress`,
        `report`.
    """
    named = _named(
        is_decoy_col, spectrum_id_col, run_col, peptidoform_col, peptide_col, protein_col, group_col
    )
    require(feature_cols is None or len(feature_cols), "`feature_cols` is empty.")
    require(not isinstance(feature_cols, str), "`feature_cols` must be a list of names.")
    wanted = None if feature_cols is None else tuple(feature_cols)
    request = Request(
        PsmColumns(named, wanted, pair_pattern, decoy_pattern, keep=_kept(keep)),
        Settings(
            seed=Settings.seed if seed is None else seed,
            multi_rank=multi_rank_rescoring,
            decoy_pattern=decoy_pattern,
            peptide_fdr=peptide_fdr,
            entrapment=entrapment,
            entrapment_ratio=entrapment_ratio,
            keep_leaks=keep_leaks,
            fdr=Settings.fdr if fdr is None else fdr,
        ),
        () if pairs is None else find_sources(pairs),
        fasta=find_fasta(fasta),
    )
    # A classifier of the caller's takes the place of the boosted trees.
    estimator, model = (model, "boost") if hasattr(model, "fit") else (None, model)
    for_training: dict[str, Any] = {
        "n_folds": n_folds,
        "train_fdr": train_fdr,
        "max_iter": max_iter,
        "per_run": per_run or None,
        "context": None if context else False,
        "initial_weights": dict(initial_weights or {}) or None,
    }
    for_training = {name: value for name, value in for_training.items() if value is not None}
    if extend is not None:
        require(not is_frame(features), "`extend` takes files, not a frame.")
        require(model == "svm", "`extend` uses the cohort's own model. Leave out `model`.")
        # The cohort may be the output, so it is read only once no other job can replace that.
        with locked_output(options) as output:
            cohort = StoredCohort.open(extend)
            _refuse_training(
                "`extend` uses the cohort's own model", for_training, seed, cohort.model
            )
            return _for_files(
                request.extending(cohort, fdr), cast(Files, features), options, output
            )
    if isinstance(model, str) and (model in MODELS or not as_path(model).exists()):
        request = request.training(Training(model, **for_training), estimator)
    else:
        saved = model if isinstance(model, Model) else Model.load(model)
        _refuse_training("A saved model is applied as it is", for_training, seed, saved)
        request = request.applying(saved)
    return carry_out(request, features, options)


def _refuse_training(reason: str, given: Iterable[str], seed: int | None, model: Model) -> None:
    names = [*given, *["seed"] * (seed not in (None, model.seed))]
    idle = ["`context=False`" if name == "context" else f"`{name}`" for name in names]
    require(
        not idle,
        f"{reason}, so {' and '.join(idle)} would have no effect. Leave that out, or train a new "
        "model.",
    )


def evaluate(
    features: Files | Kind,
    *,
    score_col: str = "score",
    lower_is_better: bool = False,
    fdr: float = Settings.fdr,
    is_decoy_col: str = "is_decoy",
    spectrum_id_col: str = "spectrum_id",
    run_col: str | None = None,
    peptidoform_col: str = "peptidoform",
    peptide_col: str | None = None,
    protein_col: str | None = None,
    group_col: str | None = None,
    keep: str | Sequence[str] = (),
    decoy_pattern: str | None = None,
    pair_pattern: str | None = None,
    seed: int = Settings.seed,
    multi_rank_rescoring: bool = False,
    peptide_fdr: str = "best",
    pairs: PathLike | None = None,
    fasta: PathLike | Sequence[PathLike] | None = None,
    entrapment: str | None = None,
    entrapment_ratio: float = 1.0,
    **options: Unpack[JobOptions],
) -> RescoreResult[Kind]:
    """The result of `rescore` for a given score, which is ranked and reported as it is."""
    named = _named(
        is_decoy_col, spectrum_id_col, run_col, peptidoform_col, peptide_col, protein_col, group_col
    )
    require(
        peptide_fdr != "reset",
        '`peptide_fdr="reset"` trains a model, so it needs rescore, not evaluate.',
    )
    request = Request(
        PsmColumns(
            {**named, "score": score_col}, (), pair_pattern, decoy_pattern, keep=_kept(keep)
        ),
        Settings(
            seed=seed,
            multi_rank=multi_rank_rescoring,
            decoy_pattern=decoy_pattern,
            peptide_fdr=peptide_fdr,
            entrapment=entrapment,
            entrapment_ratio=entrapment_ratio,
            lower_is_better=lower_is_better,
            fdr=fdr,
        ),
        () if pairs is None else find_sources(pairs),
        fasta=find_fasta(fasta),
    )
    return carry_out(request, features, options)


def _named(*columns: str | None) -> Mapping[str, str]:
    roles = ("is_decoy", "spectrum_id", "run", "peptidoform", "peptide", "proteins", "group")
    named = {role: str(name) for role, name in zip(roles, columns, strict=True) if name is not None}
    require(
        not set(named.values()) & set(_RESULT_COLUMNS),
        f"An identifier column cannot be named {listing(_RESULT_COLUMNS)}: the result has "
        "columns of those names. Rename it in the input.",
    )
    return named


def _kept(names: str | Sequence[str]) -> tuple[str, ...]:
    kept = (names,) if isinstance(names, str) else tuple(dict.fromkeys(map(str, names)))
    taken = [name for name in kept if kept_name(name) in PSM_COLUMNS]
    require(
        not taken,
        f"`keep` names {listing(taken)}, but the table psms has such a column already. Leave that "
        "out, or rename it in the input.",
    )
    return kept


def carry_out(request: Request, given: Files | Kind, options: JobOptions) -> RescoreResult[Kind]:
    if is_frame(given):
        return _for_frame(request, given, options)
    return _for_files(request, cast(Files, given), options)


def _for_files(
    request: Request, given: Files, options: JobOptions, output: OutputFolder | None = None
) -> RescoreResult[Any]:
    cohort, recipe = request.cohort, request.recipe if request.can_resume else None
    sources, notes = request.files_to_read(given)
    if cohort and not sources:
        require(
            [str(source.path) for source in request.fasta] == cohort.fasta_files,
            "There is no new run, so `fasta` would have no effect. To change the database, rescore "
            "all the cohort's files without `extend`.",
        )
        require(
            request.settings.fdr == cohort.summary["fdr"],
            "The cohort has all these runs already, so it stays as it is. For another `fdr`, "
            "rescore its files without `extend`.",
        )
        return _as_it_is(cohort, options, output)
    size = cohort.n_bytes if cohort else 0
    with start_job(options, sources, OUTPUTS, recipe, size, output) as job:
        job.notes += notes
        job.inputs += [*request.pairs, *request.fasta, *([cohort.written] if cohort else ())]
        if job.output and job.output.table_format == "parquet" and request.has_model:
            stored = cohort.members.fingerprints if cohort else {}
            job.provenance["fingerprints"] = stored | fingerprints(job.engine, sources)
        outcome = run(job, reading_tasks(job.engine, sources), request)
    return as_result(outcome, outcome.tables)


def _as_it_is(
    cohort: StoredCohort, options: JobOptions, output: OutputFolder | None
) -> RescoreResult[Any]:
    """The result of adding nothing to a cohort."""
    summary = cohort.summary | {"fingerprints": cohort.members.fingerprints}
    if output is None or (
        resolved(output.path) == resolved(cohort.folder) and output.table_format == "parquet"
    ):
        tables = cohort.tables()
    else:
        with start_job(options, [], OUTPUTS, None, cohort.n_bytes, output) as job:
            job.inputs.append(cohort.written)
            tables = cohort.copy(job, summary)
    return as_result(Outcome(tables, summary, cohort.model), tables)


def _for_frame(request: Request, given: Frame, options: JobOptions) -> RescoreResult[Any]:
    layout, span = whole_frame(given, request.columns)
    proteins = layout.roles.get("proteins")
    is_named = layout.keeps_rows and request.columns.names("proteins")
    if proteins and is_named and not span.frame.collect_schema()[proteins].is_nested():
        request = replace(request, settings=replace(request.settings, protein_keys=True))
    with start_job(options, [], OUTPUTS) as job:
        outcome = run(job, tasks := frame_tasks(job.engine, span), request)
        used = pl.concat(part.frame.lazy() for (part,) in tasks)
        tables = in_callers_terms(outcome.tables, given, used, layout)
        job.lends_work_files = False
    return as_result(outcome, tables, given)
