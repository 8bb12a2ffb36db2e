"""`qyard device`."""

import os
import time
from argparse import SUPPRESS
from collections.abc import Sequence
from functools import partial
from typing import IO, Any, cast

from msgspec.structs import asdict

from qyard.cli.parser import Parser, Verb, checked, dispatch
from qyard.cli.views import print_json, print_table
from qyard.client.job_words import limit_of
from qyard.command.context import Context
from qyard.model import bounds
from qyard.model.devices import TRY_AGAIN
from qyard.model.errors import Cause, QyardError
from qyard.model.indices import parse_ref
from qyard.model.setting_values import forms
from qyard.model.site import DeviceStatus
from qyard.model.text import check_identifier, printable, quoted
from qyard.model.units import or_none, parse_duration, parse_integer, parse_moment
from qyard.wire.requests import Status


def _queues(status: Status, each: DeviceStatus) -> list[str]:
    return [queue.name for queue in status.queues if each.device.name in queue.devices]


def _list(argv: Sequence[str], context: Context) -> int:
    parser = Parser("device list", context, "List the devices.", "", "--json")
    parser.add_json()
    as_json, status = parser.parse(argv).json, context.client.status()
    if as_json:
        print_json(context, [_to_json(status, each) for each in status.devices])
        return 0
    rows = (
        (
            each.device.name,
            f"{each.acceptance}, {each.activity}",
            each.host,
            printable(each.device.path or each.device.printer or each.device.server[:40]),
            ",".join(each.device.forms) or "-",
            ",".join(_queues(status, each)) or "-",
            f"job {each.job} of {printable(each.user)}" if each.job else each.problem,
        )
        for each in status.devices
    )
    print_table(context, ("DEVICE", "STATE", "HOST", "TO", "FORMS", "QUEUES", "NOTE"), rows)
    return 0


def _to_json(status: Status, each: DeviceStatus) -> dict[str, Any]:
    told = {name: getattr(each, name) or None for name in ("problem", "job", "user")}
    state = {name: getattr(each, name) for name in ("host", "acceptance", "activity")}
    return asdict(each.device) | state | told | {"queues": _queues(status, each)}


def _variable(text: str) -> tuple[str, str | None]:
    name, equals, value = text.partition("=")
    if not equals:
        raise QyardError(f"{quoted(text)} is not NAME=VALUE, or NAME= to unset it")
    return name, value or None


def _fields(parser: Parser, argv: Sequence[str], context: Context) -> dict[str, Any]:
    add = partial(parser.add_argument, default=SUPPRESS, type=or_none)
    parser.add_argument("name", metavar="DEVICE")
    add("--path", metavar="FILE", help="its special file, which each job's owner opens")
    about = "a program that gets the data as stdin and that file as stdout; default: just copy"
    add("--server", metavar="COMMAND", help=about)
    add("--printer", metavar="NAME", help="in place of those two, a CUPS queue, reached with lp")
    add("--host", help="where it is attached; default: the server's host")
    add("--forms", type=checked(lambda text: forms(or_none(text))), help="a list, or none")
    add(
        *("-E", "--env"),
        dest="variables",
        type=checked(_variable),
        action="append",
        metavar="NAME=VALUE",
        help="a variable for its server program",
    )
    add("--queue", help="put it last in this device queue, which is made if need be")
    fields = vars(parser.parse(argv))
    if "variables" in fields:
        fields["variables"] = dict(fields["variables"])
    if fields.get("path") and not fields.get("host"):
        fields["path"] = os.fsdecode(context.path(fields["path"]))
    if fields.get("queue"):
        check_identifier("queue", fields["queue"])
    return fields


def _enlist(context: Context, device: str, name: str) -> None:
    queue = next((each for each in context.client.status().queues if each.name == name), None)
    if queue is None:
        context.client.create_queue(name, {"kind": "device", "devices": [device]})
    elif device not in queue.devices:
        context.client.edit_queue(name, {"devices": [*queue.devices, device]})


def _create(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "device create",
        context,
        "Create a device: anything that serves one job at a time.",
        "laser --printer office --queue print",
        "plotter --path /dev/ttyUSB0 --forms a0,a1 --queue plot",
        "scope --server '/opt/lab/measure --repeat {copies} {files}' --host bench --queue lab",
    )
    fields = _fields(parser, argv, context)
    name, queue = fields.pop("name"), fields.pop("queue", "")
    context.client.start()
    context.client.devices.create(name, fields)
    try:
        if queue:
            _enlist(context, name, queue)
    except QyardError:
        context.client.devices.remove(name)
        raise
    return 0


def _set(argv: Sequence[str], context: Context) -> int:
    parser = Parser("device set", context, "Change a device.", "plotter --forms a1")
    fields = _fields(parser, argv, context)
    name, queue = fields.pop("name"), fields.pop("queue", "")
    if not (fields or queue):
        parser.error("nothing to change: give an option, such as --forms a4")
    context.client.devices.edit(name, fields)
    if queue:
        _enlist(context, name, queue)
    return 0


def _for_each(verb: str, about: str, enabled: bool | None) -> Verb:
    def command(argv: Sequence[str], context: Context) -> int:
        parser = Parser(f"device {verb}", context, f"{about.capitalize()}.", "laser")
        parser.add_argument("names", nargs="+", metavar="DEVICE")
        for name in parser.parse(argv).names:
            if enabled is None:
                context.client.devices.remove(name)
            else:
                context.client.devices.edit(name, {"enabled": enabled})
        return 0

    return command, about


def _send(argv: Sequence[str], context: Context) -> int:
    parser = Parser(
        "device send",
        context,
        "Queue files for a device as one job, and print its id. They are copied now.",
        "report.pdf",
        "--queue plot --form a0 --copies 2 poster.hpgl",
    )
    add = partial(parser.add_argument, default=SUPPRESS)
    parser.add_argument("files", nargs="*", metavar="FILE", help="'-' or none reads stdin")
    add("-q", "--queue", help="a device queue, or a pipe queue that leads to one")
    add("-f", "--form", help="only a device that has this form may serve it")
    add("-n", "--copies", type=checked(partial(parse_integer, least=1)), metavar="N")
    add("--name", help="default: that of the first file")
    priority = checked(partial(parse_integer, least=-bounds.PRIORITY))
    add("--priority", type=priority, metavar="N", help="within its queue")
    moment = checked(partial(parse_moment, now=time.time()))
    add("--start", dest="start_after", type=moment, metavar="WHEN", help="not before then")
    limit = checked(limit_of(parse_duration))
    add("-t", "--time", dest="time_limit", type=limit, metavar="TIME", help="a time limit")
    add("--hold", action="store_true", help="do not start until released")
    parser.add_json()
    fields = vars(parser.parse(argv))
    paths, as_json = fields.pop("files"), fields.pop("json")
    if not paths and context.stdin.isatty():
        parser.error("give a file, or - to type the data")
    stdin = cast(IO[bytes], context.stdin.buffer)
    files = [stdin if path == "-" else context.path(path) for path in paths or "-"]
    context.client.start()
    number = context.client.devices.send(files, directory=context.directory, **fields)
    context.print(f'{{"id": "{number}"}}' if as_json else str(number))
    if fields.get("priority", 0) > 0:
        context.advise(context.client.job(number)[0].spec.warnings)
    return 0


def _data(argv: Sequence[str], context: Context) -> int:
    parser = Parser("device data", context, "Print the data of a job of yours.", "12 > copy.pdf")
    parser.add_argument("id", type=checked(parse_ref), metavar="ID")
    try:
        for piece in context.client.devices.data(parser.parse(argv).id):
            context.stdout.buffer.write(piece)
    except QyardError as error:
        if error.cause is not Cause.UNREACHABLE:
            raise
        context.warn(f"qyard: {error}")
        return TRY_AGAIN
    return 0


_VERBS: dict[str, Verb] = {
    "list": (_list, "list the devices"),
    "send": (_send, "queue files for a device"),
    "create": (_create, "create a device"),
    "set": (_set, "change its file, server program or forms"),
    "enable": _for_each("enable", "take jobs, also after a failure", True),
    "disable": _for_each("disable", "take no job after the one that it has", False),
    "delete": _for_each("delete", "delete an idle device that no queue lists", None),
    "data": (_data, "print the data of a job"),
}


def device(argv: Sequence[str], context: Context) -> int:
    return dispatch("device", _VERBS, argv, context, answering=("send", "data"))
