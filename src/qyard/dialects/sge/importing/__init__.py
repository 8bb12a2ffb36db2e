"""The parts of `dump.read`."""
