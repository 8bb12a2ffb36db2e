"""The commands of NEC's NQSII and NQSV, which are NQS with `#PBS` lines."""

COMMANDS: dict[str, str] = {
    "qsub": "qsub",
    "qstat": "qstat",
    "qwait": "qwait",
    **dict.fromkeys(("qdel", "qhold", "qrls"), "control"),
}
"""The module of this package that has each command's `main`."""
