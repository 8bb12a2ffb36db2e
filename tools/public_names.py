"""All that programs may rely on by name, one line for each. No later release may lose one."""

import inspect
from collections.abc import Iterable, Iterator
from enum import Enum, EnumType
from io import BytesIO, TextIOWrapper
from typing import Any, is_typeddict

import qyard
from qyard.cli.main import COMMANDS
from qyard.cli.outline import parsers
from qyard.command.context import Context
from qyard.model.settings import KEYS
from qyard.web import openapi
from qyard.web.app import NATIVE

_MEMBERS = {
    "Client": """__init__ submit submit_many wait show jobs history follow output log efficiency
        cancel hold release suspend resume requeue rerun signal alter start close""",
    "Executor": "__init__ submit map with_options shutdown",
    "Feed": "events close",
    "Update": "events tasks missed site_changed",
    "Log": "read tail pieces follow close",
    "LogPiece": "data offset end size path exists",
    "Efficiency": """job state seconds time_limit cpus cpu_seconds cpu_share memory peak_memory
        memory_share advice""",
    "Task": "id ref job index count state node cpus memory gpus submitted started restarts",
    "Event": "job indices at happening detail",
    "Indices": "first last step",
}
"""Those that docs/python.md names. The others are internal."""


def public_names() -> set[str]:
    return {*_flags(), *(f"setting {key}" for key in KEYS), *_python(), *_rest()}


def _flags() -> Iterator[str]:
    unused = TextIOWrapper(BytesIO())
    context = Context({}, unused, unused, unused, 0o022)
    for name in (name for commands in COMMANDS.values() for name in commands):
        for words, parser in parsers([name], context):
            command = " ".join(("qyard", *words))
            yield command
            yield from (f"{command} {flag}" for flag in parser._option_string_actions)


def _python() -> Iterator[str]:
    for name in qyard.__all__:
        value, path = getattr(qyard, name), f"python {name}"
        yield path
        if is_typeddict(value):
            yield from (f"{path}[{key}]" for key in value.__annotations__)
        elif isinstance(value, EnumType):
            members: Iterable[Enum] = value
            yield from (f"{path}.{each.name}={each.value}" for each in members)
        for member in _MEMBERS.get(name, "").split():
            yield f"{path}.{member}"
            yield from _arguments(f"{path}.{member}", getattr(value, member))
        yield from _arguments(path, value)


def _arguments(path: str, value: object) -> Iterator[str]:
    if inspect.isfunction(value):
        for name, each in inspect.signature(value).parameters.items():
            if name != "self" and each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                yield f"{path}({name})"


def _rest() -> Iterator[str]:
    """The commands' `--json` prints the same records."""
    document = openapi.document(NATIVE)
    schemas = document["components"]["schemas"]

    def fields(node: Any, path: str) -> Iterator[str]:
        if isinstance(node, list):
            for each in node:
                yield from fields(each, path)
        elif isinstance(node, dict):
            if "$ref" in node:
                yield from fields(schemas[node["$ref"].rpartition("/")[2]], path)
            for name, inner in node.get("properties", {}).items():
                yield f"{path}.{name}"
                yield from fields(inner, f"{path}.{name}")
            yield from fields([it for key, it in node.items() if key != "properties"], path)

    for route, operations in document["paths"].items():
        for method, operation in operations.items():
            if not operation.get("x-internal"):
                yield (path := f"{method.upper()} {route}")
                yield from (f"{path} ?{each['name']}" for each in operation.get("parameters", ()))
                yield from fields(operation.get("requestBody"), f"{path} body")
                yield from fields(operation["responses"], f"{path} reply")
