"""What PBS's commands remember, by its key among a job's labels or the `label` settings."""

WORKDIR = "pbs.workdir"
HOST = "pbs.host"
EXPORTED = "pbs.exported"
"""The names given to `-v`."""
JOIN = "pbs.join"
DEPENDENCIES_EXPECTED = "pbs.dependencies_expected"
"""How many a job with `depend=on:COUNT` has once it may be released."""

COMMENT = "pbs.comment"
KEEP_COMPLETED = "pbs.keep_completed"
HISTORY_DURATION = "pbs.job_history_duration"
