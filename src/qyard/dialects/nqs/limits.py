"""NQS's names for the limits: as options of `qsub` and `qalter`, and as words of `qmgr`."""

from functools import partial
from typing import NamedTuple

from qyard.dialects.nqs import values
from qyard.dialects.options import Given, Option, Options
from qyard.model.ceilings import CEILINGS, NICE, SIZE, TAPES, TIME, Ceiling
from qyard.model.units import parse_integer


class Names(NamedTuple):
    flags: str
    keyword: str


NAMES = {
    "memory": Names("-lM", "memory_limit"),
    "cpu_time": Names("-lT", "cpu_limit"),
    "tmp_space": Names("-lV", "tempfile_limit"),
    TAPES: Names("-lD " + " ".join(f"-lU{letter}" for letter in "abcdefgh"), "tape_limit"),
    "file_space": Names("-lF", "permfile_limit"),
    "open_files": Names("-lO", "openfile_limit"),
    "processes": Names("-lN", "process_limit"),
    "group0_space": Names("-l0 -lX", "fsg0_limit"),
    **{f"group{n}_space": Names(f"-l{n}", f"fsg{n}_limit") for n in (1, 2, 3)},
    "resident_time": Names("-lR", "resident_limit"),
    "process_core": Names("-lc", "corefile_limit"),
    "process_data": Names("-ld", "data_limit"),
    "process_file_size": Names("-lf", "permfile_limit"),
    "process_memory": Names("-lm", "memory_limit"),
    NICE: Names("-ln", "nice_limit"),
    "process_stack": Names("-ls", "stack_limit"),
    "process_cpu_time": Names("-lt", "cpu_limit"),
    "process_working_set": Names("-lw", "working_set_limit"),
    "process_file_space": Names("-lk", "permspace_limit"),
    "process_open_files": Names("-lo", "openfile_limit"),
    "cpus": Names("-c", "ncpu_limit"),
    "process_resident_time": Names("-lr", "resident_limit"),
}


def title(ceiling: Ceiling) -> str:
    return f"Per-{'process' if ceiling.per_process else 'request'} {ceiling.title}"


def flag(ceiling: Ceiling) -> str:
    return NAMES[ceiling.name].flags.split()[0]


def value_word(ceiling: Ceiling) -> str:
    return "SIZE" if ceiling.unit is SIZE else "TIME" if ceiling.unit is TIME else "N"


OPTIONS = tuple(
    Option(NAMES[name].flags, value_word(each), "p" + title(each)[1:])
    for name, each in CEILINGS.items()
)


def read(options: Options, warnings: list[str]) -> dict[str, int | None]:
    """By their names in the core."""
    found: dict[str, int | None] = {}
    for name, ceiling in CEILINGS.items():
        if name == TAPES:
            # Cray has an option for each kind of drive, and here all are of one kind.
            if kinds := {given.spelling: given for given in options.all("-lD")}:
                found[name] = sum(given.parsed(parse_integer) for given in kinds.values()) or None
        elif given := options.last(flag(ceiling)):
            found[name] = given.parsed(partial(value_of, ceiling, given, warnings))
    return found


def value_of(ceiling: Ceiling, given: Given, warnings: list[str], text: str) -> int | None:
    text, comma, second = text.partition(",")
    if comma:
        values.limit(ceiling, second)
        warnings.append(given.warning("the second value is ignored: no warning precedes a limit"))
    if ceiling.name == NICE and parse_integer(text, -20, 19) < 0:
        warnings.append(given.warning("a request cannot have a nice value below 0, so it has 0"))
        return 0
    return values.limit(ceiling, text)
