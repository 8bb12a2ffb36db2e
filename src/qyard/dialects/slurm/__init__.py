"""The commands of Slurm."""

COMMANDS: dict[str, str] = {}
"""The module of this package that has each command's `main`."""
