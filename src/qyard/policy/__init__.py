"""Who runs next, and where. No I/O, no clock."""
