"""The commands of Grid Engine."""

COMMANDS: dict[str, str] = {
    "qsub": "qsub",
    "qstat": "qstat",
    "qdel": "qdel",
    "qhold": "qhold",
    "qrls": "qhold",
    "qalter": "qalter",
    "qmod": "qmod",
    "qacct": "qacct",
    "qhost": "qhost",
    "qconf": "qconf",
    "qquota": "qquota",
    "qrsh": "qrsh",
    "qlogin": "qrsh",
    "qsh": "qsh",
    **dict.fromkeys(("qrsub", "qrstat", "qrdel"), "reservations"),
    "qrsh_starter": "starter",
}
"""The module of this package that has each command's `main`."""
