"""The commands of `qmgr` for devices and forms."""

from functools import partial

from qyard.command.context import Context
from qyard.dialects.nqs import qdev
from qyard.dialects.nqs.qmgr_language import items
from qyard.dialects.nqs.qmgr_queues import (
    Attribute,
    Command,
    changed_list,
    forms_of,
    listing,
    qualifiers,
    setter,
)
from qyard.model.errors import Cause, QyardError

_ATTRIBUTES: dict[str, Attribute] = {
    "forms": ("forms", "(FORM,...)", items),
    "fullname": ("path", "PATH", str),
    "server": ("server", "(PROGRAM)", str),
    "printer": ("printer", "CUPS_QUEUE", str),
    "host": ("host", "HOST", str),
}


def _create(context: Context, name: str, *words: str) -> None:
    context.client.devices.create(name, {"enabled": False} | qualifiers(words, _ATTRIBUTES))


def _delete(context: Context, name: str, queue: str = "") -> None:
    if queue:
        listing("devices", "DEVICE", adds=False).act(context, name, queue)
    else:
        context.client.devices.remove(name)


def _setting(attribute: str) -> Command:
    field, form, parse = _ATTRIBUTES[attribute]
    return Command(
        f"{form} DEVICE",
        lambda context, text, name: context.client.devices.edit(name, {field: parse(text)}),
    )


def _enable(context: Context, name: str, *, enabled: bool) -> None:
    context.client.devices.edit(name, {"enabled": enabled})


def _change_forms(context: Context, *words: str, adds: bool) -> None:
    status, named = context.client.status(), items(" ".join(words))
    for each in () if adds else status.devices:
        if used := set(named).intersection(each.device.forms):
            raise QyardError(f"device {each.device.name} has the form {min(used)}", Cause.BUSY)
    forms = changed_list(status.settings.forms, named, adds=adds)
    context.client.configure("forms", ",".join(forms) or None)


def _show_forms(context: Context) -> None:
    status = context.client.status()
    devices = [each.device for each in status.devices]
    for form in dict.fromkeys((*status.settings.forms, *(f for d in devices for f in d.forms))):
        having = ", ".join(device.name for device in devices if form in device.forms)
        context.print(f"{form}: {having or 'no device'}")


COMMANDS: dict[str, Command] = {
    "create device": Command(f"DEVICE {forms_of(_ATTRIBUTES)}", _create),
    "delete device": Command("DEVICE [QUEUE]", _delete),
    "add device": listing("devices", "DEVICE", adds=True),
    "enable device": Command("DEVICE", partial(_enable, enabled=True)),
    "disable device": Command("DEVICE", partial(_enable, enabled=False)),
    "set device_server": _setting("server"),
    "set forms": _setting("forms"),
    "add forms": Command("FORM [FORM...]", partial(_change_forms, adds=True)),
    "delete forms": Command("FORM [FORM...]", partial(_change_forms, adds=False)),
    "set default print_request queue": setter("default_device_queue", "QUEUE"),
    "set default print_request forms": setter("default_form", "FORM"),
    "show device": Command("[DEVICE...]", qdev.show),
    "show forms": Command("", _show_forms),
}
