"""`qmgr`."""

import re
from collections.abc import Iterable, Iterator, Sequence

from qyard.command.context import Context
from qyard.dialects.options import Grammar, Option, Options
from qyard.dialects.pbs import frame, qmgr_edits, render
from qyard.dialects.pbs import qmgr_language as language
from qyard.dialects.pbs.ids import Server
from qyard.dialects.pbs.qmgr_language import Directive
from qyard.dialects.pbs.site import Site
from qyard.model.errors import Cause, QyardError
from qyard.model.site import Queue
from qyard.model.text import printable, quoted

GRAMMAR = Grammar(
    "qmgr [OPTION...] [SERVER]",
    (
        Option("-c", "DIRECTIVES", "carry these out, not those on stdin"),
        Option("-a", "", "stop at the first error"),
        Option("-e", "", "echo each directive"),
        Option("-n", "", "only check the syntax"),
        Option("-z", "", "print no errors"),
        *frame.COMMON,
    ),
)
FIELDS = {
    "Attributes of the server": qmgr_edits.SERVER_ATTRIBUTES,
    "Attributes of a queue": qmgr_edits.QUEUE_ATTRIBUTES,
    "Attributes of a node": qmgr_edits.NODE_ATTRIBUTES,
}

_EVERY = ("@default", "@active")
_WORDS = {Cause.UNKNOWN_QUEUE: "Unknown queue: ", Cause.DENIED: "Unauthorized Request: "}
_COUNTED: render.Attributes = {"type": "long", "flag": "q"}
_HELP = (
    "create|delete queue|resource NAME [ATTRIBUTE = VALUE,...]",
    "set server|queue|node [NAME] ATTRIBUTE =|+=|-= VALUE,...",
    "unset server|queue|node [NAME] ATTRIBUTE,...",
    "list|print server|queue|node|resource [NAME]",
    "quit",
    *(f"{title}: {', '.join(names)}" for title, names in FIELDS.items()),
)


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, _manage, argv, context)


def _manage(options: Options, context: Context) -> int:
    for name in options.operands:
        Server(context).check_name(name)
    given = [line for each in options.all("-c") for line in each.value.split("\n")]
    status = 0
    for statement in language.statements(given or _typed(context)):
        if "-e" in options:
            context.print(printable(statement))
        try:
            directive = language.parse(statement)
            if directive.verb in ("quit", "exit"):
                break
            if directive.verb == "help":
                context.print(*_HELP)
            elif "-n" not in options:
                _Manager(context).obey(directive)
        except QyardError as error:
            status = frame.exit_status(context, error.cause)
            if "-z" not in options:
                words = _WORDS.get(error.cause, "")
                context.warn(f"qmgr: {printable(statement[:200])}: {words}{error}")
            if "-a" in options or error.cause is Cause.UNREACHABLE:
                break
    return status


def _typed(context: Context) -> Iterator[str]:
    prompt = "Qmgr: " if context.stdin.isatty() else ""
    context.stdin.reconfigure(errors="surrogateescape")
    while True:
        context.stdout.write(prompt)
        context.stdout.flush()
        if not (line := context.stdin.readline()):
            return
        yield line.removeprefix("\ufeff")


class _Manager:
    """For one directive, since the next must see what this one changed."""

    def __init__(self, context: Context) -> None:
        self._context, self._client = context, context.client
        self._site = Site(Server(context), context)
        self._editor = qmgr_edits.Editor(self._site, context)

    def obey(self, directive: Directive) -> None:
        verb, kind, settings = directive.verb, directive.kind, directive.settings
        reading = verb in ("list", "print")
        if kind in ("sched", "hook"):
            if not reading or directive.names:
                raise QyardError(f"{kind} objects are not supported")
            return
        first = "".join(directive.names[:1]).partition(".")[0]
        if kind == "server" and reading and first in self._site.server_attributes():
            # `list server default_queue` names attributes, not a server.
            settings = [*(language.Setting(name, "") for name in directive.names), *settings]
            directive = Directive(verb, kind)
        if not (reading or directive.names or kind == "server"):
            raise QyardError(f"no {kind} is named")
        if verb in ("set", "unset") and not settings:
            raise QyardError("no attribute is named")
        if verb == "delete" and settings:
            raise QyardError("delete takes no attributes; separate names with ','")
        for name in self._names(directive):
            if verb == "list":
                self._context.print(*self._listed(kind, name, settings))
            elif verb == "print":
                self._context.print(*self._printed(kind, name, settings))
            else:
                getattr(self, f"_edit_{kind}")(verb, name, settings)

    def _names(self, directive: Directive) -> list[str]:
        server, status = self._site.server, self._site.status
        if directive.kind == "server":
            for name in set(directive.names) - {*_EVERY}:
                server.check_name(name.removeprefix("@"))
            return [server.name]
        existing = {
            "queue": [queue.name for queue in status.job_queues],
            "node": [node.name for node in status.nodes],
            "resource": list(status.settings.resource),
        }[directive.kind]
        given = (
            "" if name in _EVERY else server.queue_of(name) for name in directive.names or [""]
        )
        return [each for name in given for each in ([name] if name else existing)]

    def _edit_server(self, verb: str, _: str, settings: list[language.Setting]) -> None:
        if verb in ("create", "delete"):
            raise QyardError("the server is started by 'qyard up', and stopped by 'qyard down'")
        for edit in [self._editor.server_edit(setting) for setting in settings]:
            edit()

    def _edit_queue(self, verb: str, name: str, settings: list[language.Setting]) -> None:
        if verb == "delete":
            self._client.remove_queue(name)
        elif verb == "create":
            changes = self._editor.queue_changes(Queue(name), settings)
            self._client.create_queue(name, {"enabled": False, "started": False} | changes)
        else:
            self._client.edit_queue(
                name, self._editor.queue_changes(self._site.queue(name), settings)
            )

    def _edit_node(self, verb: str, name: str, settings: list[language.Setting]) -> None:
        if verb == "create":
            raise QyardError("a node joins the cluster when its agent connects")
        node = self._site.node(name)
        if verb == "delete":
            self._client.remove_node(name)
        for edit in [self._editor.node_edit(node, setting) for setting in settings]:
            edit()

    def _edit_resource(self, verb: str, name: str, settings: list[language.Setting]) -> None:
        qmgr_edits.check_resource_name(name)
        qmgr_edits.check_resource_definition(settings)
        if verb != "create":
            self._check_resource(name)
        elif name in self._site.status.settings.resource:
            raise QyardError(f"resource {name} already exists")
        if verb in ("create", "delete"):
            self._client.configure(f"resource.{name}", "0" if verb == "create" else None)

    def _check_resource(self, name: str) -> None:
        if name not in self._site.status.settings.resource:
            raise QyardError(f"Unknown resource {quoted(name)}", Cause.UNKNOWN_RESOURCE)

    def _listed(self, kind: str, name: str, wanted: list[language.Setting]) -> Iterator[str]:
        site = self._site
        if kind == "server":
            attributes = site.server_attributes()
        elif kind == "queue":
            attributes = site.queue_attributes(site.queue(name))
        elif kind == "node":
            attributes = site.node_attributes(site.node(name))
        else:
            self._check_resource(name)
            attributes = _COUNTED
        shown = dict(_only(wanted, render.flattened(attributes)))
        return render.full(f"{kind.title()} ", [(name, shown)])

    def _printed(self, kind: str, name: str, wanted: list[language.Setting]) -> Iterator[str]:
        """Directives that would make the same again."""
        site = self._site
        if kind == "server":
            if not wanted:
                for resource in site.status.settings.resource:
                    yield from self._printed("resource", resource, [])
                yield from _heading("Create queues and set their attributes.")
                for queue in site.status.job_queues:
                    yield from self._printed("queue", queue.name, [])
            yield from _heading("Set server attributes.")
            attributes = site.server_settings()
        elif kind == "node":
            node = site.node(name)
            yield from _heading(f"Set the attributes of node {name}")
            attributes = {
                "state": "offline" if node.drained else "free",
                "resources_available": {"mem": f"{node.memory}b", "ncpus": node.cpus},
                "gpus": ",".join(node.settings.gpus or ()) or None,
                "properties": ",".join(node.settings.features) or None,
                "comment": node.note or None,
            }
        else:
            if kind == "resource":
                self._check_resource(name)
            attributes = site.queue_settings(site.queue(name)) if kind == "queue" else _COUNTED
            yield from (*_heading(f"Create and define {kind} {name}"), f"create {kind} {name}")
        subject = kind if kind == "server" else f"{kind} {name}"
        for key, value in _only(wanted, render.flattened(attributes)):
            yield f"set {subject} {key} = {_quoted_if_needed(value)}"


def _heading(text: str) -> tuple[str, ...]:
    return "#", f"# {text}", "#"


def _only(
    wanted: list[language.Setting], pairs: Iterable[tuple[str, str]]
) -> Iterator[tuple[str, str]]:
    names = {setting.name.lower() for setting in wanted}
    return (
        (key, value)
        for key, value in pairs
        if not names or names & {key.lower(), key.lower().partition(".")[0]}
    )


def _quoted_if_needed(value: str) -> str:
    if re.fullmatch(r"[\w.:@*/-]+", value):
        return value
    return "'\"'".join(f'"{part}"' for part in value.split('"'))
