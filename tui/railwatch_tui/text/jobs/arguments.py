"""Input and replies that the profile commands share with the live view's prompts."""

import re
from collections.abc import Mapping

from railwatch.errors import RailwatchError
from railwatch.jobs.profiles.experts import ExpertLoad
from railwatch.util.text import counted, quoted

_MAX_NUMBERS = 10_000


def numbers(text: str, what: str) -> list[int]:
    """Such as 0,4-6, in the order given."""
    found: list[int] = []
    for word in text.replace(",", " ").split():
        run = re.fullmatch(r"([0-9]{1,7})(?:-([0-9]{1,7}))?", word)
        if not run or not 0 <= int(run[2] or run[1]) - int(run[1]) < _MAX_NUMBERS - len(found):
            raise RailwatchError(
                f"{what} {quoted(text)}: write up to {_MAX_NUMBERS:,} numbers, such as 0,4-6"
            )
        found += range(int(run[1]), int(run[2] or run[1]) + 1)
    return list(dict.fromkeys(found))


def imported(version: str, loads: Mapping[str, ExpertLoad]) -> str:
    parts = (
        f"{stage}, {counted(load.layers, 'layer')} of {counted(load.experts, 'expert')}"
        for stage, load in loads.items()
    )
    problems = [each for load in loads.values() for each in load.problems]
    return f"Imported as {quoted(version)}: {'; '.join(parts)}." + "".join(
        f" Ignored {each}." for each in problems[:3]
    )
