"""Reads a recipe's texts and params into a solver, its training net and its test nets."""

import posixpath
import re
from dataclasses import dataclass
from typing import Literal

from trainshed.domain.errors import InvalidInput
from trainshed.trainers.caffe import deploy, layers, legacy
from trainshed.trainers.caffe.deploy import Deploy
from trainshed.trainers.caffe.net import Net
from trainshed.trainers.caffe.prototxt import Proto, Prototxt
from trainshed.trainers.caffe.solver import apply_params
from trainshed.trainers.caffe.spec import CaffeSpec
from trainshed.trainers.protocol import Recipe

MAX_TEST_NETS = 8

# One word, or one line that ends in a file's extension. No prototxt looks like either.
_FILE_NAME = re.compile(r"""(?:\w+:[\\/])?(?:[^\s:#{<"']+|[^\n:#{<"']+\.[A-Za-z]+)""")

_WholeNet = tuple[Proto, Prototxt]


@dataclass(frozen=True)
class Definition:
    solver: Proto
    source: Prototxt
    train: Net
    tests: list[Net]
    """In Caffe's order, which `test_iter` follows."""
    deploy: Deploy | None
    """If the spec has one."""


def read_definition(recipe: Recipe[CaffeSpec]) -> Definition:
    source = _text(recipe, "solver")
    assert source is not None, "the spec requires a solver"
    solver = source.parse(recipe.sources.caffe_schema(), "SolverParameter")
    apply_params(solver, source, recipe.params)
    whole_train, whole_tests = _whole_nets(recipe, solver, source)

    states = solver.test_state or [None] * len(whole_tests)
    if len(states) != len(whole_tests):
        raise source.error(f"has {len(states)} test_state for {len(whole_tests)} test nets. Give one each")
    train = Net.select(*whole_train, "TRAIN", solver.train_state)
    train.check_wiring()
    if not any(layers.has_loss(layer) for layer in train.message.layer):
        raise train.source.error(
            "has no loss in the TRAIN phase, so it would learn nothing. Add a layer such as SoftmaxWithLoss"
        )
    tests = [Net.select(*whole, "TEST", state) for whole, state in zip(whole_tests, states, strict=True)]
    whole_deploy = _net(recipe, "deploy")
    return Definition(
        solver, source, train, tests, deploy.given(*whole_deploy, train) if whole_deploy else None
    )


def _whole_nets(
    recipe: Recipe[CaffeSpec], solver: Proto, source: Prototxt
) -> tuple[_WholeNet, list[_WholeNet]]:
    """Match the spec's nets to the solver's fields."""
    named = [name for name in ("net", "net_param", "train_net", "train_net_param") if solver.HasField(name)]
    if len(named) > 1:
        raise source.error(f"has both {named[0]} and {named[1]}. Keep one")
    train_field = named[0] if named else "net"
    named_tests = len(solver.test_net_param) + len(solver.test_net)
    if max(named_tests, len(solver.test_iter)) > MAX_TEST_NETS:
        raise source.error(f"has more than {MAX_TEST_NETS} test nets, which is the limit")
    # `net` and `net_param` also make a test net for each test_iter that is left over.
    spare_tests = len(solver.test_iter) - named_tests
    if spare_tests < 0 or (spare_tests and train_field.startswith("train_")):
        raise source.error(
            f"has {len(solver.test_iter)} test_iter for {named_tests} test nets. Give one each"
        )

    net, test_net = _net(recipe, "net"), _net(recipe, "test_net")
    if test_net and not solver.test_net:
        raise test_net[1].error("would not be used, because the solver has no test_net. Leave it out")
    if len(set(solver.test_net)) > 1:
        raise source.error(
            "names several test_net files, but a spec carries one. Inline them as test_net_param"
        )
    if net and not test_net and solver.test_net and not train_field.endswith("_param"):
        train_path, test_path = getattr(solver, train_field), solver.test_net[0]
        if posixpath.normpath(train_path) != posixpath.normpath(test_path):
            raise InvalidInput(
                "spec.test_net",
                f"is required, because the solver tests with {test_path!r:.100} and trains with another "
                "file. Send that prototxt as `test_net` or `test_net_datafile_id`",
            )

    def given(whole: _WholeNet | None) -> _WholeNet:
        if whole is None:
            raise source.error("needs a net: send its prototxt as `net` or `net_datafile_id`")
        return whole

    train = _modern(getattr(solver, train_field), source) if train_field.endswith("_param") else given(net)
    tests = [_modern(inline, source) for inline in solver.test_net_param]
    tests += [given(test_net or net) for _ in solver.test_net]
    tests += [train] * spare_tests
    if net and not any(whole is net for whole in (train, *tests)):
        raise net[1].error(f"would not be used, because the solver has a {train_field}. Keep one of them")
    return train, tests


def _net(recipe: Recipe[CaffeSpec], name: Literal["net", "test_net", "deploy"]) -> _WholeNet | None:
    if (source := _text(recipe, name)) is None:
        return None
    return _modern(source.parse(recipe.sources.caffe_schema(), "NetParameter"), source)


def _modern(net: Proto, source: Prototxt) -> _WholeNet:
    source.limit_layers(len(net.layer) + len(net.layers))  # also those written as `layer: [{…}, {…}]`
    legacy.modernize(net, source)
    return net, source


def _text(recipe: Recipe[CaffeSpec], name: Literal["solver", "net", "test_net", "deploy"]) -> Prototxt | None:
    field = f"{name}_datafile_id"
    if (text := getattr(recipe.spec, name)) is not None:
        if _FILE_NAME.fullmatch(text.strip()):
            raise InvalidInput(
                f"spec.{name}",
                f"takes the prototxt itself, not a name. For a file use `{field}`, "
                "with a datafile's id or, in a job file, a path",
            )
        return Prototxt(f"spec.{name}", text)
    if getattr(recipe.spec, field) is not None:
        return Prototxt(f"spec.{field}", recipe.sources.datafile_text(field))
    return None
