"""mzTab 1.0.0, of mode Summary and type Identification."""

from collections import defaultdict
from collections.abc import Iterator
from typing import IO
from urllib.parse import quote

import polars as pl

from batchbrew import __version__
from batchbrew.exporting.chemistry import C_TERM, N_TERM, Modification
from batchbrew.exporting.content import Content, Format, scan_number
from batchbrew.formats.psms.matches import PROTON

_SOFTWARE = f"[MS, MS:1001456, analysis software, batchbrew {__version__}]"
_NONE_SEARCHED = {
    "fixed": "[MS, MS:1002453, No fixed modifications searched, ]",
    "variable": "[MS, MS:1002454, No variable modifications searched, ]",
}
_UNKNOWN = pl.lit(None, pl.String)
col = pl.col


def _write(content: Content, stream: IO[bytes]) -> None:
    groups = content.result.table("proteins")
    if groups is not None:
        groups = groups.filter(~col("is_decoy"), col("qvalue") <= content.fdr)
        groups = groups if groups.select(pl.len()).collect().item() else None
    lines = (f"MTD\t{key}\t{value}\n" for key, value in _metadata(content, groups is not None))
    stream.write("".join(lines).encode())
    for section in (*([] if groups is None else [_proteins(groups)]), _psms(content)):
        stream.write(b"\n")
        stream.flush()
        section.sink_csv(stream, separator="\t", quote_style="never", null_value="null")


def _metadata(content: Content, has_proteins: bool) -> Iterator[tuple[str, str]]:
    yield "mzTab-version", "1.0.0"
    yield "mzTab-mode", "Summary"
    yield "mzTab-type", "Identification"
    yield "description", f"Target identifications at a q-value of at most {content.fdr:g}"
    yield "software[1]", _SOFTWARE
    if has_proteins:
        yield "protein_search_engine_score[1]", "[MS, MS:1002373, protein group-level q-value, ]"
    yield "psm_search_engine_score[1]", "[MS, MS:1002354, PSM-level q-value, ]"
    for kind, found in _modifications(content).items():
        if not found:
            yield f"{kind}_mod[1]", _NONE_SEARCHED[kind]
        for number, (site, own) in enumerate(found, 1):
            key, name = f"{kind}_mod[{number}]", f'"{own.name}"' if "," in own.name else own.name
            yield key, f"[{own.accession.partition(':')[0]}, {own.accession}, {name or 'shift'}, ]"
            yield f"{key}-site", site
            yield f"{key}-position", f"Any {site}" if site in (N_TERM, C_TERM) else "Anywhere"
    for number, name in enumerate(content.file_names().values(), 1):
        location = name if "://" in name else f"file:///{quote(name.lstrip('/'))}"
        yield f"ms_run[{number}]-location", location


def _modifications(content: Content) -> dict[str, list[tuple[str, Modification]]]:
    """A modification counts as fixed if its site never occurs without it."""
    by_site = defaultdict(list)
    for token in content.forms.tokens.values():
        by_site[token.site].append(token.modifications)
    kinds: dict[str, list[tuple[str, Modification]]] = {"fixed": [], "variable": []}
    for site, states in sorted(by_site.items()):
        for own in dict.fromkeys(own for state in states for own in state):
            is_fixed = all(own in state for state in states)
            kinds["fixed" if is_fixed else "variable"].append((site, own))
    return kinds


def _proteins(groups: pl.LazyFrame) -> pl.LazyFrame:
    members, present = col("protein").str.split(";"), groups.collect_schema()
    description = col("description").cast(pl.String) if "description" in present else _UNKNOWN
    return groups.select(
        PRH=pl.lit("PRT"),
        accession=members.list.first(),
        description=description.str.replace_all(r"\s", " ").replace("", None),
        **dict.fromkeys(("taxid", "species", "database", "database_version"), _UNKNOWN),
        search_engine=pl.lit(_SOFTWARE),
        **{"best_search_engine_score[1]": "qvalue"},
        ambiguity_members=members.list.slice(1).list.join(",").replace("", None),
        modifications=_UNKNOWN,
    )


def _psms(content: Content) -> pl.LazyFrame:
    """A match has a row for each of its proteins, all with one PSM_ID."""
    runs = {run: f"ms_run[{number}]:" for number, run in enumerate(content.runs, 1)}
    n_proteins = col("proteins").list.len()
    return (
        content.psms.with_row_index("PSM_ID", 1)
        .with_columns(unique=pl.when(n_proteins > 0).then(n_proteins == 1).cast(pl.Int8))
        .explode("proteins", empty_as_null=True)
        .select(
            PSH=pl.lit("PSM"),
            sequence="sequence",
            PSM_ID="PSM_ID",
            accession="proteins",
            unique="unique",
            database=_UNKNOWN,
            database_version=_UNKNOWN,
            search_engine=pl.lit(_SOFTWARE),
            **{"search_engine_score[1]": "qvalue"},
            modifications="positions",
            retention_time=col("retention_time") * 60,
            charge="charge",
            exp_mass_to_charge="precursor_mz",
            calc_mass_to_charge=(col("mass") / col("charge") + PROTON).round(6),
            spectra_ref=col("run").replace_strict(runs)
            + scan_number().str.replace(r"^([0-9]+)$", "scan=${1}"),
            **dict.fromkeys(("pre", "post", "start", "end"), _UNKNOWN),
            opt_global_proforma="proforma",
            opt_global_pep="pep",
            opt_global_peptide_qvalue="peptide_qvalue",
        )
    )


MZTAB = Format(_write, ("charge",))
