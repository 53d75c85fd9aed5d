import gzip
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from helpers import assert_at_most, assert_same_tables, cli

import batchbrew as bb
from batchbrew.formats.psms.fasta import find_fasta, look_up, read_fasta
from batchbrew.simulate import Cohort

HEADERS = [
    "sp|P11111|AAA_HUMAN Alpha protein OS=Homo sapiens OX=9606 GN=AAA PE=1 SV=2",
    "sp|P11111-2|AAA_HUMAN Isoform 2 of Alpha protein OS=Homo sapiens OX=9606 GN=AAA",
    "contam_sp|P22222|AAA_BOVIN Alpha protein OS=Bos taurus OX=9913 GN=AAA PE=1 SV=1",
    "tr|Q33333|Q33333_HUMAN Nameless [Cu-Zn] OS=Homo sapiens OX=9606 PE=4 SV=1",
    "ENSP01.5 pep chromosome:X:1:2:3:1 gene:ENSG01.8 gene_symbol:BBB description:beta [Source:X]",
    "ENSP02.1 pep chromosome:X:1:2:3:1 gene:ENSG02.3 transcript:ENST02.1",
    "ENSP03.1|ENST03.1|ENSG03.1|-|-|CCC-201|CCC|12",
    "NP_01.1 delta kinase precursor [Rattus norvegicus]",
    "XP_02.2 delta kinase isoform X1 [Rattus norvegicus]",
    "XP_03.1 hypothetical protein [Rattus norvegicus]",
    "NP_04.1 Eee [organism=Rattus norvegicus] [GeneID=7] [gene=Eee]",
    "gi|5|ref|NP_05.1| zeta [Rattus norvegicus]",
]


@pytest.mark.parametrize(
    ("name", "gene", "description", "has_sequence"),
    [
        ("sp|P11111|AAA_HUMAN", "AAA", "Alpha protein", True),
        ("P11111", "AAA", "Alpha protein", True),
        ("AAA_HUMAN", "AAA", "Alpha protein", True),
        ("P11111-2", "AAA", "Isoform 2 of Alpha protein", True),
        ("P11111-3", "AAA", "Alpha protein", False),
        ("CON__P22222", "AAA (Bos taurus)", "Alpha protein", True),
        ("Q33333 with words", None, "Nameless [Cu-Zn]", True),
        ("ENSP01", "BBB", "beta", True),
        ("ENSP02.1", "ENSG02", None, True),
        ("ENSP03.1", "CCC", None, True),
        ("NP_01.1", "delta kinase", "delta kinase precursor", True),
        ("XP_02.1", "delta kinase", "delta kinase isoform X1", False),
        ("XP_03.1", None, "hypothetical protein", True),
        ("NP_04", "Eee", "Eee", True),
        ("NP_05.1", None, "zeta", True),
        ("P99999", None, None, False),
    ],
)
def test_headers_and_accessions(tmp_path, name, gene, description, has_sequence):
    text = "\ufeff" + "".join(f">{header}\r\nMKPE\r\nptide*\r\n\r\n" for header in HEADERS)
    (path := tmp_path / "db.fasta.gz").write_bytes(gzip.compress(text.encode()))
    found = look_up(pl.Series([name]), read_fasta(find_fasta(path)))
    sequence = "MKPEPTIDE" if has_sequence else None
    assert found["gene", "description", "sequence"].row(0) == (gene, description, sequence)


@dataclass
class Search:
    """Genes of three isoforms. Neighbours share peptides, and a third of the genes are present."""

    seed: int = 0
    n_genes: int = 1500

    def __post_init__(self):
        random, count = np.random.default_rng(self.seed), 8 * self.n_genes
        self.peptides = ["".join(p) for p in random.choice(list("ACDEFGHILMNPQ"), (count, 9))]
        self.holders, self.sequences = [], {}
        for number, peptide in enumerate(self.peptides):
            genes = [number // 8] + [number // 8 ^ 1] * (random.random() < 0.15)
            masks = random.integers(1, 8, len(genes))
            own = [
                f"P{g}-{n}" for g, m in zip(genes, masks, strict=True) for n in (1, 2, 4) if m & n
            ]
            self.holders.append(own)
            for name in own:
                self.sequences[name] = self.sequences.get(name, "M") + peptide + "K"
        is_present = random.random(self.n_genes) < 1 / 3
        self.present = {f"G{gene}" for gene in np.flatnonzero(is_present)}
        right = random.choice(np.flatnonzero(np.repeat(is_present, 8)), 2 * self.n_genes)
        wrong = random.integers(count, size=4 * self.n_genes)
        rows = [(n, False, random.normal(3.5)) for n in right]
        rows += [(n, bool(random.integers(2)), random.normal()) for n in wrong]
        self.matches = pl.DataFrame(
            {
                "spectrum_id": scan,
                "peptidoform": self.peptides[n][:: -1 if is_decoy else 1],
                "proteins": ["rev_" * is_decoy + name for name in self.holders[n]],
                "is_decoy": is_decoy,
                "score": score,
            }
            for scan, (n, is_decoy, score) in enumerate(rows)
        )

    def fasta(self, path, with_decoys=False):
        """With L for every I."""
        entries = [
            f">{tag}sp|{name}|X_HUMAN About {name} OS=Homo sapiens GN={tag}G{name[1:-2]}\n"
            + sequence.replace("I", "L")[:: -1 if tag else 1]
            for tag in ["rev_"] * with_decoys + [""]
            for name, sequence in self.sequences.items()
        ]
        path.write_text("\n".join(entries))
        return path


@pytest.fixture(scope="module")
def search():
    return Search()


@pytest.fixture(scope="module")
def fasta(search, tmp_path_factory):
    return search.fasta(tmp_path_factory.mktemp("fasta") / "db.fasta")


@pytest.fixture(scope="module")
def psm_file(search, fasta):
    search.matches.write_parquet(path := fasta.with_name("run.parquet"))
    return path


@pytest.fixture(scope="module")
def result(psm_file, fasta):
    return bb.evaluate(psm_file, fasta=fasta)


def accepted(table):
    return table.lazy().filter(~pl.col("is_decoy"), pl.col("qvalue") <= 0.01).collect()


def gene_error(search, folder):
    genes = accepted(bb.evaluate(search.matches, fasta=search.fasta(folder / "db.fa")).genes)
    assert genes.height > search.n_genes / 5
    return np.mean([search.present.isdisjoint(group.split(";")) for group in genes["gene"]])


def test_the_true_error_of_genes_is_within_the_level(tmp_path):
    assert_at_most([gene_error(Search(seed), tmp_path) for seed in range(8)], 0.01)


def test_genes_are_the_groups_of_matches_that_name_genes(search, result):
    as_genes = pl.element().str.replace(r"P(\d+)-\d", "G$1")
    renamed = search.matches.with_columns(pl.col("proteins").list.eval(as_genes).list.unique())
    expected = bb.evaluate(renamed).proteins.rename({"proteins": "gene"})
    found = result.genes.with_columns(pl.col("gene").str.replace_all("decoy:", "rev_")).collect()
    assert found.sort("gene").equals(expected.sort("gene"))
    assert result.summary["discoveries"]["genes"] == accepted(found).height


def test_coverage_and_description_are_those_of_the_member_with_most_peptides(search, result):
    peptides = set(accepted(result.peptides)["peptide"])
    for group in accepted(result.proteins).iter_rows(named=True):
        members = group["protein"].split(";")
        found = {
            name: sum(part in peptides for part in search.sequences[name][1:].split("K"))
            for name in members
        }
        best = max(members, key=found.get)
        assert group["description"] == f"About {best}"
        assert group["coverage"] == pytest.approx(9 * found[best] / len(search.sequences[best]))
        assert group["genes"] == ";".join(sorted({f"G{name[1:-2]}" for name in members}))


def test_overlaps_and_repeats_are_covered_once(search, tmp_path):
    extra = pl.DataFrame({"peptidoform": ["WWYYK", "YYKST", "WYY"]}).with_columns(
        spectrum_id=-1 - pl.int_range(3), proteins=pl.lit(["X"]), is_decoy=False, score=9.0
    )
    (tmp_path / "more.fa").write_text(">X\nAAWWYYKSTAAAAAAAAWYY\n")
    files = [search.fasta(tmp_path / "db.fa"), tmp_path / "more.fa"]
    proteins = bb.evaluate(pl.concat([search.matches, extra], how="diagonal"), fasta=files).proteins
    assert proteins.filter(proteins="X")["coverage"].item() == 0.5


def test_decoy_entries_and_partitions_change_nothing(search, psm_file, result, tmp_path):
    again = bb.evaluate(psm_file, fasta=search.fasta(tmp_path / "db.fa", True), n_partitions=3)
    assert_same_tables(result, again, ("psms", "peptides", "proteins", "genes"))


def test_a_fasta_only_adds(psm_file, result):
    plain = bb.evaluate(psm_file)
    assert plain.genes is None
    proteins = result.proteins.drop("genes", "description", "coverage")
    assert proteins.sort("protein").collect().equals(plain.proteins.sort("protein").collect())


def test_missing_proteins_are_shown_and_entrapment_reaches_genes(psm_file, fasta, tmp_path):
    (tmp_path / "db.fa").write_text(fasta.read_text().replace("|P7", "|Q7"))
    run = cli("evaluate", psm_file, "--score", "score", "--fasta", tmp_path / "db.fa",
              "--entrapment", "^P[78]", "--out", tmp_path / "out")  # fmt: skip
    names = pl.read_parquet(psm_file).filter(is_decoy=False)["proteins"].explode().unique()
    assert f"lacks {names.str.starts_with('P7').sum()} of the {len(names):,}" in run.output
    assert " gene" in run.stdout
    genes = pl.read_parquet(tmp_path / "out" / "genes").filter(~pl.col("gene").str.contains(";"))
    assert genes["is_entrapment"].equals(genes["gene"].str.contains("^(P7|G8)"))


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "cannot be read"), ("", "is not FASTA"), (">other\nMK\n", "has only 0 of.*'other'")],
)
def test_a_wrong_file_is_refused(psm_file, tmp_path, text, message):
    if text is not None:
        (tmp_path / "db.fa").write_text(text)
    with pytest.raises(bb.InputError, match=message):
        bb.evaluate(psm_file, fasta=tmp_path / "db.fa")


def test_it_needs_proteins(search, fasta):
    with pytest.raises(bb.InputError, match="`fasta` needs protein groups"):
        bb.evaluate(search.matches.drop("proteins"), fasta=fasta)


def test_an_extended_cohort_keeps_its_database(tmp_path):
    pins = Cohort(2, 600, n_features=3, n_peptides=500, separation=6).write_pins(tmp_path / "runs")
    fasta, out = tmp_path / "db.fa", tmp_path / "out"
    fasta.write_text("".join(f">sp|P{n}|SIM_HUMAN x GN=G{n // 2}\nMK\n" for n in range(130)))
    bb.rescore(pins[0], fasta=fasta, out=out, context=False, report=False)
    extended = bb.rescore(pins[1], extend=out)
    assert_same_tables(extended, bb.rescore(pins, model=out, fasta=fasta), ("proteins", "genes"))
    fasta.unlink()
    with pytest.raises(bb.InputError, match="is gone"):
        bb.rescore(pins[1], extend=out)
