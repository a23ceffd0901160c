"""Examples for Vowpal Wabbit's multi-line reductions, and a comparison of a run with the bare program.

In each, user N likes item N.
"""

import json
import random
import re

from tests.support import vw


def _visits(count, seed):
    """Each has a user, the features of the items on offer, and the item that was shown."""
    chance = random.Random(seed)
    for _ in range(count):
        items = [f"|a item{item} n:{chance.random():.2f}" for item in range(chance.choice([3, 4]))]
        yield chance.randrange(3), items, chance.randrange(len(items))


def _example(*lines):
    return "\n".join(lines) + "\n\n"


def bandit(count, seed=0):
    return [
        _example(
            f"shared |u user{user}",
            *(f"0:{-(user == shown)}:0.3 " * (at == shown) + item for at, item in enumerate(items)),
        )
        for user, items, shown in _visits(count, seed)
    ]


def slots(count, seed=0):
    return [
        _example(
            f"ccb shared |u user{user}",
            *(f"ccb action {item}" for item in items),
            f"ccb slot {shown}:{-(user == shown)}:0.3 |s top",
            f"ccb slot {(shown + 1) % 3}:{-(user == (shown + 1) % 3)}:0.5 |s side",
        )
        for user, items, shown in _visits(count, seed)
    ]


def slates(count, seed=0):
    return [
        _example(
            f"slates shared {-(user == shown % 2)} |u user{user}",
            *(f"slates action {at // 2} {item}" for at, item in enumerate(items)),
            f"slates slot {shown % 2}:0.5 |s top",
            "slates slot 0:0.5 |s side",
        )
        for user, items, shown in _visits(count, seed)
    ]


def costs(count, seed=0):
    return [
        _example(
            f"shared |u user{user}", *(f"{at + 1}:{int(at != user)} {item}" for at, item in enumerate(items))
        )
        for user, items, _ in _visits(count, seed)
    ]


def sentences(count, seed=0, tags=(1, 2, 3)):
    chance = random.Random(seed)
    return [
        _example(*(line.strip() for line in vw.examples(chance.randint(1, 5), chance.random(), tags)))
        for _ in range(count)
    ]


def parses(count, seed=0):
    """For `--search_task dep_parser`: each word's head and the label of that arc."""
    words = ["2,1 |w the", "3,2 |w cat{}", "0,8 |w sits{}", "3,3 |w still"]
    return [
        _example(*(word.format(user) for word in words[: len(items)]))
        for user, items, _ in _visits(count, seed)
    ]


def decisions(count, seed=0):
    """As `--dsjson` reads them."""
    events = (
        {
            "_label_cost": -(user == shown),
            "_label_probability": 0.3,
            "_label_Action": shown + 1,
            "_labelIndex": shown,
            "a": list(range(1, len(items) + 1)),
            "c": {
                "u": {"user": f"u{user}"},
                "_multi": [{"a": {"item": f"i{at}"}} for at in range(len(items))],
            },
            "p": [1 / len(items)] * len(items),
        }
        for user, items, shown in _visits(count, seed)
    )
    return [f"{json.dumps(event)}\n" for event in events]


def pairs(row):
    return [[int(action), float(score)] for action, score in re.findall(r"(\d+):([^,\s]+)", row)]


def by_action(printed):
    return [score for _, score in sorted(pairs(printed))]


def by_slot(printed):
    return list(map(pairs, printed.split("\n")))


def first_action(printed):
    return int(re.match(r"\d+", printed)[0])


def chosen_class(printed):
    [chosen] = set(printed.split()) - {"0"}
    return int(chosen)


def by_line(printed):
    return [json.loads(word) if word[0].isdigit() and ":" not in word else word for word in printed.split()]


def tested(directory, model, examples, *args):
    """The bare program's loss, and what it prints for each example."""
    (directory / "bare.vw").write_bytes(model)
    log = vw.bare(directory, examples, "-i", "bare.vw", "-t", "-p", "bare.out", *args)
    printed = (directory / "bare.out").read_text().strip()
    return vw.loss_in(log), printed.split("\n\n" if "\n\n" in printed else "\n")


def check_against_the_bare_program(directory, make, args, value_of):
    """Return the results of predicting. `value_of` reads one from what the bare program prints."""
    train, test, args = make(120), make(15, seed=1), args.split()
    run = vw.Run(directory, train, *args, test=test)
    assert (run.failure, run.warnings) == (None, [])

    trained = vw.bare(directory, train, *args, "-k", "-c", "-f", "own.vw")
    unstored = [each for each in args if re.match("--(d?s?json|probabilities|loss_function=)", each)]
    loss, printed = tested(directory, (directory / "own.vw").read_bytes(), test, *unstored)
    assert (run.metrics["average_loss"], run.metrics["test_loss"]) == (vw.loss_in(trained), loss)
    assert len([point for point in run.points if point.name == "recent_loss"]) > 50
    results = run.predict({"in": "".join(test).encode()})
    assert [each["value"] for each in results] == list(map(value_of, printed))
    assert len(results) == len(test)
    return results
