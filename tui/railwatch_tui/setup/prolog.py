"""What `railwatch doctor` says of Slurm's prolog."""

from railwatch.config import SlurmConfig
from railwatch.errors import RailwatchError
from railwatch.schedulers.slurm import Slurm
from railwatch_tui.setup.doctor import Grade, Remark


async def examine(config: SlurmConfig) -> list[Remark]:
    try:
        missing = await Slurm(config).missing_prolog_flags()
    except RailwatchError as error:
        if not config.enabled:
            # An operator's machine need not be a Slurm client.
            return []
        text = f"PrologFlags could not be read: {error}"
        return [Remark(Grade.UNKNOWN, "slurm", text, "Run `scontrol show config` on this host.")]
    if missing:
        flags = ",".join(missing)
        text = (
            f"PrologFlags lacks {flags}, so a batch job can start before the prolog has checked all its nodes"
        )
        return [Remark(Grade.WARNING, "slurm", text, f"Add {flags} to PrologFlags in slurm.conf.")]
    return [Remark(Grade.OK, "slurm", "PrologFlags has Alloc and DeferBatch, or no Prolog is set")]
