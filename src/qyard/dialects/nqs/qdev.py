"""`qdev`."""

from collections.abc import Iterator, Sequence

from qyard.command.context import Context
from qyard.dialects.nqs import frame
from qyard.model.site import DeviceStatus
from qyard.model.text import printable, unknown

GRAMMAR = frame.grammar("qdev [DEVICE[@HOST]...]")


def main(argv: Sequence[str], context: Context) -> int:
    return frame.run(GRAMMAR, lambda options, _: show(context, *options.operands), argv, context)


def show(context: Context, *names: str) -> int:
    status = context.client.status()
    own = status.settings.cluster_name
    chosen = [] if names else [(each, own) for each in status.devices]
    for name in names:
        device, _, host = name.partition("@")
        cluster, there = own, [each for each in status.devices if host in ("", own, each.host)]
        if not there and any(each.peer.name == host for each in context.client.peers.list()):
            cluster, there = host, context.client.peers.survey(host).devices
        if not (found := [each for each in there if device in ("", each.device.name)]):
            raise unknown("device", name, (each.device.name for each in there))
        chosen += ((each, cluster) for each in found)
    for each, cluster in chosen:
        lines = (f"  {title}: {printable(text)}" for title, text in _fields(each, cluster) if text)
        where = each.host if cluster == own else cluster
        context.print(f"{each.device.name}@{printable(where)}", *lines, "")
    return 0


def _fields(status: DeviceStatus, cluster: str) -> Iterator[tuple[str, str | bytes]]:
    device = status.device
    yield "Fullname", device.path
    yield "Server", device.server
    yield "Printer", device.printer
    yield "Forms", ", ".join(device.forms)
    yield "Status", f"[{status.acceptance}, {status.activity}]".upper()
    yield "Problem", status.problem
    if status.job:
        yield "Request name", status.job_name
        yield "Request id", status.job if "." in status.job else f"{status.job}.{cluster}"
        yield "Request owner", status.user
