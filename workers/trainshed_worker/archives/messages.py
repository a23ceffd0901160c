"""Users' file names in messages: escaped, shortened and few, so that any can be stored and shown."""

from collections import defaultdict

MAX_QUOTED_CHARACTERS = 160
MAX_EXAMPLES = 5


def quoted(name: str) -> str:
    """`repr` escapes NUL, control characters and lone surrogates, and leaves every script readable."""
    if len(name) > MAX_QUOTED_CHARACTERS:
        half = MAX_QUOTED_CHARACTERS // 2
        name = f"{name[:half]}…{name[-half:]}"
    return repr(name)


class Examples:
    """The first few of any number of things."""

    def __init__(self) -> None:
        self.count = 0
        self._first: list[str] = []

    def add(self, example: str) -> None:
        self.count += 1
        if len(self._first) < MAX_EXAMPLES:
            self._first.append(example)

    def __str__(self) -> str:
        unlisted = self.count - len(self._first)
        return ", ".join(self._first) + (f" and {unlisted:,} more" if unlisted else "")


class Warnings:
    """One warning a topic. Topics are fixed texts, so their number does not grow with the input."""

    def __init__(self) -> None:
        self._topics: defaultdict[str, Examples] = defaultdict(Examples)

    def add(self, topic: str, example: str) -> None:
        self._topics[topic].add(example)

    def as_list(self) -> list[str]:
        return [f"{topic}: {examples}." for topic, examples in self._topics.items()]
