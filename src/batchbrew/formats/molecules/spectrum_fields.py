"""What the fields of a spectrum mean, as each program writes them."""

from collections.abc import Sequence

import polars as pl

from batchbrew.formats.tables.batch import without_point_zero

_TERMS = r"(?:[+-]\d*[A-Za-z][A-Za-z\d]*)*"
_ION = r"[+-]\d?(?:H|Na|K|Li|NH4|Cl|Br|FA|OAc|Ac|HCOO|CH3COO)"
_ADDUCT_IN_NAME = (
    rf"(?:^|[\s_])(\[\d?M{_TERMS}\]\d?[+-]+|\[?\d?M{_TERMS}{_ION}{_TERMS}\]?\d?[+-]*$|M\+$)"
)
_PRECURSOR = r"^(?<before>[+-])?(?<mz>[\d.,]+(?:[eE][+-]?\d+)?)(?<after>[+-])?(?:[\s/;]|$)"
# Progenesis names a compound by its time in minutes, and its m/z or neutral mass.
_PROGENESIS = r"\d+[.,]\d+_\d+[.,]\d+(?:m/z|n)"
_MS_DIAL = r"(?:^|\|)PEAKID=(\d+)(?:\||$)"
_PROTONS_ONLY = r"^\[M[+-]\d?H\]\d?[+-]$"
_TIME = (
    r"(?i)^(?<first>\d+(?:\.\d*)?(?:e[+-]?\d+)?)(?:\s*-\s*(?<last>\d+(?:\.\d*)?))?\s*"
    r"\(?(?:(?<seconds>s|sec|seconds?)|(?<minutes>m|mins?|minutes?))?\.?\)?$"
)
col = pl.col


def adduct_in_names(columns: Sequence[str]) -> pl.Expr:
    adducts = (col(column).str.extract(_ADDUCT_IN_NAME) for column in columns)
    return pl.coalesce(*adducts, pl.lit(None, pl.String))


def feature() -> dict[str, pl.Expr]:
    """The feature's id, its time in minutes, and the name of its compound."""
    progenesis = pl.coalesce(
        col("comment").str.extract(rf"^({_PROGENESIS})$"),
        col("name", "title").str.extract(rf"(?:^|\()({_PROGENESIS})\)?$"),
    )
    stated = without_point_zero(col("feature_id"))
    # MS-DIAL's title is the name and then the comment.
    in_title = pl.when(col("title").str.contains(_MS_DIAL)).then(
        col("title").str.extract("^[^|]*", 0)
    )
    name = (
        pl.coalesce("name", in_title)
        .str.replace(rf"\s*\(?{_PROGENESIS}\)?$", "")
        .str.replace(rf"{_ADDUCT_IN_NAME}$", "")
        .str.strip_chars_end()
    )
    return {
        "feature_id": pl.coalesce(
            pl.when(stated != "-1").then(stated),
            col("comment", "title").str.extract(_MS_DIAL),
            progenesis,
        ),
        "retention_time": pl.coalesce(
            _minutes(col("seconds"), per_minute=60),
            _minutes(col("retention_time"), per_minute=1),
            _minutes(progenesis.str.extract("^[^_]*", 0), per_minute=1),
        ),
        "name": pl.when(~name.str.contains(r"(?i)^(unknown(\|.*)?)?$")).then(name),
    }


def has_placeholder_adduct() -> pl.Expr:
    """MS-DIAL gives protons gained or lost to each feature for which it found no adduct.

    Version 5 signs its records with PEAKID. The MGF of version 4 shows only by its set of fields.
    """
    is_version_5 = pl.any_horizontal(col("comment", "title").str.contains(_MS_DIAL))
    is_version_4 = pl.all_horizontal(
        col("scans", "minutes", "ion").is_not_null(), col("feature_id").is_null()
    )
    is_protons_only = col("adduct").str.contains(_PROTONS_ONLY)
    return ((is_version_5 | is_version_4) & is_protons_only).fill_null(False)


def without_adduct(is_doubted: pl.Expr) -> dict[str, pl.Expr]:
    """Keep only the polarity and the charge of these adducts, which must end as in `]2+`."""
    sign = col("adduct").str.tail(1)
    kept = {
        "adduct": pl.lit(None, pl.String),
        "ionmode": pl.when(sign == "-").then(pl.lit("negative")).otherwise(pl.lit("positive")),
        "charge": col("adduct").str.extract(r"(\d)[+-]$").fill_null("1") + sign,
    }
    return {name: pl.when(is_doubted).then(new).otherwise(name) for name, new in kept.items()}


def _minutes(text: pl.Expr, per_minute: int) -> pl.Expr:
    """A stated unit outranks the field's own. A range gives its middle."""
    time = text.str.replace_all(",", ".", literal=True).str.extract_groups(_TIME).struct
    units = (
        pl.when(time["seconds"].is_not_null())
        .then(60)
        .when(time["minutes"].is_not_null())
        .then(1)
        .otherwise(per_minute)
    )
    return pl.mean_horizontal(time[end].cast(pl.Float64) for end in ("first", "last")) / units


def smiles_or_from_inchi(spectra: pl.DataFrame) -> pl.Expr:
    layers = pl.when(col("smiles").is_null()).then(col("inchi").str.extract(r'1S?/[^"\s]+', 0))
    needed = spectra.select(layers).to_series().drop_nulls().unique()
    if needed.is_empty():
        return col("smiles")
    from rdkit import Chem, rdBase

    with rdBase.BlockLogs():
        molecules = (Chem.MolFromInchi(f"InChI={text}") for text in needed)
        smiles = pl.Series([m and Chem.MolToSmiles(m) for m in molecules], dtype=pl.String)
    return col("smiles").fill_null(layers.replace_strict(needed, smiles, default=None))


def precursor_ion() -> dict[str, pl.Expr]:
    """The precursor's m/z, adduct, ion mode and charge, from wherever programs write them."""

    def polarity(text: pl.Expr) -> pl.Expr:
        return (
            pl.when(text.str.contains(r"(?i)^n$|\bneg|^(esi|apci)? ?\(?-1?\)?$"))
            .then(pl.lit("negative"))
            .when(text.str.contains(r"(?i)^p$|\bpos|^(esi|apci)? ?\(?\+1?\)?$"))
            .then(pl.lit("positive"))
        )

    precursor = col("precursor_mz").str.replace("\u2212", "-").str.extract_groups(_PRECURSOR).struct
    mz = precursor["mz"].str.replace(r"^(\d+),(\d+)$", "$1.$2").str.replace(r"(\.\d+),.*", "$1")
    adduct = col("adduct").str.replace_all("[\u2212\u2013]", "-")
    # SIRIUS and mzmine write [M+?]2+, a charge or an ion mode where the adduct is unknown.
    is_unknown = adduct.str.contains(r"(?i)\?|^(unk|pos|neg)|^[\d+-]+$")
    stated = pl.coalesce(
        pl.when(is_unknown).then(adduct.str.extract(r"(?:\]|^)([+-]?\d?[+-]?)$").replace("", None)),
        col("precursor_mz").str.extract(r"^\S+\s+\S+\s+(\d[+-]|[+-]\d)$"),
        col("charge").str.replace("\u2212", "-"),
    )
    size = stated.str.extract(r"^[+-]?([1-9]\d?)(?:\.0)?[+-]?$")
    sign = pl.coalesce(
        pl.when(precursor["before"] == "-").then(pl.lit("-")),
        precursor["after"],
        stated.str.extract("([+-])"),
        precursor["before"],
    )
    return {
        "precursor_mz": mz.cast(pl.Float64, strict=False),
        "adduct": pl.coalesce(pl.when(~is_unknown).then(adduct), "named_adduct"),
        "ionmode": pl.coalesce(
            polarity(col("ionmode")), pl.when(is_unknown).then(polarity(adduct))
        ),
        "charge": pl.concat_str(size, sign, ignore_nulls=True).replace("", None),
    }
