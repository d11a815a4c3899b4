"""Writes a config. The standard library only reads TOML."""

from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from railwatch.config import Config


def config_toml(config: Config, absolute: bool = True) -> str:
    """Only what differs from the defaults."""

    def plain(value: Config) -> dict[str, Any]:
        return dict(
            msgspec.to_builtins(value, enc_hook=lambda path: str(Path(path).absolute() if absolute else path))
        )

    return tomli_w.dumps(_differences(plain(config), plain(Config()) | {"broker": {}}))


def _differences(table: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _differences(value, defaults.get(key, {})) if isinstance(value, dict) else value
        for key, value in table.items()
        if value != defaults.get(key)
    }
