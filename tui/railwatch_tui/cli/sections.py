"""Lists a group's commands by task in `--help`."""

from collections.abc import Mapping, Sequence
from typing import Any

from typer.core import TyperGroup


def listed_by_task(sections: Mapping[str, Sequence[str]]) -> type[TyperGroup]:
    """A group class whose help has these headings, each with the commands that it names, in this order."""

    class Group(TyperGroup):
        # The types of these arguments are Click's in some versions of Typer, and private in others.
        def format_commands(self, ctx: Any, formatter: Any) -> None:
            width = max(map(len, self.commands))
            for heading, names in sections.items():
                # Padded names put the summaries of all sections in one column. A long summary wraps.
                rows = [
                    (name.ljust(width), (self.commands[name].help or "").partition("\n")[0]) for name in names
                ]
                with formatter.section(heading):
                    formatter.write_dl(rows)

    return Group
