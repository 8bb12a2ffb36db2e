"""From a script and the options of its several sources to a job."""

import os
import re
from collections.abc import Sequence

from msgspec.structs import replace

from qyard.client.jobs import command_summary, default_name, packed
from qyard.command.context import Context
from qyard.command.scripts import Script
from qyard.dialects.directives import Syntax, read_directives, split_words
from qyard.dialects.environment import login, past_profile
from qyard.dialects.options import Given, OptionError, Options, Problem
from qyard.dialects.sge import labels, paths, variables
from qyard.dialects.sge.frontend import bad_value, grammar, unable
from qyard.dialects.sge.job_options import ALTERABLE, AT_SUBMISSION
from qyard.dialects.sge.placement import not_a_number
from qyard.dialects.sge.request import EXIT_AGAIN, EXIT_ERROR, Request, is_yes
from qyard.dialects.sge.site import Site
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.indices import Indices, normalise
from qyard.model.spec import JobSpec, Payload, Submission
from qyard.model.task import State
from qyard.model.text import printable, quoted

GRAMMAR = grammar(
    "qsub [OPTION...] [SCRIPT | - | -b y COMMAND] [ARGUMENT...]",
    *ALTERABLE,
    *AT_SUBMISSION,
    permute=False,
)

_SYNTAX = Syntax(prefix="#$", whole_file=True, needs_dash=True, variables=paths.VARIABLES)
_SIGKILL = 9
_NO_NOTICES: dict[str, bytes] = {State.CANCELLED: b"", State.SIGNALLED: b""}
_DEEPEST_FILE = 8


def from_script(
    script: Script, arguments: Sequence[str], array: tuple[Indices, ...], context: Context
) -> Submission:
    options = gather(defaults(context), script, Options(GRAMMAR), context)
    return build(options, script, arguments, array, Site(context.client), context)


def defaults(context: Context) -> Options:
    """Those of the cluster, then the user, then the directory."""
    result = Options(GRAMMAR)
    files = (
        os.path.join(context.client.home.path, "sge_request"),
        os.path.join(login(context).home, ".sge_request"),
        context.path(".sge_request"),
    )
    for path in dict.fromkeys(files):
        if os.path.isfile(path):
            result = result.then(_read_file(path))
    return result


def _read_file(path: str) -> Options:
    try:
        with open(path, "rb") as file:
            lines = os.fsdecode(file.read(bounds.SCRIPT_BYTES)).splitlines()
    except OSError as error:
        raise QyardError(
            f"cannot read options from {quoted(path, 200)}: {error.strerror}"
        ) from None
    result = Options(GRAMMAR)
    for number, line in enumerate(lines, start=1):
        origin = f"{printable(path)}, line {number}"
        found = GRAMMAR.parse(split_words(line, origin), origin)
        if found.operands:
            word = found.operands[0]
            raise OptionError(Problem.STRAY_WORD, word, f"{quoted(word)} is no option", origin)
        result = result.then(found)
    return result


def with_files(options: Options, context: Context, depth: int = 0) -> Options:
    """With the options of each `-@` in its place."""
    result = Options(GRAMMAR, [], options.operands, options.warnings.copy())
    for given in options.given:
        if given.spelling != "-@":
            result.given.append(given)
        elif depth == _DEEPEST_FILE:
            raise given.error("the files of options include one another")
        else:
            included = with_files(_read_file(context.path(given.value)), context, depth + 1)
            result.given += included.given
            result.warnings += included.warnings
    return result


def gather(first: Options, script: Script | None, last: Options, context: Context) -> Options:
    """The defaults, the script's directives and the command line, in rising precedence."""
    sources = [first, last]
    if script:
        syntax = replace(_SYNTAX, prefix=first.then(last).text("-C", _SYNTAX.prefix))
        sources.insert(1, read_directives(script, syntax, GRAMMAR))
    result = Options(GRAMMAR)
    hard = Given(GRAMMAR.by_name["-hard"], "-hard", (), "")  # -soft ends with its source.
    for source in sources:
        result.given.append(hard)
        result = result.then(with_files(source, context))
    cleared = [at for at, given in enumerate(result.given) if given.spelling == "-clear"]
    del result.given[: max(cleared, default=0)]
    return result


def build(
    options: Options,
    script: Script | None,
    arguments: Sequence[str],
    array: tuple[Indices, ...],
    site: Site,
    context: Context,
) -> Submission:
    """Without a script, `arguments` is the command."""
    if not array and (given := options.last("-t")):
        array = normalise([task_range(given)])
    if (given := options.last("-pty")) and is_yes(options, "-pty"):
        raise given.error("y is not supported: a batch job has no terminal")
    if script and script.path and is_yes(options, "-b"):
        arguments, script = [script.path, *arguments], None
    words = tuple(map(os.fsencode, arguments))
    request = Request(options, bool(array), site, context)
    spec = request.apply(_plain_spec(options, script, words, bool(array), context))
    if script is None and not is_yes(options, "-shell", True):
        spec = replace(spec, shell=b"")
    spec = replace(spec, warnings=(*options.warnings, *request.warnings))
    payload = Payload(
        argv=words,
        script=script.text if script else None,
        environment=packed(variables.environment(options, context)),
        variables=variables.templates(spec, array, context),
        files=variables.HOST_FILE if "-pe" in options else {},
        notices=_NO_NOTICES,
    )
    payload = past_profile(payload, context)
    return Submission(spec, payload, array, ("user",) if "-h" in options else ())


def _plain_spec(
    options: Options, script: Script | None, words: tuple[bytes, ...], array: bool, context: Context
) -> JobSpec:
    remembered = {}
    if script:
        command = os.fsencode(script.path)
        name = default_name(command) if command else b"STDIN"
    else:
        command, program = command_summary(words), (words[0].split() or [b""])[0]
        name = default_name(program)
        remembered[labels.BINARY] = program[: bounds.PATH_BYTES]
    if names := variables.named(options):
        remembered[labels.VARIABLES] = os.fsencode(",".join(names))
    home = os.fsencode(login(context).home)
    if not (options.last("-cwd", "-wd") or os.path.isdir(home)):
        raise QyardError(f"the job would start in {quoted(home)}, which does not exist: use -cwd")
    return JobSpec(
        name=name,
        command=command,
        directory=home,
        labels=remembered,
        stdout=paths.output("", b"o", name, home, array, context),
        stderr=paths.output("", b"e", name, home, array, context),
        append=True,
        shell=b"" if script else b"/bin/sh",
        umask=context.umask,
        stop_signal=_SIGKILL,
        requeue_on_exit=(EXIT_AGAIN,),
        hold_on_exit=(EXIT_ERROR,),
    )


def task_range(given: Given) -> Indices:
    """As it was written: its last index need not be on a step."""
    text = given.value
    match = re.fullmatch(
        r"([0-9]{1,18})(?:-([0-9]{1,18})(?::([0-9]{1,18}))?|,([0-9]{1,18}))?", text
    )
    if not match:
        message = f"{quoted(text)} is not one range such as 1-100 or 1-9:2"
        if "%" in text:
            message += "; limit the tasks that run at once with -tc"
        if text[:1].isdigit():
            raise given.error(message)
        raise bad_value(given, message, not_a_number(text), 7)
    first, last = sorted((int(match[1]), int(match[2] or match[4] or match[1])))
    step = (last - first or 1) if match[4] else int(match[3] or 1)
    if not step:
        original = "qsub: Negative or zero step in range is not allowed"
        raise bad_value(given, "the step must be at least 1", original, 7)
    if not first:
        original = unable("job rejected: 0 is an invalid task id")
        raise bad_value(given, "tasks are numbered from 1", original)
    return Indices(first, last, step)
