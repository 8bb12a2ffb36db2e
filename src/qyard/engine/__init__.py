"""Every change of a cluster's state. No I/O, no clock: see `cluster` for the contract."""
