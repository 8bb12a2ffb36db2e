"""A cluster's place on this machine: its directory, sockets, locks and daemons."""
