"""Loads a verbsmarks LeaderConfig or ExperimentConfig (a sweep) as a list of experiments."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from railwatch.errors import RailwatchError
from railwatch.files import disk, textproto
from railwatch.formats import verbsmarks_pb2 as vm
from railwatch.traffic import limits, sweeps, validate
from railwatch.traffic.translate import TrafficPlan, translate
from railwatch.util import hostlist
from railwatch.util.names import require_name
from railwatch.util.text import clean, counted, quoted

_SWEEP_FIELD = re.compile(
    rf"^[^#\"'\n]*\b({'|'.join(vm.ExperimentConfig.DESCRIPTOR.fields_by_name)})\s*[:{{<]", re.M
)
_UNSUPPORTED_FIELDS = ("remote_base_dir", "local_base_dir", "experiment_execution_log")


class Experiment(NamedTuple):
    # Empty unless it is one of a sweep.
    name: str
    plan: TrafficPlan


class Script(NamedTuple):
    """The experiments of one run, which run in turn."""

    title: str
    # All have the same followers.
    experiments: list[Experiment]
    # The hosts that a sweep names, with the number of followers on each.
    hosts: tuple[tuple[str, int], ...] = ()
    gather_s: float = 0.0
    warnings: tuple[str, ...] = ()

    def assign_nodes(self, named: Sequence[str]) -> dict[int, str]:
        """Each follower's node. A node that is named twice runs two followers."""
        plan = self.experiments[0].plan
        followers = list(plan.followers)
        aliases = [plan.aliases[each] for each in followers] if plan.aliases else []
        nodes = list(named) or aliases or [name for name, _ in self.hosts]
        if aliases and set(nodes) == set(aliases):
            nodes = aliases
        elif both := set(nodes).intersection(aliases):
            raise RailwatchError(
                f"--nodes has only some of the names in follower_alias_to_id ({hostlist.brief(both)}): "
                "give all of them, or none"
            )
        elif len(nodes) == len(self.hosts):
            nodes = [node for node, (_, count) in zip(nodes, self.hosts, strict=True) for _ in range(count)]
        if len(nodes) != len(followers):
            raise RailwatchError(
                f"the traffic needs {counted(len(followers), 'node')}, but --nodes names {len(nodes):,}: "
                "give one for each follower id, in order"
            )
        return {follower: require_name(node, "node") for follower, node in zip(followers, nodes, strict=True)}


def load(path: Path, template: Path | None = None) -> Script:
    text = textproto.read(path)
    if _SWEEP_FIELD.search(text):
        return _load_sweep(textproto.parse(text, vm.ExperimentConfig(), path), path, template)
    if template:
        raise RailwatchError(f"--template is for a sweep, and {path} is not one")
    config = textproto.parse(text, vm.LeaderConfig(), path)
    try:
        experiments = [Experiment("", translate(config))]
    except RailwatchError as error:
        raise RailwatchError(f"{path}: {error}") from None
    return Script(
        clean(config.description or path.stem, 200), experiments, gather_s=config.quorum_time_out_sec
    )


def _load_sweep(sweep: vm.ExperimentConfig, path: Path, given: Path | None) -> Script:
    warnings: tuple[str, ...] = ()
    if given is None:
        given, warnings = _find_template(sweep.traffic_pattern_template_file_path, path)
    template = textproto.parse(textproto.read(given), vm.LeaderConfig(), given)
    hosts = tuple((host.name, host.follower_count or 1) for host in sweep.hosts)
    experiments: list[Experiment] = []
    room = 2 * limits.MAX_LINKS
    # The experiment that an error is about, if any.
    name = ""
    try:
        validate.check_enums(sweep)
        limits.within("group_size", template.group_size, 1, limits.MAX_FOLLOWERS)
        for field in _UNSUPPORTED_FIELDS:
            if getattr(sweep, field):
                raise RailwatchError(
                    f"{field} is not supported: Railwatch saves each run in its own state folder"
                )
        if any(host.ip for host in sweep.hosts):
            raise RailwatchError("hosts.ip is not supported: give each node's name in hosts.name")
        counts = [count for _, count in hosts]
        if hosts and (min(counts) < 0 or sum(counts) != template.group_size):
            raise RailwatchError(f"hosts.follower_count must add up to the group_size, {template.group_size}")
        for name, config in sweeps.expand(
            sweep.verbsmarks_sweep_parameters, template, sweep.experiment_iterations
        ):
            experiments.append(Experiment(name, translate(config)))
            # Making a part takes about as long as making 20 queue pairs.
            room -= sum(len(part.pairs) + 20 for part in experiments[-1].plan.parts)
            if room < 0:
                raise RailwatchError(f"the sweep has more than the limit of {limits.MAX_LINKS:,} queue pairs")
            name = ""
    except RailwatchError as error:
        raise RailwatchError(": ".join(filter(None, (str(path), name, str(error))))) from None
    title = ": ".join(filter(None, (sweep.experiment_label, sweep.experiment_description))) or path.stem
    return Script(clean(title, 200), experiments, hosts, template.quorum_time_out_sec, warnings)


def _find_template(named: str, path: Path) -> tuple[Path, tuple[str, ...]]:
    """Returns the template and any warnings. Its path is relative to an unknown root, so try several."""
    if not named or not named.isprintable() or len(named) > 1000:
        raise RailwatchError(f"{path}: give a traffic_pattern_template_file_path, or --template")
    folder = path.absolute().parent
    places = [
        folder / named,
        Path(named),
        *(parent / named for parent in folder.parents),
        folder / Path(named).name,
    ]
    for place in places:
        if disk.is_another_file(place, path):
            return place, ()
    beside = [other for other in disk.files_in(folder, f"*{path.suffix}") if _is_template(other)]
    if len(beside) != 1:
        raise RailwatchError(f"{path}: the template {quoted(named)} was not found: give --template")
    return beside[0], (
        f"the template {quoted(named)} was not found, so {beside[0].name} from the sweep's folder is used",
    )


def _is_template(path: Path) -> bool:
    try:
        return bool(textproto.parse(textproto.read(path), vm.LeaderConfig(), path).traffic_patterns)
    except RailwatchError:
        return False
