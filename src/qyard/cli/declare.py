"""`qyard apply` and `qyard export`."""

from collections.abc import Sequence

from msgspec.structs import replace

from qyard.cli.accounts import print_changes
from qyard.cli.parser import Parser, checked
from qyard.cli.views import print_json
from qyard.command.context import Context
from qyard.formats.declaration import reader, writer
from qyard.formats.declaration.model import Declaration, changed, plan
from qyard.model.setting_values import one_of
from qyard.model.text import printable
from qyard.wire.accounts import Reconfigure
from qyard.wire.requests import Assign

_SECTIONS = Declaration.__struct_fields__
_REMOVALS = (
    "qyard apply: '-' marks what a section of the file does not list. That is removed, and a "
    "setting returns to its default; to keep it, add it to the file"
)


def _live(context: Context) -> tuple[Declaration, set[str]]:
    """And the names of its hosts."""
    status, accounts = context.client.status(), context.client.accounts.get()
    hosts = {status.host, *status.members, *(node.name for node in status.nodes)}
    devices = {each.device.name: each.device for each in status.devices}
    slurms = {each.name: each for each in status.slurms}
    live = Declaration.of(accounts, status.queues, status.assignments)
    return replace(live, devices=devices, slurms=slurms), hosts


def apply(argv: Sequence[str], context: Context) -> int:
    about = (
        "Bring the cluster to the state that a file declares, all of it or none.\n"
        "A section that the file lacks is left alone; from one that it has, what is not listed is\n"
        "removed, and a setting returns to its default. So begin with what 'qyard export' prints.\n"
        "Of a sind cluster file, the users and accounts are read."
    )
    parser = Parser("apply", context, about, "site.yaml --dry-run", "site.yaml")
    parser.add_argument("file", metavar="FILE", help="as 'qyard export' writes it; - for stdin")
    parser.add_argument("--dry-run", action="store_true", help="only show the difference")
    parser.add_json()
    options = parser.parse(argv)
    if options.file == "-":
        source, content = "stdin", bytes(context.stdin.buffer.read(reader.MOST_BYTES + 1))
    else:
        with open(context.path(options.file), "rb") as file:
            source, content = printable(options.file), file.read(reader.MOST_BYTES + 1)
    live, hosts = _live(context)
    notes: list[str] = []
    declared = reader.read(content, source, live, hosts, notes)
    for note in notes:
        context.warn(f"qyard apply: {note}")
    edits, queues, removed, assignments = plan(live, declared)
    devices = changed(live.devices, declared.devices)
    slurms = changed(live.slurms, declared.slurms)
    if queues or removed or assignments or any((*devices, *slurms)):
        settings = [Assign(*each) for each in assignments]
        request = Reconfigure(edits, queues, removed, settings, options.dry_run, *devices, *slurms)
        amended = context.client.accounts.reconfigure(request)
    else:  # Which an operator or a coordinator may do too.
        amended = context.client.accounts.edit(edits, dry_run=options.dry_run)
    print_changes(context, amended, options)
    if not options.json and any(each.verb == "remove" for each in amended.amendments):
        context.warn(_REMOVALS)
    return 0


def export(argv: Sequence[str], context: Context) -> int:
    about = "Print the cluster's settings, queues, devices, accounts and users, for 'qyard apply'."
    parser = Parser("export", context, about, "> site.yaml", "accounts users")
    parser.add_argument(
        "sections",
        nargs="*",
        type=checked(lambda word: one_of(_SECTIONS, word)),
        metavar="SECTION",
        help=f"any of {', '.join(_SECTIONS)}; default: all",
    )
    parser.add_json()
    options = parser.parse(argv)
    left_out = set(_SECTIONS) - set(options.sections or _SECTIONS)
    declaration = replace(_live(context)[0], **dict.fromkeys(left_out))
    if options.json:
        print_json(context, writer.to_builtins(declaration))
    else:
        context.stdout.write(writer.write(declaration))
    return 0
