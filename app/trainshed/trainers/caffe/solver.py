"""The solver's own fields: overriding them with params, and checking that they can train."""

import difflib
import json
from collections.abc import Mapping

from google.protobuf.descriptor import FieldDescriptor
from pydantic import JsonValue

from trainshed.domain.errors import InvalidInput
from trainshed.trainers.caffe.prototxt import Proto, Prototxt

NET_FIELDS = ("net", "net_param", "train_net", "train_net_param", "test_net", "test_net_param")
OWNED_FIELDS = (
    *NET_FIELDS,
    "snapshot_prefix",
    "snapshot_format",
    "snapshot_after_train",
    "solver_mode",
    "device_id",
)

# In the order of the older `solver_type` enum.
_SOLVER_TYPES = ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam")
_CHOICES = {
    "type": _SOLVER_TYPES,
    "lr_policy": ("fixed", "step", "multistep", "exp", "inv", "poly", "sigmoid"),
    "regularization_type": ("L1", "L2"),
}
_MINIMUM = {"max_iter": 1, "iter_size": 1, "average_loss": 1, "display": 0, "snapshot": 0, "test_interval": 0}
_MAX_FLOAT32 = 3.4e38


def apply_params(solver: Proto, source: Prototxt, params: Mapping[str, JsonValue]) -> None:
    if solver.HasField("solver_type") and solver.HasField("type"):
        raise source.error("has both `type` and the older `solver_type`. Keep one")
    if "solver_type" in params and "type" in params:
        raise InvalidInput("params.solver_type", "is the older form of `type`. Give only one of them")
    _modernize_type(solver)
    for name, value in params.items():
        field = _settable_field(solver, name)
        try:
            if isinstance(getattr(solver, name), bool | int | float | str):
                setattr(solver, name, _convert(field, value))
            else:
                items = value if isinstance(value, list) else [value]
                getattr(solver, name)[:] = [_convert(field, item) for item in items]
        except TypeError as expected:
            raise InvalidInput(f"params.{name}", f"must be {expected}, not {json.dumps(value):.80}") from None
        except ValueError:
            raise InvalidInput(f"params.{name}", "is out of range") from None
    _modernize_type(solver)
    for name in params:
        if cause := _bad_value(solver, name):
            raise InvalidInput(f"params.{name}", cause)


def check_complete(solver: Proto, source: Prototxt) -> None:
    """Refuse a solver on which Caffe would abort, or would run and learn nothing."""
    for name, why in _required_fields(solver).items():
        if not solver.HasField(name):
            raise source.error(f"has no {name}{why}. Set it there or in `params`")
    for name in (*_CHOICES, *_MINIMUM, "test_iter", "stepsize"):
        if cause := _bad_value(solver, name):
            raise source.error(f"{name} {cause}", at=(name, str(getattr(solver, name))))


def _required_fields(solver: Proto) -> dict[str, str]:
    required = dict.fromkeys(("max_iter", "base_lr", "lr_policy"), "")
    for_policy = f', which lr_policy "{solver.lr_policy}" needs'
    if solver.lr_policy == "step":
        required["stepsize"] = for_policy
    # Caffe's default is 0, which would end all learning at the first step.
    if solver.lr_policy in {"step", "exp"} or (solver.lr_policy == "multistep" and solver.stepvalue):
        required["gamma"] = for_policy
    return required


def _bad_value(solver: Proto, name: str) -> str | None:
    value = getattr(solver, name)
    if name in _CHOICES and value not in _CHOICES[name]:
        return f"must be one of {', '.join(_CHOICES[name])}"
    if name in _MINIMUM and value < _MINIMUM[name]:
        return f"must be at least {_MINIMUM[name]}"
    if name == "test_iter" and min(value, default=1) < 1:
        return "must be at least 1"
    if name == "stepsize" and solver.lr_policy == "step" and value < 1:
        return "must be at least 1"
    return None


def _modernize_type(solver: Proto) -> None:
    if solver.HasField("solver_type"):
        solver.type = _SOLVER_TYPES[solver.solver_type]
        solver.ClearField("solver_type")


def _settable_field(solver: Proto, name: str) -> FieldDescriptor:
    fields: Mapping[str, FieldDescriptor] = solver.DESCRIPTOR.fields_by_name
    if name in OWNED_FIELDS:
        raise InvalidInput(f"params.{name}", "is set by the service. Leave it out")
    if name not in fields:
        settable = sorted(set(fields) - set(OWNED_FIELDS))
        similar = difflib.get_close_matches(name[:50], settable, n=1, cutoff=0.8)
        hint = f"Did you mean {similar[0]}?" if similar else "Use fields such as base_lr and max_iter"
        raise InvalidInput(f"params.{name}", f"is not a field of Caffe's solver. {hint}")
    if fields[name].message_type:
        raise InvalidInput(f"params.{name}", "has fields of its own. Set it in the solver's prototxt")
    return fields[name]


def _convert(field: FieldDescriptor, value: JsonValue) -> bool | int | float | str:
    """Raise a TypeError that says what was expected, or a ValueError for a number that is too large."""
    if field.enum_type:
        if isinstance(value, str) and value in field.enum_type.values_by_name:
            return int(field.enum_type.values_by_name[value].number)
        raise TypeError(f"one of {', '.join(field.enum_type.values_by_name)}")
    if field.cpp_type == FieldDescriptor.CPPTYPE_STRING:
        if isinstance(value, str):
            return value
        raise TypeError("a string")
    if field.cpp_type == FieldDescriptor.CPPTYPE_BOOL:
        if isinstance(value, bool):
            return value
        raise TypeError("true or false")
    is_float = field.cpp_type == FieldDescriptor.CPPTYPE_FLOAT
    if isinstance(value, bool) or not isinstance(value, int | float) or (value % 1 and not is_float):
        raise TypeError("a number" if is_float else "a whole number")
    if abs(value) > _MAX_FLOAT32:
        raise ValueError(value)
    return float(value) if is_float else int(value)
