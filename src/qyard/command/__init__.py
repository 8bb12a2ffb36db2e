"""What every command shares, native or of a dialect."""
