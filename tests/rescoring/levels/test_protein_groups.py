import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import batchbrew as bb
from batchbrew.rescoring.levels.decoy_tags import infer_decoy_pattern
from batchbrew.rescoring.levels.protein_graph import Graph


def groups(lists, **options):
    """Peptides from best to worst. They are decoys if their first protein is."""
    table = pl.DataFrame({"proteins": [names.split() for names in lists]}).with_columns(
        spectrum_id=pl.int_range(pl.len()),
        peptidoform=options.pop("peptides", pl.int_range(pl.len())),
        score=-pl.int_range(pl.len()),
        is_decoy=pl.col("proteins").list.first().str.starts_with("rev_"),
    )
    return (
        bb.evaluate(table, protein_col="proteins", **options)
        .proteins.sort("score", descending=True)["proteins"]
        .to_list()
    )


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        (["A B", "A B", "rev_C"], ["A;B", "rev_C"]),
        (["A B", "A", "rev_C"], ["A;B", "rev_C"]),
        (["A B", "B", "A", "rev_C"], ["B", "A", "rev_C"]),
        (["A B", "B C", "A C", "rev_D"], ["rev_D"]),
        (["rev_A", "A", "B", "rev_B"], ["rev_A", "B"]),
        (["rev_B", "A B"], ["rev_B"]),
        (["rev_B", "A B", "A"], ["rev_B", "A;B"]),
        (["rev_X A", "rev_B", "C"], ["A", "rev_B", "C"]),
    ],
)
def test_worked_examples(lists, expected):
    assert groups(lists) == expected


def test_a_peptide_has_every_protein_that_any_of_its_matches_names():
    assert groups(["A", "B", "rev_C", "D", "rev_E"], peptides=pl.Series([1, 1, 2, 2, 3])) == [
        "A;B",
        "D",
        "rev_E",
    ]


def test_regrouping_rescues_isoforms_that_only_weak_peptides_tell_apart():
    strong, noise = [f"P{n}" for n in range(150)], [f"rev_N{n}" for n in range(50)]
    assert groups(["A B", *strong, *noise, "A", "B"])[0] == "A;B"


@given(
    st.lists(
        st.tuples(st.sets(st.sampled_from("ABCDE"), min_size=1, max_size=3), st.booleans()),
        max_size=12,
    )
)
def test_groups_obey_the_rules(peptides):
    lists = [
        {"rev_" * is_decoy + name for name in names}
        for names, is_decoy in [*peptides, ("Y", False), ("Z", True)]
    ]
    found = [
        set(name.split(";"))
        for name in groups([" ".join(sorted(names)) for names in lists], n_partitions=2)
    ]
    assert sum(map(len, found)) == len(set().union(*found))
    for group in found:
        assert any(names <= group for names in lists), "it has a peptide of its own"
        evidence = [
            {place for place, names in enumerate(lists) if protein in names} for protein in group
        ]
        assert set().union(*evidence) in evidence, "one protein explains all of its peptides"
    alone = [name.removeprefix("rev_") for group in found if len(group) == 1 for name in group]
    assert len(alone) == len(set(alone)), "a target and its decoy never both stay"


@pytest.mark.parametrize(
    "form",
    [
        "rev_sp|{}|X",
        "DECOY_sp|{}|X",
        "sp|{}_REVERSED|X",
        "REV__sp|{}|X",
        "fake-sp|{}|X",
        "sp|{}|X_r",
    ],
)
def test_the_decoy_tag_is_read_off_the_decoy_rows(form):
    targets = pl.Series([f"sp|P{n}|X" for n in range(20)])
    decoys = pl.Series([form.format(f"P{n}") for n in range(20)])
    assert decoys.str.replace_all(infer_decoy_pattern(decoys, targets), "").equals(targets)
    assert infer_decoy_pattern(targets, targets) is None


@given(st.lists(st.sets(st.integers(0, 8), min_size=1, max_size=6), min_size=1, max_size=90))
def test_each_protein_joins_a_largest_one_that_has_all_its_peptides(lists):
    table = pl.DataFrame({"proteins": ["\t".join(map(str, names)) for names in lists]})
    graph = Graph.of(
        table.with_columns(only_decoys=False).with_row_index("number").iter_slices(40), None
    )
    evidence = [{n for n, names in enumerate(lists) if int(name) in names} for name in graph.names]
    expected = [
        min((-len(other), place) for place, other in enumerate(evidence) if own <= other)[1]
        for own in evidence
    ]
    assert graph.merged(len(lists))[0].tolist() == expected
