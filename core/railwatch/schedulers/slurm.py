"""Slurm as a `Scheduler`, through its own commands. None of them goes through a shell."""

import asyncio
import contextlib
import logging
import os
import shlex
import time
from collections.abc import Container, Sequence

from railwatch.config import SlurmConfig
from railwatch.errors import RailwatchError
from railwatch.fleet.annotations import ScheduledJob
from railwatch.runtime.commands import run_command
from railwatch.schedulers import slurm_text
from railwatch.schedulers.base import RESERVED_S, ListedJob, NodeState, Reservation
from railwatch.schedulers.slurm_text import NO_REASON, RESERVATION_PREFIX
from railwatch.util import hostlist
from railwatch.util.text import clean

log = logging.getLogger(__name__)

_TIMEOUT_S = 20.0
_RESERVED_UNTIL = f"EndTime=now+{RESERVED_S}seconds"
# Some versions keep the reason of a node that is back in service, and reuse it when they next drain
# the node themselves. That drain would then look like ours. An empty reason is ignored.
_WITHOUT_TAG = f"Reason={NO_REASON}"


class _TimedOut(RailwatchError):
    pass


class Slurm:
    """Runs sinfo, squeue and scontrol. `Scheduler` says what each method does."""

    name = "Slurm"
    drains_at_once = 1

    def __init__(self, config: SlurmConfig, with_reason_users: bool = True) -> None:
        self._with_reason_users = with_reason_users
        self._bin_dir = config.bin_dir
        # These variables would filter or reshape what is printed.
        self._environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("SINFO_", "SQUEUE_"))
        }
        self._environment["SLURM_TIME_FORMAT"] = "standard"
        if config.conf:
            self._environment["SLURM_CONF"] = str(config.conf)

    def resume_command(self, node: str) -> str:
        return f"scontrol update NodeName={node} State=RESUME"

    async def nodes(self) -> dict[str, NodeState]:
        """sinfo looks up each reason's user, and a directory service that hangs must not prevent a drain."""
        if self._with_reason_users:
            with contextlib.suppress(_TimedOut):
                return await self._nodes(slurm_text.NODES_FORMAT)
        return await self._nodes(slurm_text.NODES_FORMAT_WITHOUT_USER)

    async def jobs(self, listed: Container[str]) -> list[ListedJob]:
        """The controller keeps an ended job for MinJobAge, so this needs no accounting."""
        output = await self._run("squeue", "-h", "-a", "-t", "all", "-o", slurm_text.JOBS_FORMAT)
        return await asyncio.to_thread(slurm_text.jobs, output, listed)

    async def outputs(self, jobs: Sequence[ScheduledJob]) -> dict[str, list[str]]:
        wanted = ",".join(job.id for job in jobs)
        words = ("squeue", "-h", "-t", "all", "-j", wanted, "-O")
        outputs = [await self._run(*words, columns) for columns in slurm_text.OUTPUT_FORMATS]
        return slurm_text.output_paths(outputs, jobs)

    async def missing_prolog_flags(self) -> list[str]:
        return slurm_text.missing_prolog_flags(await self._run("scontrol", "show", "config"))

    async def drain(self, node: str, reason: str) -> None:
        await self._run("scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}")

    async def undrain(self, node: str) -> None:
        await self._run("scontrol", "update", f"NodeName={node}", "State=UNDRAIN", _WITHOUT_TAG)

    async def resume(self, node: str) -> None:
        await self._run("scontrol", "update", f"NodeName={node}", "State=RESUME", _WITHOUT_TAG)

    async def remove_tag(self, nodes: Sequence[str]) -> None:
        await self._run("scontrol", "update", f"NodeName={hostlist.compress(nodes)}", _WITHOUT_TAG)

    async def reservations(self) -> list[Reservation]:
        return slurm_text.reservations(await self._run("scontrol", "-o", "show", "reservation"))

    async def reserve(self, run_id: str, nodes: Sequence[str]) -> dict[str, str]:
        where = f"Nodes={hostlist.compress(nodes)}"
        await self._run(
            "scontrol", "create", _named(run_id), "StartTime=now", _RESERVED_UNTIL, "Users=root", where
        )
        return {}

    async def prolong(self, run_id: str, only: Sequence[str] = ()) -> None:
        where = [f"Nodes={hostlist.compress(only)}"] if only else []
        await self._run("scontrol", "update", _named(run_id), _RESERVED_UNTIL, *where)

    async def unreserve(self, run_id: str) -> None:
        await self._run("scontrol", "delete", _named(run_id))

    async def _nodes(self, columns: str) -> dict[str, NodeState]:
        return slurm_text.nodes(await self._run("sinfo", "-h", "-a", "-N", "-O", columns))

    async def _run(self, program: str, *words: str) -> bytes:
        path = str(self._bin_dir / program) if self._bin_dir else program
        environment = self._environment
        if program == "squeue":
            # Local time is ambiguous in the hour when the clocks go back.
            environment = environment | {"SLURM_TIME_FORMAT": "%s"}
        started_s = time.monotonic()
        try:
            status, output, errors = await run_command([path, *words], _TIMEOUT_S, environment=environment)
        except TimeoutError:
            raise _TimedOut(f"{program} timed out after {_TIMEOUT_S:.0f} s") from None
        except OSError as error:
            raise RailwatchError(
                f"cannot run {program}: {error.strerror}. Put it on the PATH, or set slurm.bin_dir"
            ) from None
        finally:
            log.debug("%.2f s for %s", time.monotonic() - started_s, shlex.join([program, *words]))
        if status:
            lines = (errors or output).decode(errors="replace").strip().splitlines()
            # Slurm's programs begin most lines with their own name.
            said = "; ".join(line.removeprefix(f"{program}: ") for line in lines)
            raise RailwatchError(f"{program}: {clean(said)}")
        return output


def _named(run_id: str) -> str:
    return f"ReservationName={RESERVATION_PREFIX}{run_id}"
