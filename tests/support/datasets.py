"""What a job finds in its data folder."""

import hashlib
import json

from tests.support.user import python

LIST_DATA = """
import hashlib, json, os, pathlib
data = pathlib.Path(os.environ["TRAINSHED_DATA_DIR"])
print(json.dumps({
    split.name: {
        str(file.relative_to(split)): hashlib.sha256(file.read_bytes()).hexdigest()
        for file in split.rglob("*") if file.is_file()
    }
    for split in data.iterdir()
}))
"""


def seen_by_a_job(user, dataset):
    assert dataset["state"] == "ready", dataset["reason"]
    return json.loads(user.log(user.succeed(python(LIST_DATA), dataset_id=dataset["id"])))


def hashes(files):
    return {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
