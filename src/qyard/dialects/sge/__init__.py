"""The commands of Grid Engine."""

COMMANDS: dict[str, str] = {}
"""The module of this package that has each command's `main`."""
