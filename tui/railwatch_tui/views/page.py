"""What every page does, so that one key means one thing on all of them."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable
from typing import ClassVar, NamedTuple

from textual.containers import Vertical

from railwatch.errors import RailwatchError
from railwatch.faults.model import Fault
from railwatch.fleet.snapshot import Snapshot
from railwatch.util import hostlist
from railwatch_tui.widgets.lines import Lines


class Filter:
    """Every word must match, and one that starts with ! must not. A hostlist matches its nodes exactly."""

    def __init__(self, text: str = "") -> None:
        self.text = text.strip()
        self._words: list[tuple[bool, str, frozenset[str]]] = []
        for word in text.split():
            wanted, word, names = not word.startswith("!"), word.removeprefix("!"), frozenset[str]()
            if "[" in word or "," in word:
                # A hostlist that is half typed is just a word.
                with contextlib.suppress(RailwatchError):
                    names = frozenset(hostlist.expand(word))
            if word:
                self._words.append((wanted, word.casefold(), names))

    def __bool__(self) -> bool:
        return bool(self._words)

    def matches(self, node: str, texts: Iterable[str]) -> bool:
        haystack = f" {node} {' '.join(texts)}".casefold()
        return all((node in names or _has(haystack, word)) == wanted for wanted, word, names in self._words)


def _has(haystack: str, word: str) -> bool:
    # "healthy" must not find the unhealthy.
    return f" {word}" in haystack if word == "healthy" else word in haystack


class Target(NamedTuple):
    """What Enter opens: a node, a device or a fault of it, or a traffic run."""

    node: str
    device: str = ""
    fault: str = ""
    run: str = ""


class Question(NamedTuple):
    """What a key asks on the entry line."""

    prompt: str
    suggestion: str
    # It gives a message to show, or a page to open.
    on_answer: Callable[[str], Awaitable["str | Page"]]


class Page(Vertical):
    HINTS: ClassVar[tuple[tuple[str, str], ...]] = ()
    FILTERS: ClassVar[bool] = True

    def __init__(self, crumb: str, watches: str | None = None) -> None:
        super().__init__()
        self.crumb = crumb
        # The node whose inventory and telemetry the page needs.
        self.watches = watches
        self.filter = Filter()
        # How many items pass the filter, and of how many.
        self.shown = (0, 0)

    def lines(self, id: str) -> Lines:
        return self.get_widget_by_id(id, Lines)

    def paint(self, snapshot: Snapshot) -> None:
        raise NotImplementedError

    def let_go(self) -> None:
        """While it is hidden. A snapshot keeps every node's status of its moment alive."""
        for lines in self.query(Lines):
            lines.let_go()

    def move(self, rows: int, columns: int = 0) -> None:
        raise NotImplementedError

    def target(self) -> Target | None:
        return None

    def child(self) -> "Page | None":
        """What Enter opens, where that is no part of the fleet."""
        return None

    def can_open(self) -> bool:
        return self.target() is not None

    def hints(self) -> tuple[tuple[str, str], ...]:
        return self.HINTS

    def suspect(self) -> str | None:
        """The node that the page is about, or empty if that is not known. None if it is about no one node."""
        return self.watches

    def question(self, key: str) -> Question | None:
        return None

    def turn(self, steps: int) -> None:
        """To a later step or version, or an earlier."""

    def fault(self) -> Fault | None:
        """What an ack or a clear is about."""
        return None

    def point_at(self, lines: Lines, row: int, column: int) -> None:
        """A click."""

    def switch(self) -> None:
        """The page's other arrangement, or other list."""

    def fold(self, levels: int) -> None:
        """Or unfold, if negative."""

    def mark(self) -> None:
        pass

    def next_shade(self) -> None:
        pass

    def next_problem(self) -> None:
        pass
