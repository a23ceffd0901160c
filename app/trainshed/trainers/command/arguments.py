"""A command's arguments, with the job's params put in."""

import json
import re
from collections.abc import Mapping, Sequence

from pydantic import JsonValue

from trainshed.domain.errors import InvalidInput

# Linux refuses a single argument or variable of 128 KiB.
MAX_COMMAND_BYTES = 100_000

PLACEHOLDER = re.compile(r"\{\{ *([^\W\d][\w.-]*) *\}\}")


def as_argument(value: JsonValue) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def build_argv(command: Sequence[str], params: Mapping[str, JsonValue], *, as_flags: bool) -> list[str]:
    values = {name: as_argument(value) for name, value in params.items()}
    placed = [name for argument in command for name in PLACEHOLDER.findall(argument)]
    for name in placed:
        if name not in values:
            raise InvalidInput(
                f"params.{name}", f"the command uses {{{{{name}}}}}, so this param is required"
            )
    flags = []
    if as_flags:
        flags = [part for name in values if name not in placed for part in (f"--{name}", values[name])]
    # Measured before substituting, which could otherwise multiply a large param many times over.
    limit_size("params", [*command, *(values[name] for name in placed), *flags])
    return [PLACEHOLDER.sub(lambda found: values[found[1]], argument) for argument in command] + flags


def limit_size(field: str, parts: Sequence[str]) -> None:
    size = 0
    for part in parts:
        size += len(part.encode()) + 1
        if size > MAX_COMMAND_BYTES:
            raise InvalidInput(
                field, f"too long: a command or its env holds {MAX_COMMAND_BYTES} bytes. Upload it as code."
            )
