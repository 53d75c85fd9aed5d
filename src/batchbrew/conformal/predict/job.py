"""The prediction job: cut each list, then give the top annotations their q-values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from batchbrew.conformal.annotations.hits import FORMULA, STRUCTURE
from batchbrew.conformal.annotations.qvalues import Placing
from batchbrew.conformal.lists.candidates import Candidates
from batchbrew.conformal.lists.form import Kept, Lists, repeat_notes
from batchbrew.conformal.predict import metrics, verdicts
from batchbrew.conformal.predict.cutting import Cutter, cut, place_column
from batchbrew.conformal.predict.molecules import MOLECULE, molecule_table
from batchbrew.conformal.predict.summary import notes, summarise
from batchbrew.conformal.rule import Rule
from batchbrew.conformal.thresholds.shift import SAMPLE_SPECTRA, Shift, find_shift
from batchbrew.engine.dataset import Dataset
from batchbrew.engine.engine import Engine
from batchbrew.engine.store import Partition, Piece, Store, TablePart
from batchbrew.errors import require
from batchbrew.formats.molecules.candidates import CandidateColumns, variable_column
from batchbrew.formats.molecules.details import DETAILS
from batchbrew.stats.hashing import uniform

_QVALUE_COLUMNS = {STRUCTURE: "qvalue", FORMULA: "formula_qvalue"}
_SPECTRUM_COLUMNS = (
    *("run", "spectrum_id", "n_candidates", "set_size", "group", "threshold", "flag"),
    *("top_candidate", "confidence", "qvalue", "formula", "formula_qvalue", "covered", *DETAILS),
)


@dataclass
class Applied:
    spectra: Dataset
    """With the working columns, which `shown` leaves out."""
    sets: list[TablePart]
    kept: list[Kept]
    """An array's sets, which stay in memory."""
    molecules: Dataset | None
    """An array has none."""
    placings: dict[str, Placing]
    summary: dict[str, Any]

    def written(self) -> dict[str, list[TablePart]]:
        tables = {
            "spectra": self.spectra.map(shown).each("Writing spectra", _write),
            "sets": self.sets,
            "molecules": self.molecules.each("Writing molecules", _write) if self.molecules else [],
        }
        return {name: table for name, table in tables.items() if table}


def apply_rule(
    engine: Engine, rule: Rule, candidates: Candidates, reweight: bool, named: Mapping[str, str]
) -> Applied:
    settings = rule.settings
    require(
        not reweight or settings.can_reweight,
        '`reweight` does not go with a calibration made with `method="neighbors"` or '
        "`coverage_probability`. Leave it out, or calibrate again without those.",
    )
    candidates.read(engine, _columns(rule, named))
    # Calibrations of revision 1 chose among repeated candidates by the stated direction.
    sign = rule.ranker.sign(settings.sign) if rule.nonconformity.revision >= 2 else settings.sign
    cutter, shift = Cutter(rule), None
    if reweight:
        variables = candidates.each("Comparing", _variables, sign, cutter=cutter)
        cutter = Cutter(rule, shift := _shift(rule, Dataset.of(engine, variables)))
    cuts = candidates.each("Cutting", cut, sign, cutter=cutter, hand_over=candidates.hand_over)
    candidates.release()
    spectra = Dataset.of(engine, [part.spectra for part in cuts])
    shift = shift or _shift(rule, spectra)

    placings = {
        level: Placing(rule.annotators[level], np.sum([c.counts[level] for c in cuts], axis=0))
        for level in cuts[0].counts
    }
    structures = placings.get(STRUCTURE)
    spectra = spectra.map(with_qvalues, qvalues={n: p.qvalues for n, p in placings.items()})
    accepted = {level: verdicts.accepted(p.qvalues, p.counts) for level, p in placings.items()}
    molecules = None
    if "candidate_key" in spectra.columns:
        molecules, qvalues = molecule_table(spectra, structures)
        accepted |= {MOLECULE: verdicts.accepted(*qvalues)} if qvalues else {}
    sums = pl.concat(spectra.each("Counting", _tally), how="diagonal")
    summary = summarise(
        rule, sums, accepted, structures.share if structures else None, shift, reweight
    )
    summary["notes"] = notes(rule, summary, "formula" in spectra.columns)
    summary["notes"] += repeat_notes(sum(part.n_repeats for part in cuts))
    summary["notes"] += rule.provenance.check(candidates.origin)
    sets, kept = [c.sets for c in cuts if c.sets], [c.kept for c in cuts if c.kept]
    return Applied(spectra, sets, kept, molecules, placings, summary)


def with_qvalues(rows: pl.LazyFrame, qvalues: Mapping[str, np.ndarray]) -> pl.DataFrame:
    spectra = rows.rename({variable_column("confidence"): "confidence"}).collect(engine="in-memory")
    for level, name in _QVALUE_COLUMNS.items():
        if level in qvalues:
            values = pl.Series(name, qvalues[level]).gather(spectra[place_column(level)])
            spectra = spectra.with_columns(values)
        elif level == STRUCTURE or "formula" in spectra:
            spectra = spectra.with_columns(pl.lit(None, pl.Float64).alias(name))
    return spectra


def _columns(rule: Rule, named: Mapping[str, str]) -> CandidateColumns:
    axes = [axis for axis in rule.groups.axes if axis.name in rule.settings.given_variables]
    variables = {axis.name: axis.categories is None for axis in axes}
    remedy = (
        "The calibration was made with it. Add it, or calibrate without it. Candidates from "
        "`retrieve` need the same model as the calibration's."
    )
    return CandidateColumns(
        rule.evidence, variables, rule.settings.roles, remedy, named, wants_details=True
    )


def _variables(lists: Lists, store: Store, cutter: Cutter) -> Piece:
    return store.put(cutter.rank(lists)[1])


def _shift(rule: Rule, spectra: Dataset) -> Shift:
    drawing = {"share": SAMPLE_SPECTRA / spectra.rows, "seed": rule.settings.seed}
    sample = spectra.select("key", pl.selectors.starts_with(variable_column(""))).map(
        _sample, **drawing
    )
    return find_shift(rule.spectra, sample.collect("Comparing").sort("key"))


def _sample(rows: pl.LazyFrame, share: float, seed: int) -> pl.DataFrame:
    spectra = rows.collect(engine="in-memory")
    return spectra.filter(uniform(spectra["key"].to_numpy(), seed, "shift") < share)


def shown(spectra: pl.LazyFrame, also: Sequence[str] = ()) -> pl.LazyFrame:
    """Only the columns of the table "spectra", and `also`."""
    names = spectra.collect_schema()
    if "covered" in names:
        spectra = spectra.with_columns(covered=pl.when("has_truth").then("covered"))
    return spectra.select(name for name in (*_SPECTRUM_COLUMNS, *also) if name in names)


def _tally(spectra: Partition, store: Store) -> pl.DataFrame:
    return metrics.tally(spectra.read())


def _write(table: Partition, store: Store) -> TablePart:
    return store.emit(table.read())
