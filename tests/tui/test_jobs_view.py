from railwatch.v1 import fleet_pb2
from tests.support import traces
from tests.support.nodes import TOPICS


async def test_from_a_running_job_to_its_profile_and_on_to_the_slow_ranks_node(
    open_tui, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    traces.job(tmp_path / "p", host="container")
    traces.job(tmp_path / "old", slow_ms=50)
    traces.dumps(tmp_path / "d", decode=[[[1, 2]], [[3, 9]]])
    async with open_tui() as tui:

        async def answer(key, text):
            await tui.press(key, *text, "enter")

        await tui.press("5")
        await tui.shows("No job is known to be running")
        job = fleet_pb2.Job(name="[b]llama", user="u1", nodes="node[3-4]")
        tui.viewer.fleet.receive(TOPICS.job("88"), job.SerializeToString(), False, 0)
        await tui.shows("X 88", "[b]llama", "1 unhealthy")
        await tui.press("enter")
        await tui.shows("X node3/gpu1", "Xid 79")
        await answer("o", "p")
        await tui.shows(
            "Rank 3 is a straggler (cause: compute)", "ran on node4/gpu1", "steps 0,1 summed", "160.0"
        )
        await tui.press("]")
        await tui.shows("step 0", "80.0", without=["160.0"])
        await tui.press("N")
        await tui.shows("p › node4")
        await tui.press("escape", "c")
        await tui.shows("quick node4")
        await tui.press("escape", "enter")
        await tui.shows("p › rank 3", "KERNEL")
        await tui.press("tab", "tab")
        await tui.shows("ncclDevKernel_AllReduce", "10,000.0")
        await tui.press("escape", "tab")
        await tui.shows("dp3  rank 3  computing 80.0 ms", "3██")
        await answer("b", "old")
        await tui.shows("baseline 50.0 ms")
        await answer("S", "tp=3")
        await tui.shows("but the job has 4")
        await answer("S", "tp=2")
        await tui.press("minus")
        await tui.shows("tp=2 dp=2 megatron (set by hand)", "ranks 2,3")
        await tui.press("tab")
        await tui.shows("has no forward and backward")
        await answer("e", "d v2")
        await tui.shows("decode stage, version v2", "1.60 on average")
        await tui.press("5")
        await answer("o", "~nowhere")
        await tui.shows("nowhere: cannot read")
