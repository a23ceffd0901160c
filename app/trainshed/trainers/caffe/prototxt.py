"""Prototxt text: parsing it with Caffe's schema, pointing at a place in it, and writing it."""

import functools
import re
import threading
from collections.abc import Mapping
from typing import Any, TypeAlias

from google.protobuf import descriptor_pool, message_factory, text_format
from google.protobuf.message import Message

from trainshed.domain.errors import InvalidInput

MAX_CHARACTERS = 2_000_000
MAX_LAYERS = 10_000
PATH_FIELDS = (
    "net",
    "train_net",
    "test_net",
    "snapshot_prefix",
    "source",
    "root_folder",
    "mean_file",
    "file_name",
)

_PATH = re.compile(rf"""\b(?:{"|".join(PATH_FIELDS)})[ \t]*:[ \t]*(?:"[^"\n]*"|'[^'\n]*')""")
# Comments and strings match too, so that what they hold is passed over.
_LAYER_START = re.compile(r"""#.*|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|\b(layers?)[\s:]*+[{<]""")
_MAX_CAUSE_LENGTH = 400
_MAKING_CLASSES = threading.Lock()

Proto: TypeAlias = Any
"""One of Caffe's messages. Their classes are made at run time, so no type checker knows the fields."""


class Prototxt:
    """A user's text, and the field of the request that its mistakes are reported for."""

    def __init__(self, field: str, text: str) -> None:
        self.field = field
        if len(text) > MAX_CHARACTERS:
            raise self.error(f"is longer than {MAX_CHARACTERS:,} characters, the limit for prototxt")
        text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
        # No path is ever opened, so one typed on Windows need not fail as a bad escape.
        self._text = _PATH.sub(lambda path: path[0].replace("\\", "/"), text)
        # Parsing is the slow part, so the layers are counted before it.
        self.limit_layers(sum(map(bool, _LAYER_START.findall(self._text))))

    def limit_layers(self, count: int) -> None:
        if count > MAX_LAYERS:
            raise self.error(f"has {count:,} layers, and the limit is {MAX_LAYERS:,}")

    def parse(self, schema: bytes, message_name: str) -> Proto:
        # No message of Caffe's contains itself, so the schema is what limits nesting.
        try:
            return text_format.Parse(self._text, _message_class(schema, message_name)())
        except text_format.ParseError as error:
            raise self.error(self._describe(error)) from None

    def error(self, cause: str, *, at: tuple[str, str] | None = None) -> InvalidInput:
        """`at` is a field and its value. The error gets the place where the text first has them."""
        if at:
            field, value = at
            setting = rf"""^[^#\n]*?\b({field}\s*:\s*["']?{re.escape(value)}(?![\w/.-]))"""
            places = re.finditer(setting, self._text, re.MULTILINE)
            found, is_repeated = next(places, None), any(places)
            # Layers of different phases often share a name, and the wrong line is worse than none.
            if found and not (field == "name" and is_repeated):
                line = self._text.count("\n", 0, found.start()) + 1
                cause = f"line {line}, column {found.start(1) - found.start() + 1}: {cause}"
        if len(cause) > _MAX_CAUSE_LENGTH:
            cause = f"{cause[:_MAX_CAUSE_LENGTH]}…"
        return InvalidInput(self.field, cause)

    def _describe(self, error: text_format.ParseError) -> str:
        line, column = error.GetLine(), error.GetColumn()
        if line is None:
            return str(error)
        # Protobuf puts the place, and sometimes the whole line, in front of the cause.
        quoted_line = "'{}': ".format(self._text.split("\n")[line - 1])
        cause = str(error).partition(" : ")[2].removeprefix(quoted_line)
        return f"line {line}, column {column}: {cause}"


def write(message: Proto) -> str:
    return text_format.MessageToString(message, as_utf8=False)


def clone(message: Proto) -> Proto:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


@functools.lru_cache(maxsize=2)
def _message_classes(schema: bytes) -> Mapping[str, type[Message]]:
    pool = descriptor_pool.DescriptorPool()
    return message_factory.GetMessageClassesForFiles([pool.AddSerializedFile(schema).name], pool)


def _message_class(schema: bytes, name: str) -> type[Message]:
    # The cache alone lets two threads each make their own classes, whose messages do not mix.
    with _MAKING_CLASSES:
        return _message_classes(schema)[f"caffe.{name}"]
