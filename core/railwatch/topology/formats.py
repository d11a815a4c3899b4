"""Reads a topology file of any supported format, which its content tells."""

import re
from collections.abc import Callable
from pathlib import Path

from railwatch.files import read_text
from railwatch.topology.graph import Topology

_FIRST_WORDS = re.compile(r"^[ \t]*([^#\s].*)", re.MULTILINE)
_LOOKS_LIKE_YAML = re.compile(r"[-\[{%]|\w+\s*:")


def load(path: Path, read: Callable[[Path], str] = read_text) -> Topology:
    # PyYAML is slow to import, and most commands are given no topology file.
    from railwatch.topology import slurm_conf, slurm_yaml

    # An example copied from a web page has no-break spaces.
    text = read(path).replace("\xa0", " ")
    first = _FIRST_WORDS.search(text)
    if first and _LOOKS_LIKE_YAML.match(first[1]):
        return slurm_yaml.parse(text, path)
    return slurm_conf.parse(text, path, read)
