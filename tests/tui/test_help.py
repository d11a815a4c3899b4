"""Every command's --help is complete, and its examples fit the real command line."""

import re
import shlex
import sys

import pytest
import typer
from typer.testing import CliRunner

from railwatch.config import DemoFabric
from railwatch.runtime import daemon
from railwatch.topology.formats import detect
from railwatch_agent import __main__ as agent
from railwatch_agent.simulation.injections import TARGETS, parse_injection
from railwatch_agent.simulation.wiring import wire
from railwatch_monitor import __main__ as monitor
from railwatch_tui.cli.main import app
from railwatch_tui.commands.demo import topology_yaml

ROOT = typer.main.get_command(app)


def walk(command, name="railwatch"):
    yield name, command
    for word, inner in getattr(command, "commands", {}).items():
        yield from walk(inner, f"{name} {word}")


COMMANDS = dict(walk(ROOT))
GROUPS = [name for name, command in COMMANDS.items() if hasattr(command, "commands")]


def help_of(name):
    """As an 80-column terminal shows it, where Typer leaves a margin of two."""
    command = COMMANDS[name]
    return command.get_help(command.context_class(command, info_name=name, terminal_width=78))


def examples_in(text):
    block = re.search(r"Examples?:\n((?: {4}.+\n)+)", text)
    lines = block[1].replace("\\\n", "").splitlines() if block else []
    return [shlex.split(line, comments=True) for line in lines]


def parse(words):
    """The full name of the command that these words would run. It raises if they do not parse."""
    name, *arguments = words
    while name in GROUPS:
        name = f"{name} {arguments.pop(0)}"
    COMMANDS[name].make_context(name, arguments)
    return name


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_examples_that_parse_and_use_it(name):
    examples = examples_in(help_of(name))
    assert examples
    for words in examples:
        assert f"{parse(words)} ".startswith(f"{name} ")


@pytest.mark.parametrize("name", COMMANDS)
def test_each_option_has_a_sentence_of_help_and_no_line_is_too_long(name):
    for parameter in COMMANDS[name].params:
        assert (parameter.help or "").partition("[default:")[0].strip().endswith("."), parameter.name
    assert max(map(len, help_of(name).splitlines())) <= 80


@pytest.mark.parametrize("name", GROUPS)
def test_a_group_lists_each_command_once_with_its_whole_summary(name):
    text = help_of(name)
    for word, command in COMMANDS[name].commands.items():
        summary = command.help.partition("\n")[0]
        assert re.findall(rf"(?m)^  {word}  +(.*)$", text) == [summary]


def test_the_top_level_lists_commands_by_task_and_explains_exit_statuses():
    text = CliRunner().invoke(app, ["--help"]).stdout
    assert re.search(r"\nWatch the fleet:\n  status ", text)
    assert re.search(r"Exit status:\n +0 .+\n +1 .+\n +2 ", text)


def test_the_demo_lists_every_kind_of_fault_as_it_is_typed(tmp_path):
    topology = detect.load(tmp_path, lambda _: topology_yaml(64))
    listed = re.findall(r"(?m)^ {4}([\w-]+:\S+)  ", help_of("railwatch demo"))
    wiring = wire(topology, DemoFabric.RAILS)
    assert sorted(parse_injection(text, topology, wiring).kind for text in listed) == sorted(TARGETS)


@pytest.mark.parametrize("service", [agent, monitor])
def test_each_service_has_examples_that_parse(service, monkeypatch, capsys):
    started = []
    monkeypatch.setattr(daemon, "run", lambda name, _: started.append(name))
    monkeypatch.setattr(sys, "argv", [service.NAME, "--help"])
    with pytest.raises(SystemExit):
        service.main()
    examples = capsys.readouterr().out.partition("\nexamples:\n")[2].splitlines()
    for example in examples:
        monkeypatch.setattr(sys, "argv", shlex.split(example))
        service.main()
    assert started and started == [example.split()[0] for example in examples]
