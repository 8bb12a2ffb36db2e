"""From qsub's options and a script's `#PBS` lines to a job."""

import os
import re
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from qyard.command.context import Context
from qyard.command.scripts import Script
from qyard.dialects import posix
from qyard.dialects.directives import Syntax, read_directives
from qyard.dialects.nqs import frame, job_options, limits, submission
from qyard.dialects.options import Given, Grammar, Option, Options, refused
from qyard.model import bounds, ceilings
from qyard.model.errors import QyardError
from qyard.model.indices import Indices
from qyard.model.spec import Submission
from qyard.model.templates import literal
from qyard.model.text import quoted, unknown
from qyard.model.units import parse_flag, parse_integer

_LIMITS = {
    "cpunum_job": "cpus",
    "memsz_job": "memory",
    "cputim_job": "cpu_time",
    "coresz_prc": "process_core",
    "cputim_prc": "process_cpu_time",
    "datasz_prc": "process_data",
    "filenum_prc": "process_open_files",
    "filesz_prc": "process_file_size",
    "stacksz_prc": "process_stack",
    "vmemsz_prc": "process_memory",
    "memsz_prc": "process_memory",
}
RESOURCES = ("elapstim_req", "gpunum_job", *_LIMITS)
_OF_HOST = {f"--{name}-lhost": f"{name}_job" for name in ("cpunum", "gpunum", "memsz", "cputim")}
_NAME_LENGTH = 63
_IN_PATHS = {b"%s": b"{job}", b"%r": submission.REQUEST_ID, b"%j": b"0", b"%%": b"%"}

GRAMMAR = Grammar(
    "qsub [OPTION...] [SCRIPT]",
    (
        Option("-N", "NAME", "the request's name, of up to 63 characters"),
        Option("-q", "QUEUE[@HOST]", "the queue"),
        Option("-b", "NODES", "so many nodes; the script runs on the first"),
        Option("-T", "MPI", "such as openmpi or intmpi; mpirun finds the nodes with any"),
        Option("-l", "RESOURCE=VALUE,...", "what it needs, on each node; may be repeated"),
        *(Option(flag, "VALUE", f"the same as -l {name}") for flag, name in _OF_HOST.items()),
        Option("--exclusive", "", "share its nodes with no other request"),
        Option("-A", "ACCOUNT", "the account to charge"),
        Option("-y", "RESERVATION", "run in this reservation"),
        Option("-o", "PATH", "the file for stdout; %s is the request's number and %r its id"),
        Option("-e", "PATH", "the file for stderr"),
        Option("-j", "o|e|n", "join both streams in the file of this one"),
        Option("-v", "NAME[=VALUE],...", "pass on these variables"),
        Option("-V", "", "pass on the whole environment"),
        Option("-S", "SHELL", "runs the script, whatever its #! line says"),
        Option("-a", "TIME", "start no earlier than [[[[CC]YY]MM]DD]hhmm[.SS]"),
        Option("-p", "PRIORITY", "from -1024 to 1023"),
        Option("-r", "y|n", "whether it may be run again; y unless given"),
        Option("-m", "abe|n", "mail when it fails, begins or ends"),
        Option("-M", "ADDRESS,...", "who gets the mail"),
        Option("-h", "", "hold it until qrls"),
        Option("-z", "", "do not print the id"),
        *frame.COMMON,
        refused("--venode --venum-lhost", "N", "there are no vector engines"),
        refused("-t", "INDICES", "use: qyard submit --array INDICES SCRIPT"),
    ),
)
_SYNTAX = Syntax(prefix="#PBS", indented=True, continuation=True)


def from_script(
    script: Script, arguments: Sequence[str], array: tuple[Indices, ...], context: Context
) -> Submission:
    return describe(with_directives(script, Options(GRAMMAR)), script, arguments, array, context)


def with_directives(script: Script, command_line: Options) -> Options:
    return read_directives(script, _SYNTAX, GRAMMAR).then(command_line)


def describe(
    options: Options,
    script: Script,
    arguments: Sequence[str],
    array: tuple[Indices, ...],
    context: Context,
) -> Submission:
    warnings = options.warnings.copy()
    fields = _attributes(options) | _resources(options, warnings)
    fields |= _outputs(options, bool(array), context)
    environment = submission.environment("PBS_O_", context, everything="-V" in options)
    environment |= {"PBS_ENVIRONMENT": "PBS_BATCH"} | posix.exported(options, context, warnings)
    variables = {
        b"PBS_JOBID": b"{node_index}:" + submission.REQUEST_ID,
        b"PBS_JOBNAME": b"{name}",
        b"PBS_QUEUE": b"{queue}",
        b"PBS_NODEFILE": b"{tmpdir}/.nodefile",
    }
    job = submission.assemble(
        script, arguments, array, fields, warnings, environment, variables, context
    )
    return replace(job, holds=("user",)) if "-h" in options else job


def _name(text: str) -> bytes:
    if len(text) > _NAME_LENGTH:
        raise QyardError(f"a request's name has at most {_NAME_LENGTH} characters")
    return job_options.name(text)


def _attributes(options: Options) -> dict[str, Any]:
    if (given := options.last("-T")) and given.value == "distrib":
        raise given.error("the script runs once; for a copy on each node, call qyard step in it")
    return {
        field: given.parsed(parse)
        for flag, field, parse in (
            ("-N", "name", _name),
            ("-q", "queue", str),
            ("-A", "account", str),
            ("-y", "reservation", str),
            ("-S", "shell", os.fsencode),
            ("-a", "start_after", lambda text: posix.moment(text, time.time())),
            ("-p", "priority", lambda text: parse_integer(text, -1024, 1023)),
            ("-r", "rerunnable", parse_flag),
            ("-m", "mail_events", posix.mail_events),
            ("-M", "mail_to", lambda text: tuple(posix.split_list(text))),
            ("--exclusive", "exclusive", lambda _: True),
        )
        if (given := options.last(flag))
    }


def _resources(options: Options, warnings: list[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    asked: dict[str, int | None] = {}

    def take(given: Given, text: str) -> None:
        flag = given.option.names
        for item in (
            [f"{_OF_HOST[flag]}={text}"] if flag in _OF_HOST else re.split(r",\s*(?=\w+=)", text)
        ):
            name, _, value = item.partition("=")
            if name == "elapstim_req":
                limit = limits.value_of(ceilings.CEILINGS["cpu_time"], given, warnings, value)
                fields["time_limit"] = limit or 0
            elif name == "gpunum_job":
                fields["gpus"] = parse_integer(value, 0, bounds.GPUS_PER_NODE)
            elif name in _LIMITS:
                ceiling = ceilings.CEILINGS[_LIMITS[name]]
                asked[ceiling.name] = limits.value_of(ceiling, given, warnings, value)
            else:
                raise unknown("resource", name, RESOURCES)

    for given in options.all("-l", *_OF_HOST):
        given.parsed(partial(take, given))
    fields |= ceilings.spec_changes(asked)
    if (count := options.parsed("-b", job_options.node_count, 1)) > 1:
        fields |= job_options.on_nodes(count, fields.get("cpus") or 1)
    return fields


def _outputs(options: Options, array: bool, context: Context) -> dict[str, Any]:
    paths = {kind: job_options.default_path(kind, array, context) for kind in ("stdout", "stderr")}
    for kind, flag in (("stdout", "-o"), ("stderr", "-e")):
        if given := options.last(flag):
            path = literal(os.fsencode(given.value))
            path = re.sub(rb"%[srj%]", lambda found: _IN_PATHS[found[0]], path)
            paths[kind] = os.path.join(literal(os.fsencode(context.directory)), path)
            if given.value.endswith("/") or os.path.isdir(context.path(given.value)):
                paths[kind] = os.path.join(paths[kind], job_options.default_name(kind, array))
    if (given := options.last("-j")) is None or given.value == "n":
        return paths
    if given.value not in ("o", "e", "oe", "eo"):
        raise given.error(f"{quoted(given.value)} is none of o, e and n")
    return {"stdout": paths["stdout" if given.value[0] == "o" else "stderr"], "stderr": b""}
