"""The vocabulary that every other package shares. No I/O, no clock."""
