"""Whether context can be trusted on FILES of real search results.

None of these checks takes the count of decoys at its word.
"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import click
import numpy as np
import polars as pl
from harness import print_table

import batchbrew as bb
from batchbrew.formats.psms.canonical import feature_column, feature_values
from batchbrew.formats.psms.proteins import DECOY_TAG
from batchbrew.formats.tables.cells import LIST_SEPARATOR
from batchbrew.rescoring import scoring
from batchbrew.rescoring.features.context import CONTEXTS, Elution, Mass, protein
from batchbrew.rescoring.features.context.fitting import surprise, with_composition
from batchbrew.rescoring.features.context.runs import with_context as with_features
from batchbrew.rescoring.levels.competition import compete, with_distinct_ids, with_spectra
from batchbrew.rescoring.levels.confidence import qvalues_of
from batchbrew.rescoring.training import with_context
from batchbrew.stats.hashing import hash_letters, hash_text, uniform
from batchbrew.stats.quantiles import auc, auc_error

MASS_FEATURES = {"dM", "absdM", "ppm", "log_abs_ppm", "isotope_error"}
HELD_OUT = {Elution: "context_elution_surprise", Mass: "context_mass_surprise"}
FAR_OFF = (3, 6)
"""In standard deviations. Weak right matches stray past the first more often than sure ones."""
SURE_FDR = 0.002
N_BEST_DECOYS = 300
FEWEST_COMPARED = 100
ENTRAPMENT = "^ENTRAP_"
MATCH = ["spectrum_id", "psm_id", "peptidoform", "is_decoy"]
col = pl.col


@dataclass
class Search:
    """A file as a default job sees it."""

    path: Path
    features: list[str]
    matches: pl.DataFrame
    """Losers too, with their score and their context, whether or not the job went on to use it."""
    contexts: dict[type, object]
    """Of any one run."""
    decoy_tag: str

    @classmethod
    def read(cls, path: Path) -> "Search":
        parts, fits, score, fit_runs = [], [], scoring._scored, with_context.fit_runs

        def keep_matches(rows, model, settings):
            parts.append(rows.collect().with_columns(score(rows, model, settings)["score"]))
            return score(rows, model, settings)

        def keep_fits(*arguments):
            fits.append(fit_runs(*arguments))
            return fits[-1]

        with (
            patch.object(scoring, "_scored", keep_matches),
            patch.object(with_context, "fit_runs", keep_fits),
        ):
            summary = bb.rescore(path, n_jobs=1).summary
        contexts = {type(c): c for own in fits[-1].fitted.values() for c in own}
        rows = pl.concat(parts).drop(pl.selectors.contains("context_"))
        rows = with_features(rows.lazy(), fits[-1].fitted)
        rows = rows.rename({feature_column(n): n for kind in CONTEXTS for n in kind.features})
        matches = with_composition(with_spectra(rows, 0))
        features = [name for name in summary["features"] if not name.startswith("context_")]
        return cls(path, features, matches, contexts, summary["decoy_pattern"] or DECOY_TAG)


def rescored_without(search: Search, kind: type, context: bool, seed: int) -> dict:
    """PSMs, and peptides at their best match, from models that never saw this evidence."""
    features = [name for name in search.features if kind is Elution or name not in MASS_FEATURES]
    with patch.object(with_context, "CONTEXTS", [k for k in CONTEXTS if k is not kind]):
        result = bb.rescore(search.path, feature_cols=features, context=context, seed=seed)
    assert not set(kind.features) & set(result.summary["features"])
    far = (
        with_distinct_ids(search.matches)
        .select(*MATCH, surprise=HELD_OUT[kind])
        .unique(MATCH, keep="none")
    )
    psms = result.psms.collect().join(far, MATCH).sort("score", "psm_id", descending=True)
    best = psms.unique(["peptide", "is_decoy"], keep="first", maintain_order=True)
    return {"PSMs": psms, "peptides": best.with_columns(qvalue="peptide_qvalue")}


def error_by(rows: pl.DataFrame, plain: pl.DataFrame, far: float) -> np.ndarray:
    """Where the accepted targets' far-off share lies between the sure ones' and the best decoys'.

    The first value is the estimate. The others resample the peptides, alike in every call.
    """

    def far_share(own: pl.DataFrame) -> np.ndarray:
        keys = hash_text(own["peptide"])
        draws = [-np.log1p(-uniform(keys, n, "resample")) for n in range(100)]
        weights = np.array([np.ones(own.height), *draws])
        return weights @ (own["surprise"].to_numpy() > surprise(far)) / weights.sum(axis=1)

    accepted = far_share(rows.filter(~col("is_decoy"), col("qvalue") <= 0.01))
    is_sure = col("qvalue") <= pl.max_horizontal(col("qvalue").min(), SURE_FDR)
    right = far_share(plain.filter(~col("is_decoy"), is_sure))
    wrong = far_share(rows.filter("is_decoy").sort("qvalue", maintain_order=True)[:N_BEST_DECOYS])
    return 100 * (accepted - right) / (wrong - right)


def held_out(search: Search, seeds: int) -> Iterator[dict]:
    for kind in search.contexts:
        pairs = [
            [rescored_without(search, kind, context, seed) for context in (False, True)]
            for seed in range(seeds)
        ]
        for far in FAR_OFF:
            row = {"file": search.path.stem, "held out": kind.name, "far off": far}
            for level in ("PSMs", "peptides"):
                errors = [
                    [error_by(own[level], two[0][level], far) for own in two] for two in pairs
                ]
                before, after = np.mean(errors, axis=0)
                for name, e in {"without": before, "with": after, "rise": after - before}.items():
                    row[f"{level} {name}"] = f"{e[0]:.2f} ± {e[1:].std():.2f}"
            yield row


def wrong_matches(search: Search) -> Iterator[dict]:
    """Runners-up of confident spectra are wrong, and so are nearly all of the poorest winners."""
    matches = search.matches.with_columns(
        letters=hash_letters(search.matches["peptide"].str.replace_all("I", "L"))
    )
    winners = qvalues_of(compete(matches))
    confident = winners.filter(~col("is_decoy"), col("qvalue") <= 0.01)
    groups = {
        "runners-up": matches.join(confident, "spectrum_key", "semi"),
        "poor winners": winners.filter(col("score") < col("score").filter("is_decoy").median()),
    }
    for name, rows in groups.items():
        # Other forms of a confident peptide are half right. Its decoy leaves with them.
        rows = rows.join(confident, "letters", "anti").sort("tie")
        if found := contrasts(search, winners, rows.unique("peptide_key", keep="first")):
            yield {"file": search.path.stem, "among": name} | found


def contrasts(search: Search, winners: pl.DataFrame, losers: pl.DataFrame) -> dict[str, str]:
    n_decoys = losers["is_decoy"].sum()
    if min(n_decoys, losers.height - n_decoys) < FEWEST_COMPARED:
        return {}
    losers = losers.join(protein_evidence(search, winners, losers), protein.KEY)
    names = [name for kind in search.contexts for name in kind.features] + [*protein.FEATURES]
    if losers["run_key"].n_unique() == 1 and (elution := search.contexts.get(Elution)):
        weights = elution.model.weights.copy()
        weights[-2 - 2 * 26 : -2] = 0
        endless = replace(elution, model=replace(elution.model, weights=weights))
        losers = losers.with_columns(
            terminal_terms=elution.model.predict(losers) - endless.model.predict(losers),
            gain_from_termini=endless.columns(losers)[1] - elution.columns(losers)[1],
        )
        names += ["terminal_terms", "gain_from_termini"]
    row = {"targets, decoys": f"{losers.height - n_decoys}, {n_decoys}"}
    for name in names:
        targets, decoys = (losers.filter(is_decoy=flag)[name].drop_nans() for flag in (False, True))
        area = auc(targets.to_numpy(), decoys.to_numpy())
        z = (area - 0.5) / auc_error(len(targets), len(decoys))
        row[name.removeprefix("context_")] = f"{area:.3f} ({z:+.1f})"
    return row


def protein_evidence(search: Search, winners: pl.DataFrame, losers: pl.DataFrame) -> pl.DataFrame:
    """What the losers' peptides would get, had they won a spectrum with a poor score."""
    best = winners.drop("qvalue").sort("score").unique(protein.KEY, keep="last")
    peptides = qvalues_of(best, within="run_key")
    added = losers.join(peptides, protein.KEY, "anti").with_columns(qvalue=1.0)
    tags = [search.decoy_tag, protein._ENTRAPMENT_TAG, search.decoy_tag]
    pooled = protein._in_pools(pl.concat([peptides, added], how="diagonal_relaxed").lazy(), tags)
    evidence = protein._from_best_pool(protein._from_others(pooled.lazy()).lazy())
    return evidence.select(*protein.KEY, **{n: feature_column(n) for n in protein.FEATURES})


def entrapment(search: Search, seeds: int) -> Iterator[dict]:
    if not search.matches["proteins"].str.contains(ENTRAPMENT).any():
        return
    # Context that does not help is left out, and would then go unchecked.
    for use in ("off", "default", "forced"):
        options = {"context": use != "off", "entrapment": ENTRAPMENT}
        with ExitStack() as patches:
            if use == "forced":
                patches.enter_context(patch.object(with_context, "_WORTHWHILE_GAIN", 0))
                patches.enter_context(patch.object(protein, "_require_pairs"))
            found = [bb.rescore(search.path, seed=s, **options).summary for s in range(seeds)]
        used = {kind for s in found for kind, own in s["context"].items() if own["used"]}
        row = {"file": search.path.stem, "context": use, "used": ", ".join(sorted(used))}
        for level in found[0]["entrapment"]:
            cuts = pl.DataFrame([cut for s in found for cut in s["entrapment"][level]])
            bounds = cuts.filter(fdr=0.01).select("lower_bound", "upper_estimate").mean()
            row[level] = "{:.2%}, {:.2%}".format(*bounds.row(0))
        yield row


def relabelled(search: Search, seeds: int) -> Iterator[dict]:
    """The decoys alone, half of their peptides called targets."""
    decoys, passed = search.matches.filter("is_decoy"), 0
    features = {name: feature_values(decoys, name) for name in search.features}
    lists = decoys["proteins"].str.split(LIST_SEPARATOR)
    twins = lists.list.eval(pl.element().str.replace(search.decoy_tag, ""))
    for seed in range(seeds):
        stays = pl.Series(uniform(decoys["peptide_key"].to_numpy(), seed, "relabel") < 0.5)
        table = decoys.select(
            "spectrum_id",
            "peptidoform",
            is_decoy=stays,
            proteins=lists.zip_with(stays, twins),
            **features,
        )
        passed += sum(bb.rescore(table, seed=seed).summary["discoveries"].values())
    yield {"file": search.path.stem, "decoys": decoys.height, "passed": passed}


CHECKS = {
    "held-out": ("Estimated error at 1%, in percent", held_out),
    "wrong-matches": ("AUC of targets against decoys (z)", lambda own, _: wrong_matches(own)),
    "entrapment": ("Lower bound, upper estimate", entrapment),
    "relabelled": ("Passed at 1%, over all levels and seeds", relabelled),
}


@click.command(help=__doc__)
@click.argument("files", type=Path, nargs=-1, required=True)
@click.option("--check", "names", multiple=True, type=click.Choice(CHECKS), help="By default, all.")
@click.option("--seeds", default=3)
def main(files: list[Path], names: list[str], seeds: int) -> None:
    logging.getLogger("batchbrew").setLevel(logging.ERROR)
    searches = list(map(Search.read, files))
    for title, check in map(CHECKS.__getitem__, names or CHECKS):
        if rows := [row for search in searches for row in check(search, seeds)]:
            print(title)
            print_table(rows)


if __name__ == "__main__":
    main()
