"""Paragraphs that hang from a label."""

import textwrap

_MIN_WIDTH = 10


def hanging(text: str, width: int, label: str = "", break_long_words: bool = True) -> list[tuple[str, str]]:
    """Each line's margin and text. The first margin is the label, and the others are blank."""
    room = max(_MIN_WIDTH, width - len(label))
    pieces = textwrap.wrap(text, room, break_long_words=break_long_words, break_on_hyphens=False)
    return [(" " * len(label) if index else label, piece) for index, piece in enumerate(pieces)]
