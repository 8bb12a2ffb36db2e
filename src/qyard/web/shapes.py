"""What the native API's routes have in common."""

from typing import Annotated, Any

from msgspec import Meta, Struct, defstruct
from msgspec.structs import fields

from qyard.model import bounds
from qyard.model.errors import Cause, QyardError

Moment = Annotated[float, Meta(ge=0, le=bounds.EPOCH_SECONDS, description="In Unix seconds")]
Count = Annotated[int, Meta(ge=0, le=bounds.COUNT)]


class Given(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class Problem(Struct):
    cause: Cause
    message: str


class Failure(Struct):
    error: Problem


def describe_failure(error: QyardError) -> Failure:
    return Failure(Problem(error.cause, str(error)))


def view_of(name: str, model: type[Struct], /, **changed: Any) -> Any:
    """The type of a model's `asdict` with some fields added, changed, or (by None) left out."""
    types = {field.name: field.type for field in fields(model)} | changed
    return defstruct(name, [pair for pair in types.items() if pair[1] is not None])


def listing_of(name: str, key: str, item: Any) -> Any:
    return defstruct(name, [(key, list[item])])
