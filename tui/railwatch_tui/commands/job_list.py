"""railwatch job list."""

from msgspec import Struct

from railwatch.config import Config
from railwatch.faults.model import Health
from railwatch.jobs import suspects as job_suspects
from railwatch.jobs.running import running_jobs
from railwatch.wire.incidents import JobDocument
from railwatch_tui.commands import output, status
from railwatch_tui.text.jobs import live


class JobNode(Struct):
    name: str
    health: Health


class JobWithNodes(JobDocument, kw_only=True, frozen=True):
    nodes: list[JobNode]


class JobList(Struct):
    """The answer of `job list`."""

    simulated: bool
    jobs: list[JobWithNodes]


def list_all(config: Config, as_json: bool) -> int:
    snapshot, nodes = status.look(config, None)
    running = job_suspects.running(nodes)
    if as_json:
        listed = [
            JobWithNodes(**job.json(), nodes=[JobNode(node.name, node.health) for node in own])
            for job, own in running.items()
        ]
        output.print_json(JobList(snapshot.simulated, listed))
    else:
        if running:
            now_unix_s = snapshot.monitor_unix_s or snapshot.unix_s
            output.say(*map(str, live.listing(running_jobs(snapshot), now_unix_s)))
        else:
            output.say("No job is known to be running.")
        output.say(*status.caveats(config, snapshot, nodes, snapshot.has_roster))
    if running:
        return output.exit_status([node for own in running.values() for node in own])
    return 0 if nodes else 2
