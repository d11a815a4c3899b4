"""Reads a topology file, and detects its format from its content."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from railwatch.errors import RailwatchError
from railwatch.files import documents
from railwatch.files.disk import read_text
from railwatch.topology.formats import iblinkinfo, ibnetdiscover, kubernetes, slurm_conf
from railwatch.topology.formats.builder import islands_warning
from railwatch.topology.graph import Topology
from railwatch.util.text import quoted
from railwatch.util.units import MIB

_FIRST_WORDS = re.compile(r"^[ \t]*([^#\s].*)", re.MULTILINE)
_LOOKS_LIKE_YAML = re.compile(r"[-\[{%]|\w+\s*:")
# kubectl prints about 20 kB for each node.
_MAX_BYTES = 256 * MIB
_Read = Callable[[Path], str]


def _read(path: Path) -> str:
    return read_text(path, _MAX_BYTES)


def load_each(path: Path, read: _Read = _read) -> dict[str, Topology]:
    """The file's topologies by name, the default first."""
    # An example copied from a web page has no-break spaces.
    return _parse(read(path).replace("\xa0", " "), path, read)


def _parse(text: str, path: Path, read: _Read) -> dict[str, Topology]:
    first = _FIRST_WORDS.search(text)
    if ibnetdiscover.SIGNATURE.search(text):
        return {"default": ibnetdiscover.parse(text, path)}
    if iblinkinfo.SIGNATURE.search(text):
        return {"default": iblinkinfo.parse(text, path)}
    if first and first[1].startswith("{") and '"metadata"' in text:
        return _named(kubernetes.parse(documents.from_json(text, str(path)), path))
    if not first or not _LOOKS_LIKE_YAML.match(first[1]):
        return _named(slurm_conf.parse(text, path, read))
    # PyYAML is slow to import, and most commands are given no topology file.
    from railwatch.files import yaml_tree
    from railwatch.topology.formats import slurm_yaml

    root = yaml_tree.compose(text, path)
    for key, files in yaml_tree.pairs(root):
        if key.value == "items":
            raise RailwatchError(f"{path}: Kubernetes nodes must be JSON: use `kubectl get nodes -o json`")
        # Helm's values for Slurm, or the ConfigMap that they become.
        if key.value not in ("configFiles", "data"):
            continue
        for name, content in yaml_tree.pairs(files):
            if name.value in ("topology.yaml", "topology.conf") and isinstance(content.value, str):
                # The blank lines keep the line numbers in errors right.
                return _parse("\n" * content.line + content.value, path, read)
    return slurm_yaml.parse(root, path)


def _named(topology: Topology) -> dict[str, Topology]:
    """Jobs are placed by one scheme, so a file with both blocks and switches gives two topologies."""
    parts = topology.by_scheme()
    return {scheme.value: part for scheme, part in parts.items()} if len(parts) > 1 else {"default": topology}


def choose(each: dict[str, Topology], name: str | None, path: Path) -> Topology:
    if name is not None and name not in each:
        raise RailwatchError(
            f"{path} has no topology {quoted(name)}: use one of {', '.join(map(quoted, each))}"
        )
    return each[name or next(iter(each))]


def load(path: Path, read: _Read = _read) -> Topology:
    each = load_each(path, read)
    return merge(choose(each, None, path), each)


def merge(main: Topology, each: dict[str, Topology]) -> Topology:
    """The topology that decides where jobs go, with what the file's others add to the map."""
    if len(each) == 1:
        return main
    order = [main, *each.values()]
    blocks = next((other for other in order if other.blocks), main)
    merged = replace(
        main,
        switches=next((other.switches for other in order if other.switches), ()),
        blocks=blocks.blocks,
        block_sizes=blocks.block_sizes,
        other_nodes=(),
        warnings=tuple(dict.fromkeys(warning for other in each.values() for warning in other.warnings)),
    )
    placed = set(merged.nodes)
    return replace(
        merged, other_nodes=tuple(dict.fromkeys(n for t in order for n in t.nodes if n not in placed))
    )


def load_site(topology: Path | None, fabric: Path | None, tpu: Path | None) -> Topology:
    """A site's three files as one graph."""
    return complete(load(topology) if topology else Topology(), fabric, tpu)


def complete(graph: Topology, fabric: Path | None, tpu: Path | None) -> Topology:
    """Adds the fabric's cables and tpu.yaml's types to a topology. The fabric adds no node."""
    if fabric:
        cabled = load(fabric)
        if not cabled.fabric.adapters and not cabled.fabric.cables:
            raise RailwatchError(f"{fabric}: not the output of ibnetdiscover or iblinkinfo")
        # Its switches place no job here, and it may have been saved without its spines.
        islands = tuple(islands_warning(cabled))
        warnings = (warning for warning in cabled.warnings if not warning.endswith(islands))
        named = cabled.fabric.for_nodes(graph.nodes)
        graph = replace(graph, fabric=named, warnings=(*graph.warnings, *warnings))
    if tpu:
        from railwatch.topology.formats import tpu_yaml

        graph = replace(graph, tpus=tpu_yaml.load(tpu))
    return graph
