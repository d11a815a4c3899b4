"""Slurm's own commands. Each takes its words as a list, and never a shell."""

import asyncio
import os
from collections.abc import Sequence

from railwatch.cluster import slurm_text
from railwatch.cluster.slurm_text import RESERVATION_PREFIX, SlurmNode
from railwatch.config import SlurmConfig
from railwatch.errors import RailwatchError
from railwatch.fleet.annex import Job
from railwatch.text import clean
from railwatch.topology import hostlist

_TIMEOUT_S = 20.0
# Slurm ends a reservation by itself, if both its leader and the monitor die.
_RESERVED_UNTIL = "EndTime=now+3minutes"


class Slurm:
    def __init__(self, config: SlurmConfig) -> None:
        self._bin_dir = config.bin_dir
        # The others would filter or reshape what is printed.
        self._environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("SINFO_", "SQUEUE_"))
        }
        self._environment |= {"SLURM_CONF": str(config.conf)} if config.conf else {}

    async def nodes(self) -> dict[str, SlurmNode]:
        return slurm_text.nodes(await self._run("sinfo", "-h", "-a", "-N", "-o", slurm_text.NODES_FORMAT))

    async def jobs(self) -> dict[Job, str]:
        return slurm_text.jobs(
            await self._run("squeue", "-h", "-a", "-t", "R,S", "-o", slurm_text.JOBS_FORMAT)
        )

    async def drain(self, node: str, reason: str) -> None:
        await self._run("scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}")

    async def undrain(self, node: str) -> None:
        """Takes back a drain, and nothing else."""
        await self._run("scontrol", "update", f"NodeName={node}", "State=UNDRAIN")

    async def resume(self, node: str) -> None:
        """By default Slurm also marks a node down for the reboot that has mended it."""
        await self._run("scontrol", "update", f"NodeName={node}", "State=RESUME")

    async def reservations(self) -> dict[str, list[str]]:
        return slurm_text.reservations(await self._run("scontrol", "-o", "show", "reservation"))

    async def reserve(self, run_id: str, nodes: Sequence[str]) -> None:
        where = f"Nodes={hostlist.compress(nodes)}"
        await self._run(
            "scontrol", "create", _named(run_id), "StartTime=now", _RESERVED_UNTIL, "Users=root", where
        )

    async def prolong(self, run_id: str) -> None:
        await self._run("scontrol", "update", _named(run_id), _RESERVED_UNTIL)

    async def unreserve(self, run_id: str) -> None:
        await self._run("scontrol", "delete", _named(run_id))

    async def _run(self, program: str, *words: str) -> str:
        pipe = asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                self._bin_dir / program if self._bin_dir else program,
                *words,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=pipe,
                stderr=pipe,
                env=self._environment,
            )
        except OSError as error:
            raise RailwatchError(f"cannot run {program}: {error.strerror}: see slurm.bin_dir") from None
        try:
            output, errors = await asyncio.wait_for(process.communicate(), _TIMEOUT_S)
        except TimeoutError:
            raise RailwatchError(f"{program} gave no answer in {_TIMEOUT_S:.0f} s") from None
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        if process.returncode:
            raise RailwatchError(f"{program}: {clean((errors or output).decode(errors='replace').strip())}")
        return output.decode(errors="replace")


def _named(run_id: str) -> str:
    return f"ReservationName={RESERVATION_PREFIX}{run_id}"
