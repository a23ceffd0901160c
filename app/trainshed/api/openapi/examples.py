"""Gives every body, and every parameter of a path, its example from examples.yaml."""

from importlib.resources import files

import yaml

from trainshed.api.openapi.tree import Node, name_in, nodes, operations, ref


def attach(document: Node) -> None:
    given = yaml.safe_load(files(__package__).joinpath("examples.yaml").read_bytes())
    bodies = given["bodies"]
    for name, schema in document["components"]["schemas"].items():
        if name.endswith("Page") and name not in bodies:
            item = name_in(schema["properties"]["items"]["items"])
            bodies[name] = {"items": [bodies[item]], "next_cursor": None}
    used = {}

    def illustrate(body: Node, names: list[str]) -> None:
        """`names` are those of its examples, if they are not its schema's."""
        for media in body.get("content", {}).values():
            chosen = names or [name_in(media["schema"].get("anyOf", [media["schema"]])[0])]
            used.update({name: {"value": bodies[name]} for name in chosen})
            media["examples"] = {name: ref(name, "examples") for name in chosen}

    for _, path, operation in operations(document):
        own = given["operations"].get(operation["operationId"], {})
        illustrate(operation.get("requestBody", {}), own.get("request", []))
        for status, response in operation["responses"].items():
            illustrate(response, own.get(status, []))
        for parameter in operation.get("parameters", []):
            if parameter["name"] == "id":
                parameter["example"] = given["ids"][path.split("/")[2]]
            elif parameter["in"] == "path":
                parameter["example"] = given["path_parameters"][parameter["name"]]
    for name, response in document["components"]["responses"].items():
        illustrate(response, [name])
    for node in nodes(document["webhooks"]):
        illustrate(node, [])
    document["components"]["examples"] = dict(sorted(used.items()))
