"""The saved login, and how a token or secret gets into a command without showing in `ps` or the history."""

import json
import sys
import tempfile
from dataclasses import asdict, dataclass, field
from getpass import getpass
from pathlib import Path

from trainshed import tls
from trainshed.domain.errors import TrainshedError

_FILE = "login.json"
_LONGEST_SECRET_BYTES = 1024**2


@dataclass(frozen=True)
class Login:
    url: str
    token: str = field(repr=False)

    def is_for(self, url: str) -> bool:
        (place, pin), (own_place, own_pin) = tls.split_pin(url), tls.split_pin(self.url)
        return place.rstrip("/") == own_place and pin in (None, own_pin)


def saved(data_dir: Path) -> Login | None:
    """It is kept in the data directory, which is never uploaded with a folder that holds it."""
    try:
        fields = json.loads((data_dir / _FILE).read_bytes())
        return Login(str(fields["url"]), str(fields["token"]))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, TypeError, KeyError):
        raise TrainshedError(f"{data_dir / _FILE} is damaged. Run `trainshed login` again.") from None


def save(data_dir: Path, login: Login) -> Path:
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=data_dir, delete=False) as draft:  # which has mode 0600
        json.dump(asdict(login), draft)
    return Path(draft.name).replace(data_dir / _FILE)


def forget(data_dir: Path) -> bool:
    try:
        (data_dir / _FILE).unlink()
    except FileNotFoundError:
        return False
    return True


def read_hidden(what: str) -> str:
    """From a prompt without echo, or else from stdin. A single line loses its line ending."""
    if sys.stdin.isatty():
        text = getpass(f"{what.capitalize()}: ")
    elif len(content := sys.stdin.buffer.read(_LONGEST_SECRET_BYTES + 1)) > _LONGEST_SECRET_BYTES:
        raise TrainshedError(f"What came on stdin is far too long for a {what}.")
    else:
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise TrainshedError(f"The {what} on stdin is not UTF-8 text.") from None
    if "\n" not in (first_line := text.removesuffix("\n")):
        text = first_line.removesuffix("\r")
    if not text:
        raise TrainshedError(f"No {what} was given. Type it at the prompt, or pipe it in.")
    return text
