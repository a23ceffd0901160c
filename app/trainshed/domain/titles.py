"""Public names for enums. A Pydantic model takes `title=` itself, but an enum has no such argument."""

from collections.abc import Callable
from enum import Enum
from typing import Any, TypeVar

EnumT = TypeVar("EnumT", bound=type[Enum])


def titled(title: str) -> Callable[[EnumT], EnumT]:
    """Give an enum this title in JSON schemas, and so this name in the OpenAPI document."""

    def schema_with_title(core: Any, handler: Any) -> Any:
        schema = handler(core)
        handler.resolve_ref_schema(schema)["title"] = title
        return schema

    def decorate(enum: EnumT) -> EnumT:
        enum.__get_pydantic_json_schema__ = staticmethod(schema_with_title)  # type: ignore[attr-defined]
        return enum

    return decorate
