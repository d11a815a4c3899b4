import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.errors import RailwatchError
from railwatch.jobs.profiles import layout, strategy
from railwatch.jobs.profiles.model import ProfiledJob, ProfiledRank, RankGroup
from railwatch.jobs.profiles.strategy import Strategy
from railwatch.jobs.traces import saved
from railwatch.jobs.traces.profile import Profile
from tests.support import traces


@pytest.mark.parametrize(
    ("text", "kind", "groups"),
    [
        ("tp2 dp2 pp2", "tp", "0,1 2,3 4,5 6,7"),
        ("tp2 dp2 pp2", "dp", "0,2 1,3 4,6 5,7"),
        ("tp2 dp2 pp2", "pp", "0,4 1,5 2,6 3,7"),
        ("tp2 dp2 pp2", "mp", "0,1,4,5 2,3,6,7"),
        ("tp2 dp2 pp2 megatron-lm(tp-cp-pp-ep-dp)", "pp", "0,2 1,3 4,6 5,7"),
        ("tp2 dp2 pp2 megatron-dp-last", "dp", "0,4 1,5 2,6 3,7"),
        ("tp2 dp4 pp2 ep2", "exp", "0,2 1,3 4,6 5,7 8,10 9,11 12,14 13,15"),
        ("tp2 dp4 pp2 ep2", "dp_modulo_exp", "0,4 1,5 2,6 3,7 8,12 9,13 10,14 11,15"),
        ("tp2 cp2 dp2 ep2", "exp", "0,4 1,5 2,6 3,7"),
        ("tp2 cp2 dp2 ep2 mindspeed", "exp", "0,2 1,3 4,6 5,7"),
        ("tp2 pp2 dp4 ep4 vllm", "exp", "0,1,4,5 2,3,6,7 8,9,12,13 10,11,14,15"),
        ("tp2 dp2 ep2 vllm", "exp", "0,1 2,3"),
        ("TP=4, dp = 2, moeTp=2, ep=4 mindie", "moe_tp", "0,1 2,3 4,5 6,7"),
        ("tp4 dp2 moe-tp2 ep4 mindie", "exp", "0,2,4,6 1,3,5,7"),
    ],
)
def test_groups(text, kind, groups):
    assert " ".join(",".join(map(str, each)) for each in strategy.parse(text, None).groups()[kind]) == groups


def test_one_ranks_groups():
    own = Strategy(tp=2, cp=2, dp=2, pp=2)
    assert strategy.coordinates(own.grid, 13) == {"tp": 1, "cp": 0, "dp": 1, "pp": 1}
    groups = own.groups_of(13)
    assert [groups[kind] for kind in ("tp", "cp", "dp", "pp", "dp_cp")] == [
        [12, 13],
        [13, 15],
        [9, 13],
        [5, 13],
        [9, 11, 13, 15],
    ]
    assert "exp" not in groups


@given(
    st.sampled_from(list(strategy.ORDERS)), st.lists(st.sampled_from([1, 1, 2, 4]), min_size=6, max_size=6)
)
def test_each_kind_of_group_has_every_rank_once(order, sizes):
    own = Strategy(order, *sizes)
    for groups in {} if any(own.broken_rules()) else own.groups().values():
        assert sorted(rank for group in groups for rank in group) == list(range(own.world))


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("dp2 ep4", "ep must divide dp"),
        ("dp2 cp2 ep8 mindspeed", "dp × cp"),
        ("tp2 dp2 ep2 mindie", "moe_tp × ep"),
        ("tp2 dp2 ep3 vllm", "tp must divide ep"),
        ("cp2 vllm", "does not support cp"),
        ("ep0", "from 1 to 10,000"),
        ("tp9999 dp9999", "1,000,000 ranks"),
        ("tp=two", "neither a size"),
    ],
)
def test_a_broken_rule_is_named(text, rule):
    with pytest.raises(RailwatchError, match=rule):
        strategy.parse(text, None)


def test_recorded_groups_decide_the_order():
    groups = {"a": RankGroup("pp", (0, 1)), "b": RankGroup("dp", (0, 2))}
    found = layout.of(ProfiledJob({n: ProfiledRank(n) for n in range(4)}, groups, 4), None)
    assert (found.strategy.order, found.stages) == ("megatron-dp-last", {0: 0, 1: 1, 2: 0, 3: 1})


def test_a_strategy_is_remembered_if_it_fits(tmp_path):
    profile = Profile(folder := traces.job(tmp_path / "job"))
    with pytest.raises(RailwatchError, match=r"needs 8 ranks .*, but the job has 4"):
        profile.choose("tp=2 dp=4")
    profile.choose("pp=2")
    again = Profile(folder)
    assert again.layout[:2] == (Strategy(dp=2, pp=2), "set") and "does not match" in again.layout.notes[0]
    again.choose(None)
    assert Profile(folder).layout[:2] == (Strategy(dp=4), "recorded")


def test_format_1_opens_and_a_newer_one_is_left_alone(tmp_path):
    saved.save(tmp_path, saved.SavedStrategy())
    (path,) = (tmp_path / "state").rglob("*.json")
    path.write_text(
        '{"format":1,"folder":"x","strategy":{"order":"vllm","tp":2,"cp":1,"dp":1,"pp":1,"ep":1,"moe_tp":1}}'
    )
    assert saved.load(tmp_path, saved.SavedStrategy).strategy == Strategy("vllm", tp=2)
    path.write_text('{"format":2,"strategy":[]}')
    with pytest.raises(RailwatchError, match="a newer Railwatch"):
        saved.load(tmp_path, saved.SavedStrategy)
