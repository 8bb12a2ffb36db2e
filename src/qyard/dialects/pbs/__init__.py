"""The commands of OpenPBS and Torque."""

COMMANDS: dict[str, str] = {
    "qsub": "qsub",
    "qstat": "qstat",
    "qselect": "qselect",
    "qalter": "qalter",
    **dict.fromkeys(
        ("qdel", "qhold", "qrls", "qmove", "qsig", "qmsg", "qrerun", "qrun", "qorder"),
        "job_control",
    ),
    **dict.fromkeys(("qstart", "qstop", "qenable", "qdisable"), "queue_control"),
    "qmgr": "qmgr",
    "pbsnodes": "pbsnodes",
    "pbsdsh": "pbsdsh",
    "pbs_tmrsh": "pbsdsh",
    "pbsfs": "pbsfs",
    **dict.fromkeys(("pbs_rsub", "pbs_rstat", "pbs_rdel"), "reservations"),
    "tracejob": "tracejob",
    "pbs_probe": "pbs_probe",
    **dict.fromkeys(("pbs_server", "pbs_sched", "pbs_mom"), "daemons"),
}
"""The module of this package that has each command's `main`."""
