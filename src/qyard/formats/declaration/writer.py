"""A declaration as YAML."""

from io import StringIO
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from qyard.formats.declaration.fields import plain, written_fields
from qyard.formats.declaration.model import Declaration, User
from qyard.model.accounts import ROOT, Association, Person, Qos
from qyard.model.site import Device, Queue, Slurm


class _Representer(SafeRepresenter):
    """Writes a list on one line."""


_Representer.add_representer(
    list, lambda self, items: self.represent_sequence("tag:yaml.org,2002:seq", items, True)
)


def to_builtins(declaration: Declaration) -> dict[str, Any]:
    sections: dict[str, Any] = {
        "settings": _settings(declaration.settings or {}),
        "hosts": {host: _settings(own) for host, own in sorted((declaration.hosts or {}).items())},
        "queues": {
            name: written_fields(queue, Queue(name))
            for name, queue in (declaration.queues or {}).items()
        },
        "devices": {
            name: written_fields(device, Device(name))
            for name, device in (declaration.devices or {}).items()
        },
        "slurms": {
            name: written_fields(slurm, Slurm(name))
            for name, slurm in (declaration.slurms or {}).items()
        },
        "qos": {
            name: written_fields(qos, Qos(name))
            for name, qos in sorted((declaration.qos or {}).items())
        },
        "accounts": {
            name: written_fields(each, Association(name, parent="" if name == ROOT else ROOT))
            for name, each in sorted((declaration.accounts or {}).items())
        },
        "users": {name: _user(user) for name, user in sorted((declaration.users or {}).items())},
    }
    return {name: it for name, it in sections.items() if getattr(declaration, name) is not None}


def _settings(values: dict[str, str]) -> dict[str, object]:
    """The rules of a quota get a line each."""
    return {
        key: tuple(map(str.strip, text.split(";"))) if key.startswith("quota.") else plain(text)
        for key, text in sorted(values.items())
    }


def _user(user: User) -> dict[str, Any]:
    person = user.person
    ordered = sorted(
        user.associations, key=lambda it: (it.account != person.default_account, it.key)
    )
    places = {
        "/".join(filter(None, (each.account, each.queue))): written_fields(
            each, Association(each.account, each.user, each.queue)
        )
        for each in ordered
    }
    own = written_fields(person, Person(person.name, ordered[0].account if ordered else ""))
    return {"accounts": places if any(places.values()) else list(places)} | own if places else own


def write(declaration: Declaration) -> str:
    yaml, text = YAML(typ="safe", pure=True), StringIO()
    yaml.Representer, yaml.default_flow_style, yaml.width = _Representer, False, 100
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(to_builtins(declaration), text)
    return text.getvalue()
