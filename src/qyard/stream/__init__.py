"""The byte stream between a job and the command that waits for it."""
