import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.errors import RailwatchError
from railwatch.util import hostlist

EXPANSIONS = {
    "node[13,5]": "node13 node5",
    "n[08-11]": "n08 n09 n10 n11",
    "n[01-3]": "n01 n02 n03",
    "n[8-011]": "n8 n9 n10 n11",
    "n[1,01,001]": "n1 n01 n001",
    "n[1,1,2]": "n1 n1 n2",
    "r[1-2]n[01-02]": "r1n01 r1n02 r2n01 r2n02",
    "b1,a1 c": "b1 a1 c",
}


@pytest.mark.parametrize(("text", "names"), [*EXPANSIONS.items(), ("n[1-2]-ib", "n1-ib n2-ib"), (" ,\n", "")])
def test_expansion_keeps_order_duplicates_and_padding(text, names):
    assert hostlist.expand(text) == names.split()


@pytest.mark.parametrize(
    ("names", "text"),
    [
        ("node13 node5", "node[13,5]"),
        ("n9 n10 n09 n10 n9 n010", "n[9-10,09-10,9,010]"),
        ("b0_c0_0 b0_c0_1 b0_c1_0 b0_c1_1", "b0_c0_[0-1],b0_c1_[0-1]"),
        ("login n1", "login,n1"),
    ],
)
def test_compression_joins_only_neighbors(names, text):
    assert hostlist.compress(names.split()) == text


@given(st.lists(st.from_regex(r"[ab]-?[0-9]{0,3}", fullmatch=True)))
def test_compression_loses_nothing(names):
    assert hostlist.expand(hostlist.compress(names)) == names


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n[1-5/2]", "not a number or a range"),
        ("n[]", "not a number or a range"),
        ("n[5-1]", "runs backwards"),
        ("n[1-2", "unmatched"),
        ("n[[1]]", "unmatched"),
        ("n[1-999999999999]", "more than 1,000,000"),
        ("a[1-999]b[1-999]c[1-999]", "more than 1,000,000"),
        ("a/b", "not a valid node name"),
        ("#", "not a valid node name"),
    ],
)
def test_a_bad_hostlist_names_its_cause(text, cause):
    with pytest.raises(RailwatchError, match=cause):
        hostlist.nodes(text)
