from qyard.cli.main import entry

entry()
