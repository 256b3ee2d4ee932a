"""pytest's `pythonpath` setting, for commands that run without pytest."""

import configparser
import shlex
import sys
import tomllib
from pathlib import Path
from typing import Any

# In pytest's order of precedence, with the section that holds its settings.
_CONFIG_FILES = (
    ("pytest.toml", "pytest"),
    (".pytest.toml", "pytest"),
    ("pytest.ini", "pytest"),
    (".pytest.ini", "pytest"),
    ("pyproject.toml", "tool.pytest"),
    ("tox.ini", "pytest"),
    ("setup.cfg", "tool:pytest"),
)


def apply_pytest_pythonpath(start: Path) -> None:
    """Prepend to `sys.path` the `pythonpath` of the nearest pytest configuration at or above `start`."""
    for directory in (start, *start.parents):
        for filename, section in _CONFIG_FILES:
            settings = _read_section(directory / filename, section)
            if settings is not None:
                entries = settings.get("pythonpath", [])
                entries = shlex.split(entries) if isinstance(entries, str) else entries
                sys.path[:0] = [str(directory / entry) for entry in entries]
                return


def _read_section(path: Path, section: str) -> Any:
    """Return the settings in `section` of a TOML or INI file, or None if either is absent or invalid."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix != ".toml":
            parser = configparser.ConfigParser(interpolation=None)
            parser.read_string(text)
            return parser[section]
        settings = tomllib.loads(text)
        for key in section.split("."):
            settings = settings[key]
        return settings.get("ini_options", settings)
    except OSError, ValueError, KeyError, configparser.Error:
        return None
