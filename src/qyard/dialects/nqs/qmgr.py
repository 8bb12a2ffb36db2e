"""`qmgr`."""

from collections.abc import Iterator, Sequence
from functools import partial

from qyard.command.context import Context
from qyard.dialects.nqs import control, frame, limits, qmgr_devices, qmgr_queues, requests
from qyard.dialects.nqs.qmgr_language import commands, items, keyword, split_command
from qyard.dialects.nqs.qmgr_queues import Command, changed_list, setter
from qyard.dialects.nqs.queues import Queues
from qyard.dialects.options import Grammar, Options
from qyard.model import actions, bounds
from qyard.model.ceilings import CEILINGS
from qyard.model.errors import Cause, QyardError
from qyard.model.text import printable, quoted
from qyard.model.validation import check_length

GRAMMAR = Grammar("qmgr [COMMAND...]", frame.COMMON, getopt=False, permute=False)

_ROLES = {"m": "managers", "o": "operators"}


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, _manage, argv, context)


def _manage(options: Options, context: Context) -> int:
    """A command that fails does not keep the later ones from running."""
    status = 0
    for origin, line in [("", " ".join(options.operands))] if options.operands else _lines(context):
        try:
            for words in commands(line):
                name, arguments = split_command(words, _COMMANDS)
                if name in ("exit", "quit"):
                    return status
                _carry_out(name, arguments, context)
        except QyardError as error:
            context.warn(f"qmgr: {origin}{error}")
            status = 1
    return status


def _lines(context: Context) -> Iterator[tuple[str, str]]:
    """A line that ends in a backslash goes on in the next."""
    prompts, number, begun = context.stdin.isatty(), 0, ""
    context.stdin.reconfigure(encoding="utf-8-sig", errors="replace", newline=None)
    while True:
        if prompts:
            context.stdout.write("Mgr: ")
            context.stdout.flush()
        line, number = context.stdin.readline(bounds.SCRIPT_BYTES), number + 1
        check_length("command", len(begun + line), bounds.SCRIPT_BYTES - 1)
        if "\0" in line:
            raise QyardError("the input is binary, or text in UTF-16: save it as UTF-8")
        if line.rstrip().endswith("\\"):
            begun += line.rstrip()[:-1] + " "
            continue
        yield "" if prompts else f"line {number}: ", begun + line
        if not line:
            return
        begun = ""


def _carry_out(name: str, arguments: list[str], context: Context) -> None:
    command = _COMMANDS[name]
    forms = command.arguments.split()
    most = len(arguments) if command.arguments.endswith("...]") else len(forms)
    if not sum(not form.startswith("[") for form in forms) <= len(arguments) <= most:
        raise QyardError(f"write: {name} {command.arguments}".rstrip())
    try:
        command.act(context, *arguments)
    except QyardError as error:
        # A site's set-up script is the first thing that a new cluster sees.
        if error.cause is not Cause.UNREACHABLE or not name.startswith(("create", "add")):
            raise
        context.client.start()
        command.act(context, *arguments)


def _show_queues(context: Context, *names: str, full: bool) -> None:
    queues = Queues(context)
    for name in queues.named(names or ["@"]):
        context.print(*(queues.in_full if full else queues.heading)(name), "")


def _show_managers(context: Context) -> None:
    settings = context.client.status().settings
    context.print(
        *(f"{user}:{k}" for k, role in _ROLES.items() for user in getattr(settings, role))
    )


def _show_parameters(context: Context) -> None:
    settings = context.client.status().settings
    context.print(
        f"Host = {settings.cluster_name}",
        f"Default batch_request queue = {settings.default_queue}",
        f"Default print_request queue = {settings.default_device_queue or 'none'}",
        f"Default print_request forms = {settings.default_form or 'none'}",
        f"Grace between SIGTERM and SIGKILL = {settings.kill_grace} seconds",
        "Shell strategy = FREE",
        *(f"File system group {n} = {printable(p)}" for n, p in settings.file_system_group.items()),
    )


def _change_managers(context: Context, *words: str, adds: bool) -> None:
    entries = [entry.rpartition(":") for entry in items(" ".join(words))]
    for user, _, letter in entries:
        if not user or letter.lower() not in _ROLES:
            raise QyardError(f"{quoted(user or letter)} needs a role: write USER:m or USER:o")
    settings = context.client.status().settings
    for letter, role in _ROLES.items():
        if named := [user for user, _, given in entries if given.lower() == letter]:
            users = changed_list(getattr(settings, role), named, adds=adds)
            context.client.configure(role, ",".join(users) or None)


def _set_shell_strategy(_: Context, strategy: str, *__: str) -> None:
    if keyword(strategy, ("free", "fixed", "login")) != "free":
        raise QyardError("the only strategy is free: a script's #! line or qsub -s names its shell")


def _on_requests(action: actions.Action | None) -> Command:
    def act(context: Context, *ids: str) -> None:
        for ref in list(map(requests.parse_id, items(" ".join(ids)))):
            requests.apply(action, ref, context) if action else control.release(ref, context)

    return Command("ID [ID...]", act)


def _move(context: Context, request: str, queue: str) -> None:
    requests.apply(actions.Alter({"queue": queue}), requests.parse_id(request), context)


def _shut_down(context: Context) -> None:
    from qyard.client import daemons

    if context.client.home.is_site:
        raise QyardError("a site is stopped by root, with: qyard down", Cause.DENIED)
    daemons.stop(context.client.home)


def _usages() -> list[str]:
    listed = (f"{name} {each.arguments}".rstrip() for name, each in _LISTED.items())
    return [*listed, "set [standard] per_request|per_process LIMIT (VALUE) QUEUE"]


def _keywords(*, per_process: bool) -> tuple[str, ...]:
    of_scope = (name for name, each in CEILINGS.items() if each.per_process is per_process)
    return tuple(limits.NAMES[name].keyword for name in of_scope)


def _help(context: Context, *words: str) -> None:
    start = " ".join(words).lower()
    if not (lines := [usage for usage in _usages() if usage.startswith(start)]):
        raise QyardError(f"no command starts with {quoted(start)}")
    context.print(*lines)
    if "set".startswith(start):
        context.print(*(f"{title}: {', '.join(names)}" for title, names in _LIMITS.items()))


_LISTED: dict[str, Command] = {
    **qmgr_queues.COMMANDS,
    **qmgr_devices.COMMANDS,
    "set default batch_request queue": setter("default_queue", "QUEUE"),
    "set shell_strategy": Command("free [SHELL]", _set_shell_strategy),
    "add managers": Command("USER:m|o [USER:m|o...]", partial(_change_managers, adds=True)),
    "delete managers": Command("USER:m|o [USER:m|o...]", partial(_change_managers, adds=False)),
    "hold request": _on_requests(actions.PutOnHold("operator")),
    "release request": _on_requests(None),
    "delete request": _on_requests(actions.Cancel()),
    "move request": Command("ID QUEUE", _move),
    "show queue": Command("[QUEUE...]", partial(_show_queues, full=False)),
    "show long queue": Command("[QUEUE...]", partial(_show_queues, full=True)),
    "show managers": Command("", _show_managers),
    "show parameters": Command("", _show_parameters),
    "shutdown": Command("", _shut_down),
    "help": Command("[WORD...]", _help),
    **dict.fromkeys(("exit", "quit"), Command("", lambda _: None)),
}
_COMMANDS = _LISTED | qmgr_queues.LIMIT_COMMANDS
_LIMITS = {
    "LIMIT, per request": _keywords(per_process=False),
    "LIMIT, per process": _keywords(per_process=True),
}
FIELDS = {"Commands": tuple(_usages()), **_LIMITS}
