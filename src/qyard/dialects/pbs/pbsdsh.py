"""`pbsdsh` and `pbs_tmrsh`: commands on the nodes of the job that calls them."""

from collections.abc import Sequence
from itertools import cycle, islice

from qyard.client.session import exit_status
from qyard.command.context import Context
from qyard.dialects.environment import login
from qyard.dialects.options import Grammar, Option, Options, ignored, refused
from qyard.dialects.pbs import frame
from qyard.dialects.pbs.ids import parse_id
from qyard.dialects.remote import Launcher, first_word
from qyard.model import bounds
from qyard.model.errors import QyardError
from qyard.model.units import parse_integer

GRAMMARS = {
    "pbsdsh": Grammar(
        "pbsdsh [OPTION...] [--] PROGRAM [ARGUMENT...]",
        (
            Option("-c", "COPIES", "so many, not one for each line of the node file"),
            Option("-n", "INDEX", "one copy, on this line of the node file; the first is 0"),
            Option("-h", "HOST", "one copy, on this node"),
            Option("-u", "", "one copy on each node"),
            Option("-s", "", "one after another"),
            Option("-v", "", "report the exit status of every copy"),
            Option("-E", "", "pass on the environment, as always"),
            *frame.COMMON,
            ignored("-o", "", "pbsdsh waits for the copies, and prints their output"),
            refused("-e", "LIST", "export the variables"),
        ),
        permute=False,
    ),
    "pbs_tmrsh": Grammar(
        "pbs_tmrsh [-n] HOST [-n] COMMAND...",
        (
            Option("-n", "", "pass on no input"),
            Option("-l", "USER", "must be the caller"),
            *frame.COMMON,
        ),
        permute=False,
    ),
}


def main(argv: Sequence[str], context: Context) -> int:
    body = _distribute if context.command == "pbsdsh" else _remote_shell
    return frame.run(GRAMMARS[context.command], body, argv, context)


def _launcher(context: Context) -> Launcher:
    if not (job := context.environment.get("PBS_JOBID")):
        raise QyardError("not executing under PBS: this works only inside a job")
    launcher = Launcher(parse_id(job)[0], context)
    launcher.export(context.environment)
    launcher.variables[b"PBS_TASKNUM"] = b"{step_from_one}{rank:4}"
    return launcher


def _remote_shell(options: Options, context: Context) -> int:
    host, *words = options.operands or [""]
    options = options.then(options.grammar.parse(words))
    if not options.operands:
        raise frame.UsageError("give a host and a command")
    who = login(context)
    if (given := options.last("-l")) and given.value != who.user:
        raise given.error("a task runs as the user of its job")
    launcher, line = _launcher(context), " ".join(options.operands)
    ended = launcher.run(
        [launcher.node(host)],
        [who.shell, "-c", line],
        first_word(line),
        with_input="-n" not in options,
    )
    return exit_status(ended.outcome)


def _distribute(options: Options, context: Context) -> int:
    if not options.operands:
        raise frame.UsageError("no program is named")
    launcher, status = _launcher(context), 0
    copies = _copies(launcher, options, context)
    alone = "-s" in options or len(copies) == 1
    for group in [[each] for each in copies] if alone else [copies]:
        launcher.variables[b"PBS_VNODENUM"] = b"%d" % group[0][0] if alone else b"{rank}"
        nodes = [node for _, node in group]
        ended = launcher.run(nodes, options.operands, options.operands[0], with_input=False)
        for (index, _), code in zip(group, ended.ranks, strict=False):
            if code or "-v" in options:
                context.warn(f"pbsdsh: task {index} exit status {256 - code if code < 0 else code}")
        status = max(status, exit_status(ended.outcome))
    return status


def _copies(launcher: Launcher, options: Options, context: Context) -> list[tuple[int, str]]:
    """The number and the node of each."""
    if len({given.spelling for given in options.all("-c", "-n", "-h")}) > 1:
        raise frame.UsageError("give only one of -c, -n and -h")
    if "-h" in options:
        return [(0, launcher.node(options.text("-h")))]
    with open(context.environment.get("PBS_NODEFILE", ""), errors="replace") as file:
        lines = [launcher.node(name) for name in file.read().split()]
    if "-u" in options or not lines:
        lines = [share.node for share in launcher.task.allocation]
    if "-n" in options:
        index = options.parsed("-n", lambda text: parse_integer(text, 0, bounds.CPUS), 0)
        return [(index, lines[index % len(lines)])]
    count = options.parsed("-c", lambda text: parse_integer(text, 1, bounds.CPUS), len(lines))
    return list(enumerate(islice(cycle(lines), count)))
