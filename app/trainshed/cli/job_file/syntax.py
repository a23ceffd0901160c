"""Parses YAML into a tree that keeps each scalar's text as typed, and its line.

PyYAML's loaders are not used: they read `no` as false and `1:30` as 90 before anyone can say what the
field wants, let a repeated key win silently, and expand aliases without limit.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

MAX_DEPTH = 32
MAX_EXPANDED_SIZE = 4 * 1024**2

_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_QUOTE_PLACEHOLDER = 'put an argument that holds {{name}} in quotes, as in "{{lr}}"'
# What word processors and web pages put in place of spaces, quotes and hyphens. YAML takes them for text.
_LOOKALIKES = re.compile(
    r"(?P<space>[\u00a0\u2007\u202f\u200b\ufeff]|^\u3000)"
    r"|(?P<quote>^[\u2018\u2019\u201c-\u201e])"
    r"|(?P<hyphen>^[\u2010-\u2015\u2212])"
)


class Mistake(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line, self.cause = line, cause


@dataclass(frozen=True)
class Scalar:
    line: int
    text: str
    quoted: bool


@dataclass(frozen=True)
class Sequence:
    line: int
    items: list["Node"]


@dataclass(frozen=True)
class Mapping:
    line: int
    items: dict[str, "Node"]
    key_lines: dict[str, int]


Node = Scalar | Sequence | Mapping


def parse(text: str) -> Node:
    # libyaml, unlike PyYAML's own parser, allows tabs between words, as YAML does.
    events = yaml.parse(text, Loader=yaml.CBaseLoader)
    try:
        documents = list(_Composer(events).documents())
    except yaml.MarkedYAMLError as error:
        raise _explain(error, text) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise Mistake(line, f"remove the control character U+{error.character:04X}") from None
    if not documents:
        raise Mistake(1, "the file is empty")
    if len(documents) > 1:
        raise Mistake(documents[1].line, "a second YAML document starts here; a file holds one request")
    return documents[0]


def parse_value(text: str) -> Node:
    """What follows `NAME=` in a command. It is YAML only if it starts with a bracket, a quote or a tag."""
    text = text.strip(" ")
    if not text.startswith(("[", "{", '"', "'", "!!")):
        return _plain(1, text)
    return parse(text)


def line_of(root: Node, location: tuple[str | int, ...]) -> int:
    """The line of this field or, if it is absent, of the nearest one that would hold it."""
    node, line = root, root.line
    for step in location:
        if isinstance(node, Mapping) and isinstance(step, str) and step in node.items:
            line = node.key_lines[step]
            node = node.items[step]
        elif isinstance(node, Sequence) and isinstance(step, int) and step < len(node.items):
            node = node.items[step]
            line = node.line
        else:
            break
    return line


def is_blank(node: Node) -> bool:
    return isinstance(node, Scalar) and not node.text and not node.quoted


class _Composer:
    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Node, int]] = {}
        self._expanded_size = 0

    def documents(self) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and not is_blank(node := self._node(event, 0)):
                yield node

    def _node(self, event: yaml.NodeEvent, depth: int, in_brackets: bool = False) -> Node:
        line, size_before = _line(event), self._expanded_size
        if depth > MAX_DEPTH:
            raise Mistake(line, f"this is nested more than {MAX_DEPTH} levels deep")
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            node = _scalar(event, in_brackets)
            self._grow(len(node.text) + 8, line)
        elif isinstance(event, yaml.CollectionStartEvent):
            if event.tag is not None:
                raise _unknown_tag(line, event.tag)
            self._grow(8, line)
            children = self._children(depth + 1, bool(event.flow_style))
            is_list = isinstance(event, yaml.SequenceStartEvent)
            node = Sequence(line, list(children)) if is_list else _mapping(line, children)
        else:
            if event.anchor not in self._anchors:
                raise Mistake(
                    line, f"*{event.anchor} names no earlier anchor; if it is text, put it in quotes"
                )
            node, size = self._anchors[event.anchor]
            self._grow(size, line)
            return node
        if event.anchor is not None:
            self._anchors[event.anchor] = node, self._expanded_size - size_before
        return node

    def _children(self, depth: int, in_brackets: bool) -> Iterator[Node]:
        while isinstance(event := next(self._events), yaml.NodeEvent):
            yield self._node(event, depth, in_brackets)

    def _grow(self, size: int, line: int) -> None:
        self._expanded_size += size
        if self._expanded_size > MAX_EXPANDED_SIZE:
            limit = MAX_EXPANDED_SIZE // 1024**2
            raise Mistake(line, f"with its aliases expanded, the file is larger than {limit} MiB")


def _scalar(event: yaml.ScalarEvent, in_brackets: bool) -> Scalar:
    line, text = _line(event), event.value
    if event.tag is not None and (event.tag not in _TEXT_TAGS or not text):
        raise _unknown_tag(line, event.tag)
    if event.style or event.tag:
        return Scalar(line, text, quoted=True)
    scalar = _plain(line, text)
    # YAML joins an unquoted value with the deeper lines after it, which hides these two slips.
    if event.end_mark is not None and event.end_mark.line + 1 > line and (in_brackets or " - " in text):
        slip = "add the missing comma or bracket" if in_brackets else "line up the list's dashes"
        raise Mistake(line, f"{text!r} runs over several lines; {slip}, or put it in quotes")
    return scalar


def _plain(line: int, text: str) -> Scalar:
    if found := _LOOKALIKES.search(text):
        raise Mistake(
            line,
            f"{text!r} has U+{ord(found[0]):04X} where YAML needs a plain {found.lastgroup}; "
            "retype it or, if it is meant, put the text in quotes",
        )
    return Scalar(line, text, quoted=False)


def _mapping(line: int, children: Iterator[Node]) -> Mapping:
    own = Mapping(line, {}, {})
    for key, value in zip(children, children, strict=True):
        if not isinstance(key, Scalar):
            raise Mistake(key.line, f"YAML reads braces as a mapping; {_QUOTE_PLACEHOLDER}")
        if key.text in own.items:
            first = own.key_lines[key.text]
            raise Mistake(key.line, f"{key.text!r} is already set on line {first}; keep one of the two")
        own.items[key.text], own.key_lines[key.text] = value, key.line
    if (merged := own.items.pop("<<", None)) is not None:
        for source in merged.items if isinstance(merged, Sequence) else [merged]:
            if not isinstance(source, Mapping):
                raise Mistake(own.key_lines["<<"], "`<<` takes a mapping, or a list of mappings")
            for name, value in source.items.items():
                own.items.setdefault(name, value)
                own.key_lines.setdefault(name, source.key_lines[name])
    return own


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


def _unknown_tag(line: int, tag: str) -> Mistake:
    return Mistake(line, f"the tag {tag} means nothing here; remove it or, if it is text, put it in quotes")


def _explain(error: yaml.MarkedYAMLError, text: str) -> Mistake:
    lines = [*text.splitlines(), ""]
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    source, problem = lines[index], error.problem or "this is not YAML"
    if re.match(r" *\t", source):
        return Mistake(index + 1, "this line is indented with a tab; YAML needs spaces")
    if error.context_mark and error.context_mark.line != index:
        problem += f" {error.context} that starts on line {error.context_mark.line + 1}"
    if source.startswith("```"):
        advice = "remove the Markdown fence"
    elif "escape" in problem or "hexdecimal" in problem:  # libyaml's spelling
        advice = "put text that holds a backslash in single quotes"
    elif re.search(r"""(^|[\s\[,])[^\s"',\[]*\{\{""", source):
        advice = _QUOTE_PLACEHOLDER
    else:
        advice = "check the indentation, brackets and quotes, and that a space follows each colon"
    return Mistake(index + 1, f"{problem}; {advice}")
