"""Peptidoforms in ProForma, with their masses. Python reads only the distinct marked residues."""

from dataclasses import dataclass

import polars as pl

from batchbrew.errors import listing, require
from batchbrew.exporting.chemistry import C_TERM, N_TERM, Modification, site_masses
from batchbrew.exporting.notation import MARK, Notation
from batchbrew.formats.psms.peptides import BRACKETED

# Each terminus becomes a letter of its own, so that it is read like a residue.
_START, _END = "\x02", "\x03"
_TERMINI = {_START: N_TERM, _END: C_TERM}
_TOKEN = rf"[A-Z{_START}{_END}]{MARK}*"
_REWRITES = (
    (r"^_|_$|/[0-9]+$", ""),  # MaxQuant's underscores, and ProForma's charge
    (r"([A-Zc\]])[1-9]$", "${1}"),  # MSFragger's charge
    (r"^n(.+)c$|^n([A-Z].*c\[[^\]]*\])$", "${1}${2}"),  # n and c for unmodified termini
    (r"p([STY])", "${1}(ph)"),
    (rf"[c.-]((?:{BRACKETED})+)$", f"{_END}${{1}}"),  # a modified C-terminus
    (rf"^[n.]?({MARK}+)-?([A-Z])", "${1}${2}"),  # a modified N-terminus
)
_BLOCK_ROWS = 50_000
col = pl.col


@dataclass(frozen=True)
class Token:
    """A residue or terminus as it is written, and all that it carries."""

    site: str
    marks: str
    modifications: list[Modification]

    @property
    def row(self) -> tuple[str, float | None, list[str]]:
        """Its ProForma text, its mass if the residue has one, and its mzTab accessions."""
        tags = "".join(f"[{own.proforma}]" for own in self.modifications)
        text = {N_TERM: tags and f"{tags}-", C_TERM: tags and f"-{tags}"}
        mass = site_masses().get(self.site)
        return (
            text.get(self.site, self.site + tags),
            mass and mass + sum(own.mass for own in self.modifications),
            [own.accession for own in self.modifications],
        )


@dataclass(frozen=True)
class Peptidoforms:
    table: pl.DataFrame
    """`peptidoform`, `sequence`, `proforma`, `mass`, and `positions` as mzTab lists them."""
    tokens: dict[str, Token]

    @classmethod
    def read(cls, written: pl.Series, notation: Notation) -> "Peptidoforms":
        tokens: dict[str, Token] = {}
        blocks = written.to_frame("peptidoform").iter_slices(_BLOCK_ROWS)
        return cls(pl.concat([_translated(block, tokens, notation) for block in blocks]), tokens)


def tokenised(forms: pl.DataFrame) -> pl.DataFrame:
    """Adds `token`, a list that starts and ends with a terminus."""
    texts = forms["peptidoform"].clone()
    for pattern, replacement in _REWRITES:
        if len(rows := texts.str.contains(pattern).arg_true()):  # far cheaper than capturing
            texts = texts.scatter(rows, texts.gather(rows).str.replace_all(pattern, replacement))
    texts = _START + texts.zip_with(texts.str.contains(_END, literal=True), texts + _END)
    is_peptide = texts.str.contains(rf"^{_START}{MARK}*(?:[A-Z]{MARK}*)+{_END}{MARK}*$")
    require(
        is_peptide.all(),
        f"The peptides {listing(forms['peptidoform'].filter(~is_peptide), 3)} are in a notation "
        "that cannot be exported. Write them as PEPM[+15.9949]K in the input, and rescore it.",
    )
    return forms.with_columns(token=texts.str.extract_all(_TOKEN))


def _translated(forms: pl.DataFrame, tokens: dict[str, Token], notation: Notation) -> pl.DataFrame:
    """Rows of `Peptidoforms.table`. New tokens are added to `tokens`."""
    forms = tokenised(forms)
    for text in sorted(set(forms["token"].explode().unique()) - set(tokens)):
        site = _TERMINI.get(text[0], text[0])
        tokens[text] = Token(site, text[1:], notation.read(site, text[1:]))
    schema = pl.Schema({"text": pl.String(), "mass": pl.Float64(), "accession": pl.List(pl.String)})
    known = pl.DataFrame([token.row for token in tokens.values()], schema, orient="row")
    codes = forms["token"].cast(pl.List(pl.Enum(list(tokens)))).to_physical()

    def looked_up(values: pl.Series) -> pl.Series:
        flat = pl.element().replace_strict(range(len(values)), values, return_dtype=values.dtype)
        return codes.list.eval(flat)

    masses = looked_up(known["mass"].fill_null(float("nan"))).list.sum().round(6).fill_nan(None)
    letters = pl.Series([text[0].strip(_START + _END) for text in tokens])
    positions = (
        pl.LazyFrame({"code": codes})
        .with_row_index()
        .with_columns(position=pl.int_ranges(col("code").list.len()))
        .explode("code", "position")
        .join(
            known.lazy().with_row_index("code").explode("accession").drop_nulls("accession"),
            on=col("code").cast(pl.UInt32),
            maintain_order="left_right",
        )
        .group_by("index")
        .agg(positions=pl.format("{}-{}", "position", "accession"))
        .with_columns(col("positions").list.join(","))
        .collect(engine="in-memory")
    )
    table = forms.select(
        "peptidoform",
        sequence=looked_up(letters).list.join(""),
        proforma=looked_up(known["text"]).list.join(""),
        mass=masses,
    )
    return table.with_row_index().join(positions, "index", "left").drop("index")
