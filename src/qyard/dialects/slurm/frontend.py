"""What all the commands share: --help, --version, --clusters and the way they fail."""

from collections.abc import Callable, Sequence

from qyard.command.context import Context, Main
from qyard.dialects.options import Grammar, Option, OptionError, Options, Problem, ignored, refused
from qyard.dialects.slurm import VERSION
from qyard.model.errors import Cause, QyardError
from qyard.model.text import printable

USAGE_STATUS = 255
"""Of the commands that submit; the others exit with 1."""

STANDARD = (
    Option("--help --usage", "", "list the options"),
    Option("-V --version", "", "print the version of Slurm that is followed"),
)
CLUSTERS = Option("-M --clusters --cluster", "NAMES", "this cluster's name, or all")
QUERY = (
    CLUSTERS,
    ignored("-v --verbose", "", "there is no more to tell"),
    ignored("--local --federation", "", "there is one cluster"),
    refused("--json --yaml", "", "qyard's own commands have --json"),
    *STANDARD,
)

Body = Callable[[Options, Context], int]


class Failure(QyardError):
    """A command's last words, in Slurm's terms. `hint` adds the cause or the fix in ours."""

    def __init__(
        self, *lines: str, status: int = 1, hint: str = "", bare: bool = False, quiet: bool = False
    ) -> None:
        super().__init__(hint or "; ".join(lines))
        self.lines, self.status, self.hint = lines, status, hint
        self.bare = bare
        """The lines do not start with `COMMAND: error:`."""
        self.quiet = quiet
        """Slurm's words name the cause, so only a terminal gets the hint."""

    def tell(self, context: Context) -> None:
        for line in self.lines:
            context.warn(line if self.bare else f"{context.command}: error: {line}")
        if self.hint and (not self.quiet or context.stderr.isatty()):
            context.warn(f"{context.command}: {'hint' if self.lines else 'error'}: {self.hint}")


def command(grammar: Grammar, body: Body, *, submits: bool = False) -> Main:
    """A command that submits gives its warnings itself, once the job has them too."""

    def main(argv: Sequence[str], context: Context) -> int:
        try:
            options = grammar.parse(argv)
            if "--help" in options:
                context.print(*grammar.help())
                return 0
            if "--version" in options:
                context.print(f"slurm {VERSION}")
                return 0
            context.advise(() if submits else options.warnings)
            return body(options, context)
        except Failure as error:
            failure = error
        except OptionError as error:
            failure = _option_failure(error, context.command, USAGE_STATUS if submits else 1)
        except QyardError as error:
            failure = Failure(hint=str(error))
            if error.cause is Cause.UNREACHABLE:
                failure.lines = ("Unable to contact slurm controller (connect failure)",)
        failure.tell(context)
        return failure.status

    return main


def _option_failure(error: OptionError, name: str, usage_status: int) -> Failure:
    word, hint = printable(error.word[:200]), str(error)
    long = word.startswith("--")
    match error.problem:
        case Problem.UNKNOWN:
            line = f"unrecognized option '{word}'" if long else f"invalid option -- '{word[1:]}'"
        case Problem.NO_VALUE if long:
            line = f"option '{word}' requires an argument"
        case Problem.NO_VALUE:
            line = f"option requires an argument -- '{word[1:]}'"
        case Problem.UNWANTED_VALUE:
            line = f"option '{word}' doesn't allow an argument"
        case Problem.AMBIGUOUS:
            line = f"option '{word}' is ambiguous"
        case Problem.STRAY_WORD if error.origin:
            line = f"Invalid directive found in batch script: {word}"
            return Failure(line, status=usage_status, hint=hint)
        case _:
            return Failure(hint=hint)
    return Failure(
        f"{name}: {line}",
        *[f'Try "{name} --help" for more information'] * (name != "sacct"),
        status=usage_status,
        hint=hint,
        bare=True,
        quiet=not (error.origin or error.problem is Problem.AMBIGUOUS or hint.endswith("?)")),
    )


def refuse_operands(options: Options) -> None:
    if options.operands:
        raise Failure(f"Unrecognized option: {printable(options.operands[0])}")


def listed(options: Options, name: str) -> list[str]:
    """The items of an option that takes a comma list and may be repeated."""
    items = (item.strip() for given in options.all(name) for item in given.value.split(","))
    return [item for item in items if item]


def named_cluster(options: Options, context: Context) -> str:
    """This cluster's name if --clusters was given, which must then include it."""
    names = listed(options, "--clusters")
    if not names:
        return ""
    ours = context.client.status().settings.cluster_name
    if ours not in names and "all" not in names:
        shown = printable(",".join(names))
        raise Failure(
            f"No cluster '{shown}' known by database.",
            f"'{shown}' can't be reached now, or it is an invalid entry for --cluster.  "
            "Use 'sacctmgr list clusters' to see available clusters.",
            hint=f"this cluster is {ours}; to rename it: qyard config set cluster_name NAME",
        )
    return ours
