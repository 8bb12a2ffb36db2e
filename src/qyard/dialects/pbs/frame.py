"""What every command does alike: `--help`, `--version`, and failing in PBS's words."""

from collections.abc import Callable, Sequence

from qyard.command.context import Context
from qyard.dialects.options import Grammar, Option, OptionError, Options
from qyard.model.errors import Cause, QyardError
from qyard.model.version import __version__

USAGE = 2
PRO_VERSION = f"PBSPro_23.06.06+qyard.{__version__}"
"""Tools choose OpenPBS's syntax over Torque's by the word at its start."""
TORQUE_VERSION = f"6.1.3+qyard.{__version__}"

COMMON = (
    Option("--help", "", "show the options"),
    Option("--version", "", "show the version"),
)

_LIMITS = (15036, "Job violates queue and/or server resource limits")
_ERRORS = {
    Cause.UNKNOWN_JOB: (15001, "Unknown Job Id"),
    Cause.DENIED: (15007, "Unauthorized Request"),
    Cause.WRONG_STATE: (15016, "Request invalid for state of job"),
    Cause.UNKNOWN_QUEUE: (15018, "Unknown queue"),
    Cause.QUEUE_DISABLED: (15021, "Queue is not enabled"),
    Cause.UNKNOWN_RESOURCE: (15035, "Unknown resource"),
    Cause.UNKNOWN_FEATURE: (15035, "Unknown resource"),
    Cause.TOO_MANY_NODES: _LIMITS,
    Cause.TOO_MANY_GPUS: _LIMITS,
    Cause.TOO_MANY_CPUS: _LIMITS,
    Cause.TOO_MUCH_MEMORY: _LIMITS,
    Cause.TOO_MUCH_TIME: _LIMITS,
    Cause.TOO_MUCH_RESOURCE: _LIMITS,
    Cause.BUSY: (15044, "Resource temporarily unavailable"),
    Cause.BAD_DEPENDENCY: (15054, "Invalid Job Dependency"),
    Cause.UNKNOWN_NODE: (15062, "Unknown node"),
    Cause.UNKNOWN_RESERVATION: (15084, "Unknown Reservation Id"),
    Cause.ENDED: (15139, "Job has finished"),
}


class UsageError(QyardError):
    pass


def is_torque(context: Context) -> bool:
    return context.dialect == "torque"


def version(context: Context) -> str:
    return TORQUE_VERSION if is_torque(context) else PRO_VERSION


def run(
    grammar: Grammar,
    body: Callable[[Options, Context], int],
    argv: Sequence[str],
    context: Context,
) -> int:
    try:
        options = grammar.parse(argv)
        if "--help" in options:
            context.print(*grammar.help())
        elif "--version" not in options:
            if context.command != "qsub":  # Its warnings go with the job.
                context.advise(options.warnings)
            return body(options, context)
        elif is_torque(context):
            context.warn(f"Version: {TORQUE_VERSION}")
        else:
            context.print(f"pbs_version = {PRO_VERSION}")
    except (OptionError, UsageError) as error:
        context.warn(f"{context.command}: {error}")
        if isinstance(error, UsageError):
            context.warn(f"usage: {grammar.usage}")
        return USAGE
    except QyardError as error:
        return complain(context, error.cause, str(error))
    return 0


def is_over_limits(cause: Cause) -> bool:
    return _ERRORS.get(cause) == _LIMITS


def error_number(context: Context, cause: Cause) -> int:
    number = _ERRORS.get(cause, (1, ""))[0]
    # Torque has two more errors than OpenPBS after this one.
    return number + 2 * (is_torque(context) and number > _ERRORS[Cause.DENIED][0])


def exit_status(context: Context, cause: Cause) -> int:
    return error_number(context, cause) % 256


def complain(context: Context, cause: Cause, detail: str, job: str = "") -> int:
    """Print PBS's words for a failure and then qyard's own. Returns PBS's exit status."""
    torque = is_torque(context)
    if torque and cause is Cause.ENDED:
        cause, detail = Cause.WRONG_STATE, "it is COMPLETE"
    words = _ERRORS.get(cause, (1, ""))[1]
    if job and cause in (Cause.UNKNOWN_JOB, Cause.ENDED):
        words, detail = words + " Error" * torque, ""
    elif cause is Cause.UNREACHABLE:
        words = "cannot connect to server"
    parts = context.command, words and f"{words} {job}".strip(), detail
    context.warn(": ".join(filter(None, parts)))
    return exit_status(context, cause)
