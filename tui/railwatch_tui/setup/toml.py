"""Writes a config. The standard library only reads TOML."""

from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from railwatch.config import Config


def config_toml(config: Config, absolute: bool = True) -> str:
    """What differs from the defaults, and always the broker's URL."""
    settings = settings_in(config, absolute)
    settings["broker"] = {"url": config.broker.url} | settings.get("broker", {})
    return tomli_w.dumps({key: settings[key] for key in Config.__struct_fields__ if key in settings})


def settings_in(config: Config, absolute: bool = True) -> dict[str, Any]:
    """What differs from the defaults, as TOML's tables and values."""

    def plain(value: Config) -> dict[str, Any]:
        return dict(
            msgspec.to_builtins(value, enc_hook=lambda path: str(Path(path).absolute() if absolute else path))
        )

    return _differences(plain(config), plain(Config()))


def ignored_keys(given: Config, used: Config) -> list[str]:
    """The keys that the user has set, but whose values are not the ones in use."""
    in_use = _by_dotted_key(used)
    return [key for key, value in _by_dotted_key(given).items() if in_use.get(key) != value]


def _by_dotted_key(config: Config) -> dict[str, object]:
    values: dict[str, object] = {}
    for name, value in settings_in(config).items():
        if isinstance(value, dict):
            values |= {f"{name}.{key}": inner for key, inner in value.items()}
        else:
            values[name] = value
    return values


def _differences(table: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """TOML has no null, so a key that is not set is left out, in a list of tables too."""
    return {
        key: _value(value, defaults.get(key)) for key, value in table.items() if value != defaults.get(key)
    }


def _value(value: Any, default: Any) -> Any:
    if isinstance(value, dict):
        return _differences(value, default or {})
    if isinstance(value, list):
        return [_value(item, None) for item in value]
    return value
