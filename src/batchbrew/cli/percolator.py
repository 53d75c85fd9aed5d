"""`batchbrew-percolator`: Percolator's flags and files, over `rescore`."""

from typing import Any

import click

import batchbrew
from batchbrew.cli.common import JobCommand, given, options
from batchbrew.errors import require

_HARMLESS = options(
    click.option(
        "-Y", "--post-processing-tdc", is_flag=True, expose_value=False, help="Always on."
    ),
    click.option(
        "--no-terminate", "--no-analytics", is_flag=True, expose_value=False, help="Always on."
    ),
    click.option(
        "-N",
        "--subset-max-train",
        type=int,
        expose_value=False,
        help="Ignored: the sample sizes itself.",
    ),
    click.option("-t", "--testFDR", type=float, expose_value=False, help="Ignored."),
    click.option("-v", "--verbose", type=int, expose_value=False, help="Ignored."),
)


@click.command(cls=JobCommand, context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("pins", nargs=-1, required=True, metavar="FILE.pin...")
@click.option("-m", "--results-psms", metavar="FILE")
@click.option("-M", "--decoy-results-psms", metavar="FILE")
@click.option("-r", "--results-peptides", metavar="FILE")
@click.option("-B", "--decoy-results-peptides", metavar="FILE")
@click.option("-U", "--only-psms", is_flag=True)
@click.option("-w", "--weights", metavar="FILE")
@click.option("-W", "--init-weights", metavar="FILE", help="Start from these weights.")
@click.option("--static", is_flag=True, help="Apply --init-weights without training.")
@click.option("-O", "--override", is_flag=True, help="Only with --static.")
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
    import polars as pl

    from batchbrew.formats import percolator as files
    from batchbrew.formats.paths import as_path, write_whole
    from batchbrew.formats.sources import find_sources

    require(
        not (flags["positive_cost"] or flags["negative_cost"]),
        "-p and -n are not implemented, except as 0.",
    )
    require(
        flags["static"] or not flags["override"],
        "--override is not implemented, except with --static.",
    )
    require(flags["init_weights"] or not flags["static"], "--static needs --init-weights.")
    settings = given({name: flags[name] for name in ("train_fdr", "max_iter", "seed", "n_jobs")})
    if flags["init_weights"]:
        features, weights = files.read_weights(find_sources(flags["init_weights"])[0])
        if flags["static"]:
            settings["model"] = batchbrew.Model.of_weights(
                features, weights, settings.get("seed", 42)
            )
        else:
            settings["initial_weights"] = dict(
                zip(features, weights.mean(axis=0).tolist(), strict=False)
            )
    result = batchbrew.rescore(pins, **settings)

    levels = {"psms": result.psms.collect()}
    if not flags["only_psms"]:
        best = result.peptidoforms.drop("n_psms").collect()
        named = (
            levels["psms"].drop("qvalue", "pep").join(best, on=["peptidoform", "score", "is_decoy"])
        )
        levels["peptides"] = named.filter(pl.col("psm_id").rank("ordinal").over("peptidoform") == 1)
    for level, matches in levels.items():
        rows = files.as_percolator_rows(matches, find_sources(pins))
        for is_decoy, path in (
            (False, flags[f"results_{level}"]),
            (True, flags[f"decoy_results_{level}"]),
        ):
            if path:
                write_whole(as_path(path), files.result_text(rows, is_decoy).encode())
    if not flags[f"results_{level}"]:
        click.echo(files.result_text(rows, is_decoy=False), nl=False)
    if flags["weights"] and result.model:
        folds = [fold.as_weights() for fold in result.model.folds]
        write_whole(
            as_path(flags["weights"]), files.weights_text(result.model.features, folds).encode()
        )
