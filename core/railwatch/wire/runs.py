"""What the reports of all runs have in common."""

import json

import msgspec


class RunReport(msgspec.Struct, kw_only=True):
    """The first fields of the report of a probe, a traffic run or a check. `--json` prints the report."""

    format: int = 1
    id: str
    title: str
    simulated: bool

    @property
    def exit_status(self) -> int:
        """0 if the run passed, 1 if it found a failure, and 2 if it could not tell."""
        raise NotImplementedError

    def attachments(self) -> dict[str, str]:
        """The text of each file to save beside the report, by suffix."""
        return {}

    def to_json(self) -> str:
        return json.dumps(msgspec.to_builtins(self), indent=2) + "\n"
