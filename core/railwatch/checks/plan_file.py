"""Reads a plan from a file: a HealthRunnerConfig, as a text proto, JSON or YAML."""

import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

from railwatch.checks import manifest, parameters
from railwatch.checks.plan import Check, GroupLevel, Launch, Method, Plan
from railwatch.checks.search.planner import Reach
from railwatch.errors import RailwatchError
from railwatch.files import disk, textproto, textproto_yaml
from railwatch.formats import health_runner_pb2 as hr
from railwatch.traffic import limits, validate
from railwatch.util.names import is_name
from railwatch.util.text import clean, quoted
from railwatch.v1 import probe_pb2

_NODE, _COMMUNICATION, _PERFORMANCE = hr.Type.values()[1:]
# By name: its method, its pairs, and the types that it may have.
_CHECKS = {
    hr.HEALTH_CHECK_DCGM: (Method.DIAGNOSTIC, Reach.ALL, (_NODE,)),
    hr.HEALTH_CHECK_NCCL_SINGLE_NODE: (Method.SINGLE_NODE, Reach.ALL, (_NODE, _COMMUNICATION)),
    hr.HEALTH_CHECK_NCCL_INTRA_RACK: (Method.PAIRS, Reach.WITHIN_RACKS, (_COMMUNICATION,)),
    hr.HEALTH_CHECK_NCCL_INTER_RACK: (Method.PAIRS, Reach.BETWEEN_RACKS, (_COMMUNICATION,)),
    hr.HEALTH_CHECK_NCCL_INTER_CLUSTER: (Method.PAIRS, Reach.BETWEEN_BLOCKS, (_COMMUNICATION,)),
    hr.HEALTH_CHECK_NCCL_RANDOM_PAIR: (Method.PAIRS, Reach.ALL, (_COMMUNICATION,)),
    hr.HEALTH_CHECK_NCCL_PERFORMANCE: (Method.GROUPS, Reach.ALL, (_PERFORMANCE,)),
    hr.HEALTH_CHECK_NEMO_PERFORMANCE: (Method.GROUPS, Reach.ALL, (_PERFORMANCE,)),
}
_CONFIG: Final = "performance_health_check_config"
_PER_LAUNCH = "NODES_PER_LAUNCH"
_LABEL = re.compile(
    r"([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII
)
_NOT_CODE = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|#.*""")
_MAX_CHECKS = 100


class _Problem(Exception):
    """A mistake in one check. `words` are searched for in the file, to find its line."""

    def __init__(self, words: str, cause: str) -> None:
        self.words = words
        self.cause = cause


def load(path: Path) -> Plan:
    text = textproto.read(path)
    config = hr.HealthRunnerConfig()
    # A text proto never has a line that starts with a dash, nor starts with a brace.
    if path.suffix in (".json", ".yaml", ".yml") or re.search(r"\A\s*\{|^[ \t]*- ", text, re.MULTILINE):
        text = textproto_yaml.rewrite(text, config, path)
    textproto.parse(text, config, path)
    if not 0 < len(config.health_checks) <= _MAX_CHECKS:
        raise RailwatchError(f"{path}: a plan must have from 1 to {_MAX_CHECKS} health_checks")
    checks = []
    for index, given in enumerate(config.health_checks):
        try:
            checks.append(_check(given, path.absolute().parent))
        except _Problem as problem:
            raise RailwatchError(f"{path}:{_line_of(text, index, problem.words)}: {problem.cause}") from None
    return Plan(clean(config.name or path.stem, 100), tuple(checks))


def _line_of(text: str, index: int, words: str) -> int:
    """The line of the words in that check, or else of its start. The parser keeps no positions."""
    bare = _NOT_CODE.sub(lambda found: " " * len(found[0]), text)
    depth = 0
    starts = []
    for bracket in re.finditer(r"[{<}>]", bare):
        opens = bracket[0] in "{<"
        if opens and not depth:
            starts.append(bracket.start())
        depth += 1 if opens else -1
    start, end = [*starts, len(text)][index : index + 2]
    uncommented = _NOT_CODE.sub(lambda found: " " * len(found[0]) if found[0][0] == "#" else found[0], text)
    found = re.search(rf"(?<!\w){re.escape(words)}(?!\w)", uncommented[start:end])
    return text.count("\n", 0, start + (found.start() if found else 0)) + 1


def _require(holds: object, words: str, cause: str) -> None:
    if not holds:
        raise _Problem(words, cause)


def _check(given: hr.Check, folder: Path) -> Check:
    _require(given.name in _CHECKS, "name", f"a check needs a name: {', '.join(hr.Name.keys()[1:])}")
    method, reach, types = _CHECKS[given.name]
    name = hr.Name.Name(given.name)
    if given.HasField(_CONFIG) and reach is not Reach.ALL:
        # The scanner runs these as whole groups too.
        method = Method.GROUPS
        types = (_PERFORMANCE, _COMMUNICATION)
    _require(
        not given.type or given.type in types, "type", f"the type of {name} must be {hr.Type.Name(types[0])}"
    )
    timeout_s = validate.seconds(given.timeout)
    _require(0 <= timeout_s <= 7 * limits.MAX_DURATION_S, "timeout", "timeout must be from 0 to a week")
    label = given.result_label
    _require(
        not label or _LABEL.fullmatch(label), "result_label", f"{quoted(label)} is not a Kubernetes label"
    )
    title = name.removeprefix("HEALTH_CHECK_").lower().replace("_", "-")
    check = Check(title, method, timeout_s, label, reach=reach)
    values: dict[str, str] = {}
    for parameter in given.health_check_params:
        _require(parameter.name, "health_check_params", "a parameter has no name")
        _require(parameter.name not in values, parameter.name, f"{quoted(parameter.name)} is given twice")
        values[parameter.name] = parameter.value
    _require(method is Method.GROUPS or not given.HasField(_CONFIG), _CONFIG, f"{name} takes no {_CONFIG}")
    if given.WhichOneof("launcher"):
        return _on_kubernetes(check, given, values, folder)
    fields: dict[str, Any] = {}
    kind: str = method
    if method is Method.GROUPS:
        fields = _groups(given, name, folder)
        kind = "training" if "models" in fields else "collectives"
    for key, value in values.items():
        try:
            fields |= parameters.read(key, value, kind)
        except RailwatchError as error:
            raise _Problem(key, str(error)) from None
    check = replace(check, **fields)
    ordered = not check.largest_bytes or check.smallest_bytes <= check.largest_bytes
    _require(ordered, "START_MESSAGE_SIZE", "START_MESSAGE_SIZE is above END_MESSAGE_SIZE")
    within = not timeout_s or check.test_timeout_s <= timeout_s
    _require(within, "TEST_TIMEOUT_SECONDS", "TEST_TIMEOUT_SECONDS is above the whole check's timeout")
    nccl = check.backend in (probe_pb2.BACKEND_UNSPECIFIED, probe_pb2.BACKEND_NCCL)
    _require(nccl or not check.by_nccl_tests, "BACKEND", "nccl-tests runs only on NCCL")
    alone = method is Method.SINGLE_NODE and check.backend == probe_pb2.BACKEND_GLOO
    _require(
        not alone, "BACKEND", "a single-node collective cannot use Gloo, which has only one rank on each node"
    )
    return check


def _groups(given: hr.Check, name: str, folder: Path) -> dict[str, Any]:
    config = given.performance_health_check_config
    trains = given.name == hr.HEALTH_CHECK_NEMO_PERFORMANCE
    _require(given.HasField(_CONFIG), "name", f"{name} needs a {_CONFIG}")
    levels = dict(zip(hr.Level.values()[1:], GroupLevel, strict=True))
    _require(
        config.topology_level in levels, _CONFIG, f"topology_level must be {', '.join(hr.Level.keys()[1:])}"
    )
    fewest = max(config.min_node_count, 1 if trains else 2)
    most = config.max_node_count
    _require(config.min_node_count >= 0, "min_node_count", "min_node_count must not be negative")
    _require(
        most == 0 or most >= fewest,
        "max_node_count",
        "max_node_count must be at least min_node_count, and at least 2 for collectives",
    )
    fields: dict[str, Any] = {
        "level": levels[config.topology_level],
        "fewest_nodes": fewest,
        "most_nodes": most,
        "baseline": folder / config.baseline_file if config.baseline_file else None,
    }
    _require("\0" not in config.baseline_file, "baseline_file", "baseline_file is not a path")
    workloads = _workloads(given)
    wanted = (
        "nemo_performance_health_check_config.models"
        if trains
        else "nccl_performance_health_check_config.benchmarks"
    )
    is_launched = given.WhichOneof("launcher")
    _require(workloads, _CONFIG, f"{name} needs {wanted}")
    for workload in workloads:
        # A launched workload is the site's, and so are the benchmarks that it has.
        if trains or is_launched:
            noun = "model" if trains else "benchmark"
            _require(is_name(workload), workload, f"{quoted(workload)} is not a {noun}'s name")
            continue
        try:
            fields["collectives"] = (*fields.get("collectives", ()), parameters.benchmark(workload))
        except RailwatchError as error:
            raise _Problem(workload, f"a benchmark {error}, not {quoted(workload)}") from None
    if trains:
        fields["models"] = workloads
    return fields


def _workloads(given: hr.Check) -> tuple[str, ...]:
    config = given.performance_health_check_config
    if given.name == hr.HEALTH_CHECK_NEMO_PERFORMANCE:
        return tuple(config.nemo_performance_health_check_config.models)
    return tuple(config.nccl_performance_health_check_config.benchmarks)


def _on_kubernetes(check: Check, given: hr.Check, values: dict[str, str], folder: Path) -> Check:
    launcher = given.WhichOneof("launcher") or ""
    # A group's result can be its workload's own.
    _require(
        given.result_label or given.HasField(_CONFIG),
        launcher,
        f"a check with {launcher} needs a result_label: the node label that has the result",
    )
    size = values.get(_PER_LAUNCH)
    launch = _launch(given, {key: value for key, value in values.items() if key != _PER_LAUNCH}, folder)
    if given.HasField(_CONFIG):
        _require(size is None, _PER_LAUNCH, f"{_CONFIG} gives each group a launch: leave out {_PER_LAUNCH}")
        _require(
            not given.performance_health_check_config.baseline_file,
            "baseline_file",
            f"a check with {launcher} only passes or fails, so it takes no baseline_file",
        )
        check = replace(check, **_groups(given, hr.Name.Name(given.name), folder))
        launch = replace(launch, workloads=_workloads(given))
    if size is not None:
        _require(
            re.fullmatch(r"[1-9][0-9]{0,4}", size.strip()),
            _PER_LAUNCH,
            f"{_PER_LAUNCH} must be a whole number from 1 to 99,999, not {quoted(size)}",
        )
        launch = replace(launch, nodes_per_launch=int(size))
    return replace(check, method=Method.KUBERNETES, launch=launch)


def _launch(given: hr.Check, values: dict[str, str], folder: Path) -> Launch:
    field = given.WhichOneof("launcher") or ""
    helm = given.helm_config
    for key in values:
        _require(
            re.fullmatch(r"[A-Za-z_][\w-]*(\.[A-Za-z_][\w-]*)*", key, re.ASCII),
            key,
            f"{quoted(key)} is not a parameter's name",
        )
        _require(
            not any(other.startswith(f"{key}.") for other in values),
            key,
            f"{key} cannot have both a value and nested keys",
        )
    if field == "yaml_file":
        launch = Launch(manifest=folder / given.yaml_file.replace("\0", " "), parameters=values)
        try:
            manifest.objects(launch, "", [], {})
        except RailwatchError as error:
            raise _Problem(field, str(error)) from None
        return launch
    _require(re.fullmatch(r"[^-\0][^\0]*", helm.chart), field, "helm_config needs a chart")
    _require(
        re.fullmatch(r"[\w.+~^*<>= -]*", helm.chart_version),
        "chart_version",
        "chart_version is not a version",
    )
    try:
        flags = tuple(shlex.split(helm.install_flags.replace("\0", " ")))
    except ValueError:
        raise _Problem("install_flags", "install_flags has a quote that is not closed") from None
    chart = str(folder / helm.chart) if disk.exists(folder / helm.chart) else helm.chart
    return Launch(chart=chart, version=helm.chart_version, flags=flags, parameters=values)
