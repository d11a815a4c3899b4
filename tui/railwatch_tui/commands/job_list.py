"""railwatch job list, and why."""

import shutil

from railwatch.config import Config
from railwatch.jobs import locate
from railwatch.jobs import suspects as job_suspects
from railwatch.util import hostlist
from railwatch_tui.commands import output, status
from railwatch_tui.text.jobs import live

_LISTED = 20


def list_all(config: Config, as_json: bool) -> int:
    snapshot, nodes = status.look(config, None)
    running = job_suspects.running(nodes)
    if as_json:
        listed = [
            job.json() | {"nodes": [{"name": node.name, "health": node.health} for node in own]}
            for job, own in running.items()
        ]
        output.print_json({"simulated": snapshot.simulated, "jobs": listed})
    else:
        output.say(*map(str, live.listing(running, 1000)) if running else ["No job is known to be running."])
        output.say(*status.caveats(config, snapshot, nodes, snapshot.has_roster))
    return (
        output.exit_status([node for own in running.values() for node in own]) if running else 2 * (not nodes)
    )


def why(config: Config, job_id: str, as_json: bool) -> int:
    snapshot, _ = status.look(config, None)
    job, nodes = locate.running_job(snapshot, job_id)
    suspects, width = job_suspects.suspects(nodes), shutil.get_terminal_size((110, 24)).columns
    if as_json:
        about = {
            "nodes": hostlist.compress([node.name for node in nodes]),
            "watched_s": round(job_suspects.watched_s(nodes)),
        }
        output.print_json({"simulated": snapshot.simulated, "job": job.json(), **about, "devices": suspects})
    else:
        odd = [row for row in suspects if row["reasons"]]
        output.say(*map(str, live.heading(job, nodes, suspects, width)))
        output.say(*map(str, live.suspects(odd[:_LISTED], width) if odd else ()))
        output.say(*[f"and {len(odd) - _LISTED:,} more, which --json lists"] * (len(odd) > _LISTED))
        output.say(*[output.SIMULATED] * snapshot.simulated)
    return output.exit_status(nodes)
