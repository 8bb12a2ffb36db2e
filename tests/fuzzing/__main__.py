"""Fuzz the parsers with atheris, and look for input whose cost grows faster than its length."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path


def load():
    from fuzzing import protocols, texts  # noqa: F401
    from fuzzing.table import TARGETS

    return TARGETS


def fuzz(name, seconds, directory):
    import atheris

    with atheris.instrument_imports(include=["qyard"]):
        target = load()[name]
    corpus, words, room = (directory / each for each in ("corpus", "words", "room"))
    corpus.mkdir(), room.mkdir()
    for number, sample in enumerate(target.samples):
        (corpus / str(number)).write_bytes(sample)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word[:60]) for word in target.words)
    words.write_text("".join(f'"{word}"\n' for word in escaped))
    flags = f"-max_total_time={seconds} -timeout=10 -dict={words} -artifact_prefix={directory}/"
    atheris.Setup([name, str(corpus), *flags.split()], lambda data: target.accepts(data, room))
    atheris.Fuzz()


def examine(name, options):
    """In a process of its own, because libFuzzer ends that. True if nothing was found."""
    from fuzzing.growth import outgrowing

    with tempfile.TemporaryDirectory(prefix="qyard-test-", dir="/dev/shm") as directory:
        if options.growth:
            found = list(outgrowing(load()[name], Path(directory)))
            print(f"{name}: {'; '.join(found) or 'linear'}", flush=True)
            return not found
        command = [sys.executable, "-m", "fuzzing", name, f"--seconds={options.seconds}"]
        ran = subprocess.run([*command, f"--in={directory}"], capture_output=True, check=False)
        said = os.fsdecode(ran.stdout + ran.stderr).splitlines()
        print(f"{name}: {said[-1]}", flush=True)
        if ran.returncode:
            print(*(os.fsdecode(ran.stdout).splitlines() or said)[-30:], sep="\n")
            print(*(f"Its input: {p.read_bytes()!r}" for p in Path(directory).glob("*-*")))
        return not ran.returncode


parser = argparse.ArgumentParser(prog="bin/prove fuzzing", description=__doc__)
parser.add_argument("targets", nargs="*", help="all, unless some are named")
parser.add_argument("--seconds", type=int, default=60, help="for each")
parser.add_argument("--growth", action="store_true", help="measure cost in place of fuzzing")
parser.add_argument("--in", dest="directory", type=Path, help=argparse.SUPPRESS)
options = parser.parse_args()
if options.directory:
    fuzz(*options.targets, options.seconds, options.directory)
if unknown := set(options.targets) - load().keys():
    parser.error(f"there is no target {min(unknown)}; there are {', '.join(load())}")
raise SystemExit([examine(name, options) for name in options.targets or load()].count(False) > 0)
