"""The file that `qyard apply` reads and `qyard export` writes."""
