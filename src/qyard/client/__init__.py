"""The Python API, through which every command reaches a cluster."""
