"""The ASGI application."""

import logging
from collections.abc import Awaitable, Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Message, Receive, Scope, Send

from qyard.client.api import Client
from qyard.local.home import Home
from qyard.model.errors import Cause, QyardError
from qyard.model.text import printable, quoted
from qyard.model.version import __version__
from qyard.web import cluster, dashboard, following, jobs, metrics, openapi, reading, slurm
from qyard.web.endpoints import EVENT_STREAM, JSON, Api, Call, Endpoint, HttpError, status_of
from qyard.web.pool import Pool
from qyard.web.shapes import Failure, describe_failure
from qyard.web.writing import EventStream, Streams, encode

STATIC = Path(__file__).with_name("static")

NATIVE = Api(
    "qyard",
    __version__,
    "/api/v1/openapi.json",
    [
        *jobs.ENDPOINTS,
        *following.ENDPOINTS,
        *cluster.ENDPOINTS,
        *metrics.ENDPOINTS,
        *(each._replace(internal=True) for each in dashboard.ENDPOINTS),
    ],
    Failure,
    describe_failure,
)
APIS = (NATIVE, slurm.API)

_POLICY = (
    b"default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; "
    b"form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


class App:
    def __init__(self, home: Home) -> None:
        self._pool = Pool(home)
        self.streams = Streams()
        routes: list[BaseRoute] = [
            Route("/", _index),
            Mount("/static", StaticFiles(directory=STATIC, check_dir=False)),
        ]
        for api in APIS:
            routes += self._routes(api)
        self._inner = Starlette(routes=routes, exception_handlers={HTTPException: _no_route})
        self._inner.router.redirect_slashes = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_page = scope["path"] == "/" or scope["path"].startswith("/static/")
        caching = (b"cache-control", b"no-cache" if is_page else b"no-store")

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS, caching]
            await send(message)

        await self._inner(scope, receive, with_headers)

    def _routes(self, api: Api) -> list[Route]:
        document = cache(lambda: encode(openapi.document(api)))

        def describe(_: Request) -> Response:
            return Response(document(), media_type=JSON)

        by_path: dict[str, dict[str, Endpoint]] = {}
        for each in api.endpoints:
            by_path.setdefault(each.path, {})[each.method] = each
        return [Route(path, describe) for path in api.spellings(api.document)] + [
            Route(spelling, self._by_method(api, methods), methods=list(methods))
            for path, methods in sorted(by_path.items(), key=lambda pair: "{" in pair[0])
            for spelling in api.spellings(path)
        ]

    def _by_method(
        self, api: Api, methods: dict[str, Endpoint]
    ) -> Callable[[Request], Awaitable[Response]]:
        async def serve(request: Request) -> Response:
            endpoint = methods.get(request.method) or methods["GET"]
            try:
                return await self._answer(api, endpoint, request)
            except QyardError as error:
                return _failure(api, error, status_of(error, endpoint.path))
            except Exception:
                logging.exception("failed on %s %s", request.method, printable(request.url.path))
                failure = QyardError("qyard web failed on this request; see its log", Cause.STORE)
                return _failure(api, failure, 500)

        return serve

    async def _answer(self, api: Api, endpoint: Endpoint, request: Request) -> Response:
        credentials = reading.credentials(request)
        user = await self._pool.identify(credentials)
        query = reading.query(request, endpoint.query)

        def handle(content: bytes, client: Client) -> object:
            body = reading.body(content, endpoint.body)
            call = Call(client, user, request.path_params, query, body, request.headers)
            reply = endpoint.handler(call)
            return encode(reply) if endpoint.media_type == JSON else reply

        async def result() -> Any:
            async with self._pool.turn(user):
                content = await reading.content(request)
                return await self._pool.run(credentials, partial(handle, content))

        if endpoint.media_type != EVENT_STREAM:
            return Response(await result(), endpoint.status, media_type=endpoint.media_type)
        leave = partial(self.streams.leave, user.uid)
        self.streams.admit(user.uid)
        try:
            return EventStream(await result(), self.streams, api.describe_failure, leave)
        except BaseException:
            leave()
            raise


def _failure(api: Api, error: QyardError, status: int) -> Response:
    headers = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}.get(status)
    return Response(encode(api.describe_failure(error)), status, headers, JSON)


async def _index(_: Request) -> Response:
    return FileResponse(STATIC / "index.html")


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    path = request.scope["path"]
    api = slurm.API if path.startswith("/slurm") else NATIVE
    message = f"there is no route {request.method} {quoted(path, 200)}; see {api.document}"
    response = _failure(api, HttpError(error.status_code, message), error.status_code)
    response.headers.update(error.headers or {})
    return response
