"""The OpenAPI 3.1 document of a table of endpoints."""

import re
from typing import Any

import msgspec

from qyard.web.endpoints import EVENT_STREAM, JSON, Api, Endpoint

_SCHEMAS = "#/components/schemas/{name}"
_PATH_EXAMPLES = {"id": "1", "job_id": "1"}
_SECURITY = {
    "bearer": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"},
    "token": {"type": "apiKey", "in": "header", "name": "X-SLURM-USER-TOKEN"},
}


def document(api: Api) -> dict[str, Any]:
    shapes = (shape for each in api.endpoints for shape in (*_replies(each), each.query, each.body))
    types = list(dict.fromkeys(filter(None, (api.failure, *shapes))))
    references, components = msgspec.json.schema_components(types, ref_template=_SCHEMAS)
    schemas = dict(zip(types, references, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for each in api.endpoints:
        operation = _operation(each, schemas, components)
        operation["responses"]["default"] = {
            "description": "A refusal or failure",
            "content": {JSON: {"schema": schemas[api.failure]}},
        }
        paths.setdefault(each.path, {})[each.method.lower()] = operation
    for query in {each.query for each in api.endpoints if each.query}:
        del components[_name(schemas[query])]
    return {
        "openapi": "3.1.0",
        "info": {"title": api.title, "version": api.version},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": _SECURITY},
        "security": [{name: []} for name in _SECURITY],
    }


def _replies(endpoint: Endpoint) -> list[Any]:
    return list(endpoint.reply.values()) if isinstance(endpoint.reply, dict) else [endpoint.reply]


def _name(reference: dict[str, str]) -> str:
    return reference["$ref"].rpartition("/")[2]


def _operation(
    endpoint: Endpoint, schemas: dict[Any, Any], components: dict[str, Any]
) -> dict[str, Any]:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        | ({"example": _PATH_EXAMPLES[name]} if name in _PATH_EXAMPLES else {})
        for name in re.findall(r"{(\w+)}", endpoint.path)
    ]
    if endpoint.query:
        query = components[_name(schemas[endpoint.query])]
        parameters += [
            {"name": name, "in": "query", "required": name in query["required"], "schema": schema}
            for name, schema in query["properties"].items()
        ]
    if endpoint.media_type == EVENT_STREAM:
        reply = {"x-events": {name: schemas[shape] for name, shape in endpoint.reply.items()}}
    else:
        reply = {"schema": schemas[endpoint.reply]}
    words = re.findall(r"[a-z]+", endpoint.path.removeprefix("/api/v1").replace("/v0.", "/0."))
    operation: dict[str, Any] = {
        "operationId": "_".join((endpoint.method.lower(), *words)),
        "summary": endpoint.summary,
        "parameters": parameters,
        "responses": {
            str(endpoint.status): {"description": "Done", "content": {endpoint.media_type: reply}}
        },
    }
    if endpoint.internal:
        operation["x-internal"] = True
    if endpoint.body:
        required = any(field.required for field in msgspec.structs.fields(endpoint.body))
        content = {JSON: {"schema": schemas[endpoint.body]}}
        operation["requestBody"] = {"required": required, "content": content}
    return operation
