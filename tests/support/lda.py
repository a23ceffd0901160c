"""Text with known topics, and gensim on its own to compare with."""

import json
import random
import subprocess
from pathlib import Path

import pytest

from trainshed.runtimes import pinned
from trainshed.settings import Settings, load
from trainshed.trainers import lda as package

THEMES = {
    "sea": ["wave", "tide", "sail", "harbour", "anchor", "reef", "gull", "mast"],
    "farm": ["wheat", "barn", "plough", "hay", "tractor", "field", "goat", "orchard"],
    "sky": ["comet", "orbit", "moon", "nebula", "star", "planet", "eclipse", "galaxy"],
}

needs_gensim = pytest.mark.skipif(
    not pinned.can_provide(load(Settings), "lda"), reason="gensim has no wheel for this Python and platform"
)


def lda(**spec):
    """An inline solver."""
    return {"spec": {"trainer": "lda", **spec}}


def documents(count, seed=0):
    """Each is mostly about one theme. All have "the", and a few have a word of their own."""
    chance, everything = random.Random(seed), [word for words in THEMES.values() for word in words]
    return [
        " ".join(
            ["the", *chance.choices(chance.choice(list(THEMES.values())), k=chance.randint(5, 20))]
            + chance.choices(everything, k=2)
            + [f"rare{number}"] * (number % 10 == 0)
        )
        for number in range(count)
    ]


def dataset(user, **splits):
    """The id of a `lines` dataset with these documents in each split."""
    uploads = {name: [user.upload("\n".join(lines).encode())] for name, lines in splits.items()}
    return user.dataset("lines", uploads)["id"]


def runtime_python():
    return pinned.prefix(load(Settings), "lda") / "bin" / "python"


def in_runtime(script, **given):
    """Run a script that reads `given` and sets `result`, where gensim and `programs` can be imported."""
    whole = f"import json, sys\ngiven = json.load(sys.stdin)\n{script}\nprint(json.dumps(result))"
    ended = subprocess.run(
        [runtime_python(), "-B", "-c", whole],
        input=json.dumps(given),
        cwd=Path(package.__file__).parent,
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)
