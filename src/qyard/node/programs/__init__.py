"""What errands can run without starting Python anew: each module has `main(run) -> bytes`."""
