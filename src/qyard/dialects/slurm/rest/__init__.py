"""The bodies of slurmrestd's requests and replies. `web.slurm` has the routes."""

RELEASES = {
    "v0.0.41": "24.05.0",
    "v0.0.42": "24.11.0",
    "v0.0.43": "25.05.0",
    "v0.0.44": "25.11.0",
    "v0.0.45": "26.05.0",
}
"""The versions that are answered, each with the release of Slurm that brought it."""

NEWEST = max(RELEASES)
