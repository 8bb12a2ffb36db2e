"""The commands of NQS. Those of NEC's later NQSII and NQSV are in `nqsv`."""

COMMANDS: dict[str, str] = {
    "qsub": "qsub",
    "qstat": "qstat",
    "qstatr": "qstatr",
    "qstatq": "qstatq",
    "qalter": "qalter",
    **dict.fromkeys(
        ("qdel", "qhold", "qrls", "qspnd", "qrsm", "qmove", "qmsg", "qrerun"), "control"
    ),
    "qcat": "qcat",
    "qwait": "qwait",
    "qlimit": "qlimit",
    "qpr": "qpr",
    "qdev": "qdev",
    "qmgr": "qmgr",
}
"""The module of this package that has each command's `main`."""
