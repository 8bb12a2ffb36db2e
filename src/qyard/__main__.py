from qyard.cli.main import plain_entry

plain_entry()
