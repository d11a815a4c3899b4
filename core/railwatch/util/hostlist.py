"""Slurm hostlists. Order, duplicates and zero padding survive, as they do in Slurm."""

import functools
import itertools
import math
import re
from collections.abc import Iterable

from railwatch.errors import RailwatchError
from railwatch.util.names import require_name
from railwatch.util.text import quoted

MAX_NODES = 1_000_000
_MAX_NAME_CHARACTERS = 255

_ITEM = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\])++|(?P<stray>[\[\]])")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")


def expand(text: str) -> list[str]:
    """Every name in a hostlist. A name with several brackets stands for all their combinations."""
    names: list[str] = []
    for item in _ITEM.finditer(text):
        if item["stray"]:
            raise RailwatchError(f"unmatched '{item['stray']}' in the hostlist {quoted(text)}")
        parts = re.split(r"\[(.*?)\]", item[0], flags=re.DOTALL)
        brackets = [[_range(piece, item[0]) for piece in inner.split(",")] for inner in parts[1::2]]
        size = math.prod(sum(len(numbers) for numbers, _ in bracket) for bracket in brackets)
        if len(names) + size > MAX_NODES:
            raise RailwatchError(f"the hostlist {quoted(text)} has more than {MAX_NODES:,} names")
        longest = sum(map(len, parts[::2])) + sum(map(_widest, brackets))
        if longest > _MAX_NAME_CHARACTERS:
            raise RailwatchError(
                f"{quoted(item[0])} is too long for a name: the limit is {_MAX_NAME_CHARACTERS} characters"
            )
        choices = [[part] for part in parts]
        choices[1::2] = [
            [f"{number:0{width}}" for numbers, width in bracket for number in numbers] for bracket in brackets
        ]
        names += map("".join, itertools.product(*choices))
    return names


def nodes(text: str) -> list[str]:
    """The distinct node names of a hostlist, each checked."""
    return [require_name(name, "node") for name in dict.fromkeys(expand(text))]


def _range(piece: str, item: str) -> tuple[range, int]:
    """The numbers of one range such as 01-16, and the width that they are padded to."""
    match = _RANGE.fullmatch(piece.strip())
    if not match:
        raise RailwatchError(f"{quoted(piece)} in {quoted(item)} is not a number or a range such as 1-8")
    low = int(match[1])
    high = int(match[2] or match[1])
    if low > high:
        raise RailwatchError(f"the range {quoted(piece)} in {quoted(item)} runs backwards")
    return range(low, high + 1), len(match[1])


def _widest(bracket: list[tuple[range, int]]) -> int:
    return max(max(width, len(str(numbers[-1]))) for numbers, width in bracket)


def split_number(name: str) -> tuple[str, str]:
    """A name's prefix and its trailing digits."""
    prefix = name.rstrip("0123456789")
    return prefix, name[len(prefix) :]


def in_order(names: Iterable[str]) -> list[str]:
    """As Slurm sorts nodes: by prefix, then by the width of the number, then by the number."""
    return sorted(names, key=_order)


def _order(name: str) -> tuple[tuple[tuple[int, ...], ...], int, str]:
    prefix, number = split_number(name)
    return _prefix_order(prefix), len(number), number


@functools.lru_cache(maxsize=4096)
def _prefix_order(prefix: str) -> tuple[tuple[int, ...], ...]:
    """By character, but a run of digits by its value; one with a leading zero counts as a fraction."""
    tokens = re.findall(r"[0-9]+|.", prefix, re.DOTALL)
    return tuple(
        (ord("0"), 0 if token[0] == "0" else len(token), *map(ord, token))
        if "0" <= token[0] <= "9"
        else (ord(token),)
        for token in tokens
    )


def ordered(names: Iterable[str]) -> str:
    """The names as a sorted hostlist."""
    return compress(in_order(names))


def brief(names: Iterable[str], most_characters: int = 200) -> str:
    """For a message: a hostlist that is cut short says how many names it has."""
    listed = in_order(set(names))
    text = compress(listed)
    return text if len(text) <= most_characters else f"{text[:most_characters]}… ({len(listed):,} in all)"


def compress(names: Iterable[str]) -> str:
    """Join adjacent names into ranges, as in node[1-3]. It does not sort."""
    items = []
    split = map(split_number, names)
    for (prefix, numbered), group in itertools.groupby(split, lambda pair: (pair[0], bool(pair[1]))):
        numbers = [number for _, number in group]
        if not numbered or len(numbers) == 1:
            items += [prefix + number for number in numbers]
            continue
        runs: list[list[str]] = []
        for number in numbers:
            if runs and number == f"{int(runs[-1][1]) + 1:0{len(runs[-1][0])}}":
                runs[-1][1] = number
            else:
                runs.append([number, number])
        items.append(f"{prefix}[{','.join(low if low == high else f'{low}-{high}' for low, high in runs)}]")
    return ",".join(items)
