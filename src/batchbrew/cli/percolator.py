"""`batchbrew-percolator`: batchbrew's rescoring, with Percolator's flags and files."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

import batchbrew
from batchbrew.cli.common import JobCommand, given, options
from batchbrew.cli.flags import as_flags
from batchbrew.cli.rescore import rescore
from batchbrew.errors import MissingLabelsError, require

if TYPE_CHECKING:
    from batchbrew.rescoring.request import Request

logger = logging.getLogger("batchbrew")
_NO_PROTEINS = "Not written, as in Percolator without a FASTA file."
_HARMLESS = options(
    click.option(
        "-Y", "--post-processing-tdc", is_flag=True, expose_value=False, help="Always on."
    ),
    click.option("--no-analytics", is_flag=True, expose_value=False, help="Always on."),
    click.option(
        "-N",
        "--subset-max-train",
        type=int,
        expose_value=False,
        help="Ignored: the size of the training sample is automatic.",
    ),
    click.option("-t", "--testFDR", type=float, expose_value=False, help="Ignored."),
    click.option("-v", "--verbose", type=int, expose_value=False, help="Ignored."),
)


class _Command(JobCommand):
    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        # Workflows look for a line that starts like this.
        formatter.write(
            f"Percolator version 3 command line, by batchbrew {batchbrew.__version__}\n\n"
        )
        super().format_help(ctx, formatter)

    def with_flags(self, message: str) -> str:
        """A remedy may lie in an option that only `batchbrew rescore` has."""
        message = message.replace("`context=False`", "--no-context")
        message = as_flags(as_flags(message, [self]), [rescore], "`batchbrew rescore {}`")
        return super().with_flags(message)


@click.command(cls=_Command, context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("pins", nargs=-1, required=True, metavar="FILE.pin...")
@click.option("-m", "--results-psms", metavar="FILE")
@click.option("-M", "--decoy-results-psms", metavar="FILE")
@click.option("-r", "--results-peptides", metavar="FILE")
@click.option("-B", "--decoy-results-peptides", metavar="FILE")
@click.option("-l", "--results-proteins", metavar="FILE", help=_NO_PROTEINS)
@click.option("-L", "--decoy-results-proteins", metavar="FILE", help=_NO_PROTEINS)
@click.option("-U", "--only-psms", is_flag=True, help="-r and -B then stand in for -m and -M.")
@click.option(
    "-o", "--no-terminate", is_flag=True, help="Accept a run without targets or without decoys."
)
@click.option("-w", "--weights", metavar="FILE")
@click.option("-W", "--init-weights", metavar="FILE", help="Start from these weights.")
@click.option("--static", is_flag=True, help="Apply --init-weights without training.")
@click.option("-O", "--override", is_flag=True, help="Only with --static.")
@click.option("--no-context", is_flag=True, help="Learn from the features of the PIN alone.")
@click.option("-F", "--trainFDR", "train_fdr", type=float)
@click.option("-i", "--maxiter", "max_iter", type=int)
@click.option("-S", "--seed", type=int)
@click.option(
    "-P", "--protein-decoy-pattern", expose_value=False, help="Ignored: no proteins are written."
)
@click.option("-p", "--Cpos", "positive_cost", type=float, help="Only 0, which tunes it.")
@click.option("-n", "--Cneg", "negative_cost", type=float, help="Only 0, which tunes it.")
@click.option("--num-threads", "n_jobs", type=click.IntRange(1))
@_HARMLESS
@click.version_option(batchbrew.__version__, prog_name="batchbrew-percolator")
def percolator(pins: tuple[str, ...], **flags: Any) -> None:
    """Rescore with batchbrew, taking Percolator's flags and writing its files.

    Targets and decoys always compete. A flag that is not listed here is refused.

    \b
    Example:
      batchbrew-percolator -Y -U -m targets.tsv -M decoys.tsv run.pin
    """
    from batchbrew.engine.job import start_job
    from batchbrew.formats.io.paths import as_path, require_writable, write_through
    from batchbrew.formats.io.sources import find_sources, matching
    from batchbrew.formats.results import percolator as files
    from batchbrew.rescoring.percolator import Results, run

    request, last_level = _request(flags), "psms" if flags["only_psms"] else "peptides"
    sources, _ = request.files_to_read(pins)
    paths = {name: as_path(path) for name, path in _outputs(flags).items()}
    weights = find_sources(flags["init_weights"]) if flags["init_weights"] else []
    named = [path for pin in pins for path in matching(pin)]  # some may have been skipped
    require_writable(paths.values(), [*named, *(source.path for source in (*sources, *weights))])
    try:
        with start_job({"n_jobs": flags["n_jobs"]}, sources, ()) as job:
            results = run(job, request, with_peptides=not flags["only_psms"])
    except MissingLabelsError as error:
        if not flags["no_terminate"]:
            raise
        logger.warning("%s With --no-terminate the files are written, and nothing passes.", error)
        results = Results(files.unscored(sources, request.columns), None)
    for level, matches in results.levels.items():
        for is_decoy, prefix in ((False, ""), (True, "decoy_")):
            if path := paths.get(f"{prefix}results_{level}"):
                write_through(path, files.result_file(matches, is_decoy))
    if f"results_{last_level}" not in paths:
        click.echo(files.result_file(results.levels[last_level], False), nl=False)
    if "weights" in paths:
        model = results.model
        folds = [fold.as_weights() for fold in model.plain.first_folds] if model else []
        features, whole = (model.plain.features, model.encode().decode()) if model else ((), "")
        text = files.weights_text(features, folds, whole)
        write_through(paths["weights"], text.encode())


def _outputs(flags: Mapping[str, Any]) -> dict[str, str]:
    """The files to write, by flag. One that is asked for and left out gets a note."""
    paths = given({name: flags[name] for name in flags if "results" in name or name == "weights"})
    for prefix in ("", "decoy_"):
        if path := paths.pop(f"{prefix}results_proteins", None):
            logger.warning("%s is not written: for proteins, use `batchbrew rescore`.", path)
        if flags["only_psms"] and (path := paths.pop(f"{prefix}results_peptides", None)):
            gets_psms = paths.setdefault(f"{prefix}results_psms", path) == path
            fate = "gets the PSMs" if gets_psms else "is not written"
            logger.warning("%s %s, since -U leaves out the peptides.", path, fate)
    return paths


def _request(flags: Mapping[str, Any]) -> "Request":
    from batchbrew.formats.io.sources import find_sources
    from batchbrew.formats.psms.layout import PsmColumns
    from batchbrew.formats.results.percolator import read_weights
    from batchbrew.rescoring.request import Request
    from batchbrew.rescoring.settings import Settings, Training

    has_costs = flags["positive_cost"] or flags["negative_cost"]
    require(not has_costs, "-p and -n take only 0, since the costs are tuned. Leave them out.")
    require(flags["static"] or not flags["override"], "--override works only with --static.")
    require(flags["init_weights"] or not flags["static"], "--static needs --init-weights.")
    request = Request(PsmColumns({}, keeps_flanks=True), Settings(**given({"seed": flags["seed"]})))
    training = given({name: flags[name] for name in ("train_fdr", "max_iter")})
    if flags["init_weights"]:
        source = find_sources(flags["init_weights"])[0]
        features, weights, whole = read_weights(source)
        if flags["static"]:
            if training:  # callers pass these whatever else they ask for
                logger.warning("--static does not train, so -F and -i have no effect.")
            model = batchbrew.Model.of_weights(features, weights, request.settings.seed)
            if whole:
                model = batchbrew.Model.decode(whole.encode(), source.path).with_weights_of(model)
            return request.applying(model)
        training["initial_weights"] = dict(zip(features, weights.mean(axis=0), strict=False))
    context = not (flags["no_context"] or flags["init_weights"])
    return request.training(Training(**training, context=context))
