"""The `qyard` command."""
