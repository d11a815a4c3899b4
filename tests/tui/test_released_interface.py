"""Every command, option and config key of version 0.1.0 still exists. The two lists are never shortened."""

import re
import sys
from pathlib import Path

import msgspec.inspect
import pytest
import typer

from railwatch.config import Config
from railwatch_agent import __main__ as agent
from railwatch_monitor import __main__ as monitor
from railwatch_tui.cli.main import app


def released(name):
    return Path(__file__).with_name(name).read_text().splitlines()


def command_options(command, name):
    yield name, {word for param in command.params for word in (*param.opts, *param.secondary_opts)}
    for word, inner in getattr(command, "commands", {}).items():
        yield from command_options(inner, f"{name} {word}")


def config_keys(kind, prefix=""):
    """The keys of a table that repeats, such as [[monitor.webhooks]], are listed once."""
    match kind:
        case msgspec.inspect.StructType():
            for field in kind.fields:
                yield prefix + field.encode_name
                yield from config_keys(field.type, f"{prefix}{field.encode_name}.")
        case msgspec.inspect.ListType(item_type=inner) | msgspec.inspect.DictType(value_type=inner):
            yield from config_keys(inner, prefix)


def test_released_commands_and_options_still_exist(monkeypatch, capsys):
    present = dict(command_options(typer.main.get_command(app), "railwatch"))
    for service in (agent, monitor):
        monkeypatch.setattr(sys, "argv", [service.NAME, "--help"])
        with pytest.raises(SystemExit):
            service.main()
        present[service.NAME] = set(re.findall(r"(?m)^  (--[\w-]+)", capsys.readouterr().out))
    for line in released("released_options.txt"):
        name, *options = re.split(" (?=-)", line)
        assert set(options) <= present[name], name


def test_released_config_keys_still_exist():
    assert set(released("released_config_keys.txt")) <= set(config_keys(msgspec.inspect.type_info(Config)))
