"""The commands of OpenPBS and Torque."""

COMMANDS: dict[str, str] = {
    "qsub": "qsub",
}
"""The module of this package that has each command's `main`."""
