"""The schemas as a generator should meet them: well named, each once, and with room to grow."""

import re

from trainshed.api.openapi.tree import SCHEMAS, Node, name_in, nodes, ref, replace, schemas_received

_PUBLIC_NAMES = {
    "Uniform": "UniformDimension",
    "LogUniform": "LogUniformDimension",
    "Int": "IntDimension",
    "Choice": "ChoiceDimension",
    "Rule": "EarlyStoppingType",
    "Algorithm": "SweepAlgorithm",
    "Stream": "LogStream",
    "Init": "JobInit",
    "Outcome": "RankOutcome",
    "NewPoint": "TrialPoint",
    "RetryRequest": "JobRetryRequest",
    "ResultCounts": "PredictionCounts",
}
"""For classes whose own names make sense only inside their modules."""

# Types that schemas spell out, each with one schema and field that has it.
_UNIONS = {
    "Spec": ("Solver", "spec", "What to run. `trainer` says which kind it is."),
    "Dimension": ("Sweep", "space", "The values that one param may take."),
}
_MAPS = {
    "SpaceRequest": ("SweepRequest", "space", "The params to search, by name."),
    "Space": ("Sweep", "space", "The params that are searched, by name."),
    "Splits": ("Dataset", "splits", "Where each split comes from, by its name."),
    "Conditions": ("IntDimension", "when", "For each other param, the values of which it must have one."),
    "Params": ("Solver", "params", "Any JSON, by name."),
    "Metrics": ("TrainingJob", "metrics", "Last values by name. NaN and infinity are null."),
    "Counts": ("Sweep", "counts", "Whole numbers by name."),
    "Scores": ("PredictionResult", "scores", "By label or topic."),
    "SourceRecords": ("DatasetRecord", "sources", "Where each split came from, by its name."),
}

_EXTENSIBLE_ENUMS = {
    "DatasetFormat",
    "DeliveryState",
    "EarlyStoppingType",
    "RankOutcome",
    "SweepAlgorithm",
    "Visibility",
    "WorkerState",
}
_EXTENSIBLE_UNIONS = {"Spec": "trainer", "Dimension": "type"}

_NOT_SHAPE = ("description", "default", "minProperties", "maxProperties", "propertyNames")


def finish(document: Node) -> None:
    _rename(document)
    schemas = document["components"]["schemas"]
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    _tidy([document["paths"], schemas])
    _share(schemas, _UNIONS, "oneOf")
    _leave_room(document)
    _share(schemas, _MAPS, "additionalProperties")
    document["components"]["schemas"] = dict(sorted(schemas.items()))


def _public_name(name: str) -> str:
    return _PUBLIC_NAMES.get(name) or re.sub(r"Page_(\w+)_", r"\1Page", name)


def _rename(document: Node) -> None:
    components = document["components"]
    components["schemas"] = {_public_name(name): each for name, each in components["schemas"].items()}
    for node in nodes(document):
        for key, value in node.items():
            if isinstance(value, str) and value.startswith(SCHEMAS):
                node[key] = SCHEMAS + _public_name(value.removeprefix(SCHEMAS))


def _tidy(tree: object) -> None:
    for node in nodes(tree):
        # Pydantic's titles only repeat a name, and generators make clashing classes of them.
        if isinstance(node.get("title"), str):
            del node["title"]
        # Generators ignore `patternProperties`, and would lose the type of the values.
        for pattern, values in node.pop("patternProperties", {}).items():
            node["additionalProperties"] = values
            node.setdefault("propertyNames", {})["pattern"] = pattern
        if node.get("type") == "integer":
            node |= {key: int(limit) for key, limit in node.items() if isinstance(limit, float)}


def _shape(schema: Node) -> Node:
    return {key: value for key, value in schema.items() if key not in _NOT_SHAPE}


def _share(schemas: Node, types: dict[str, tuple[str, str, str]], keyword: str) -> None:
    """Name a field's type, lest a generator make a class of it for every schema that has that field."""
    for name, (owner, field, description) in types.items():
        [*_, shape] = (_shape(node) for node in nodes(schemas[owner]["properties"][field]) if keyword in node)
        for node in nodes([schema.get("properties", {}).get(field) for schema in schemas.values()]):
            if _shape(node) == shape:
                replace(node, ref(name) | {key: node[key] for key in _NOT_SHAPE if key in node})
        schemas[name] = shape | {"description": description}


def _leave_room(document: Node) -> None:
    """A generated client fails on a member that it does not know, unless the schema has an alternative."""
    schemas = document["components"]["schemas"]
    others = {name: {"type": "string"} for name in _EXTENSIBLE_ENUMS}
    for name, tag in _EXTENSIBLE_UNIONS.items():
        others[name] = ref(f"Unknown{name}")
        schemas[f"Unknown{name}"] = {
            "type": "object",
            "description": f"A `{name}` whose `{tag}` is newer than this document.",
            "properties": {tag: {"type": "string"}},
            "required": [tag],
        }
    for name in others:
        schemas[name]["x-extensible"] = True
    for node in nodes([schemas[name] for name in schemas_received(document)]):
        if (name := name_in(node)) in others:
            del node["$ref"]
            node["anyOf"] = [ref(name), dict(others[name])]
