"""The token, query and body of a request."""

import asyncio
import re
from functools import cache
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect
from starlette.requests import ClientDisconnect, Request

from qyard.model import bounds
from qyard.model.errors import Cause, QyardError
from qyard.model.text import printable, quoted, unknown
from qyard.model.units import format_size
from qyard.web.endpoints import HttpError

_BODY_SECONDS = 60


class Credentials(NamedTuple):
    token: str
    user: str


def credentials(request: Request) -> Credentials:
    """Never from a cookie or the URL, which browsers send and proxies log by themselves."""
    headers = request.headers
    scheme, _, bearer = headers.get("authorization", "").strip().partition(" ")
    token = headers.get("x-slurm-user-token") or (bearer if scheme.lower() == "bearer" else "")
    if not (token := token.strip().removeprefix("SLURM_JWT=")):
        message = "send a token as 'Authorization: Bearer TOKEN'; 'qyard token' makes one"
        raise QyardError(message, Cause.BAD_TOKEN)
    return Credentials(token, headers.get("x-slurm-user-name", "").strip())


@cache
def query_fields(shape: Any) -> dict[str, inspect.Field]:
    info = inspect.type_info(shape) if shape else None
    return {f.encode_name: f for f in info.fields} if isinstance(info, inspect.StructType) else {}


def query(request: Request, shape: Any) -> Any:
    """A list is given by repeating its key, or with commas outside []. An empty value is none."""
    fields, given = query_fields(shape), dict[str, Any]()
    for key, value in request.query_params.multi_items():
        if key not in fields:
            raise unknown("query parameter", key, fields)
        kind = fields[key].type
        if isinstance(
            kind.type if isinstance(kind, inspect.Metadata) else kind, inspect.CollectionType
        ):
            given.setdefault(key, []).extend(
                filter(None, map(str.strip, re.split(r",(?![^\[\]]{0,999}\])", value)))
            )
        elif key in given:
            raise QyardError(f"the query parameter {quoted(key)} is given twice")
        elif value:
            given[key] = value
    try:
        return msgspec.convert(given, shape, strict=False) if shape else None
    except msgspec.ValidationError as error:
        raise QyardError(f"bad query: {_worded(error)}") from None


async def content(request: Request) -> bytes:
    too_large = HttpError(413, f"the body is larger than {format_size(bounds.HTTP_BODY_BYTES)}")
    if int(request.headers.get("content-length", 0)) > bounds.HTTP_BODY_BYTES:
        raise too_large
    taken = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                taken += chunk
                if len(taken) > bounds.HTTP_BODY_BYTES:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise HttpError(408, f"the body did not arrive within {_BODY_SECONDS} seconds") from None
    return bytes(taken)


def body(data: bytes, shape: Any) -> Any:
    """JSON, whatever the Content-Type says: `curl -d` calls everything a form."""
    data = data.removeprefix(b"\xef\xbb\xbf").strip()
    if shape is None:
        if data not in (b"", b"{}", b"null"):
            raise QyardError("this request takes no body")
        return None
    try:
        return msgspec.json.decode(data or b"{}", type=shape)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise QyardError(f"bad body: {_worded(error)}") from None
    except RecursionError:
        raise QyardError("bad body: it is nested too deeply") from None


def _worded(error: Exception) -> str:
    return printable(str(error)[:300]).replace("`$.", "`")
