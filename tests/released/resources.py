"""The resources in the archives. Only `make.py` creates them, but the tests need their names and values."""

import io

from PIL import Image

from tests.support import predictions, vw
from tests.support.archives import tar_of, zip_of
from tests.support.sweeps import MINIMIZE_LOSS, Sweep, between, choice
from tests.support.user import command, shell
from tests.support.waiting import until
from tests.support.web import answer

WEB_PORT = 28417
"""The data holds sealed URLs with this port, so whoever lets it go on must listen there."""
SECRET = "a value that only the key opens"
WEBHOOK_SECRET = "whsec_c2lnbmVkIGJ5IHRoZSByZWxlYXNlJ3MgZGF0YQ=="
LATE_FILE = b"a line that came late\nand another\n"

TRAIN = """
cat "$TRAINSHED_DATA_DIR"/train/data.txt; printf 'caf\\303\\251, and no UTF-8: \\377\\n' >&2
for step in 1 2 3; do echo "metrics: step=$step loss=$1$step norm=nan"; done
cd "$TRAINSHED_MODEL_DIR"; mkdir layers; echo "weights for $1" > weights; : > layers/empty
echo '{"verdict": "fine"}' > "$TRAINSHED_OUTPUT_DIR/result.json"
"""
PREDICT = """
printf '{"input": "a", "label": "%s", "scores": {"x": 0.75}}\\n{"input": "b", "error": "unreadable"}\\n' \\
    "$(cat "$TRAINSHED_INIT_DIR/weights")" > "$TRAINSHED_OUTPUT_DIR/results.jsonl"
"""
# A later attempt finds the checkpoint, and hands over what it was given as its model.
RESUMABLE = """
cd "$TRAINSHED_CHECKPOINT_DIR"
if test -e state; then
    { cat state "$TRAINSHED_DATA_DIR/train/data.txt"; echo "$API_KEY"; } > "$TRAINSHED_MODEL_DIR/seen"
    echo resumed; exit
fi
echo "started with $API_KEY"; echo "metrics: step=7 loss=0.5"
echo "step 7" > state.tmp; mv state.tmp state; sleep 600
"""
LIST_DATA = 'cd "$TRAINSHED_DATA_DIR"; find -L . -type f | sort | xargs sha256sum'
LINES = b"first line\nsecond line\n"
CAFFE_SOLVER = """
base_lr: 0.01 lr_policy: "fixed" max_iter: 2
net_param {
  layer { name: "data" type: "Data" top: "data" top: "label" data_param { source: "x" batch_size: 2 } }
  layer { name: "score" type: "InnerProduct" bottom: "data" top: "score"
          inner_product_param { num_output: 2 } }
  layer { name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" }
}
"""


def create_users(admin):
    """Return the tokens by whose they are. `owner` will have nearly everything."""
    owner = admin.create("users", username="owner", limits={"running_jobs": 20, "storage_bytes": 10**9})
    teammate, disabled = (
        admin.create("users", username="teammate"),
        admin.create("users", username="disabled"),
    )
    admin.expect(200, "PATCH", f"/v1/users/{disabled['id']}", json={"disabled": True})
    spare = admin.create("tokens", name="spare", user_id=owner["id"], expires_at="2200-01-01T00:00:00Z")
    issued = {"owner": owner, "teammate": teammate, "disabled": disabled, "spare": spare}
    return {name: document["token"] for name, document in issued.items()}


class Resources:
    """Creates them through the API. Each that a test needs has a name."""

    def __init__(self, owner, teammate, web):
        self.owner, self.teammate, self.web = owner, teammate, web

    def create_data(self, mounted_url, bucket_url):
        owner = self.owner
        owner.expect(201, "PUT", "/v1/secrets/API_KEY", json={"value": SECRET})
        self.text = owner.upload(LINES, "lines.txt", visibility="team")
        imported = self._import(self.web.serve("/imported.txt", answer(b"imported\n")), "imported.txt")
        self._import(f"{self.web.origin}/missing", "missing.txt")
        files = owner.upload(tar_of({"a/table.csv": b"x,y\n1,2\n", "données.bin": bytes(range(256))}, "gz"))
        pictures = {f"{label}/{n}.png": _png(n, label) for label in ("red", "blue") for n in range(4)}

        self.lines = owner.dataset("lines", {"train": [self.text]}, name="lines", visibility="team")["id"]
        self.images = owner.dataset(
            "images",
            {"train": [owner.upload(zip_of(pictures), "pictures.zip")]},
            name="images",
            images={"width": 4, "height": 4},
            test_fraction=0.25,
        )["id"]
        self.files = owner.dataset("files", {"train": [files], "val": [imported]}, name="files")["id"]
        assert owner.dataset("images", {"train": [self.text]}, name="not images")["state"] == "failed"
        splits = {"train": {"url": bucket_url}, "test": {"url": mounted_url}}
        in_place = owner.create("datasets", name="in place", format="files", splits=splits)
        assert owner.get(f"/v1/datasets/{in_place['id']}", wait=300)["state"] == "ready"

    def create_finished_jobs(self):
        owner = self.owner
        solver = command(
            *("sh", "train.sh", "{{rate}}"),
            code_datafile_id=owner.upload(
                tar_of({"train.sh": TRAIN.encode()}), "code.tar", visibility="team"
            ),
            predict_command=["sh", "-c", PREDICT],
        )
        self.solver = owner.create(
            "solvers", **solver, name="shared", dataset_id=self.lines, params={"rate": 1}, visibility="team"
        )["id"]
        trained = owner.succeed(
            solver_id=self.solver,
            name="trained",
            tags=["best"],
            visibility="team",
            webhook=self._hook("/early"),
        )
        owner.expect(200, "PATCH", f"/v1/training-jobs/{trained['id']}", json={"pinned": True})
        until(lambda: owner.job(trained)["webhook"]["state"] == "delivered")
        self.teammate.succeed(solver_id=self.solver, init={"job_id": trained["id"]}, params={"rate": 2})
        predictions.predict(owner, trained, self.text, name="predicted")
        for name, dataset in (("files", self.files), ("images", self.images)):
            owner.succeed(shell(LIST_DATA), name=f"lists {name}", dataset_id=dataset)

        failed = owner.run(shell("echo broken >&2; exit 3"), name="failed", max_retries=1)
        owner.wait(owner.create(f"training-jobs/{failed['id']}/retry"))
        cancelled = owner.submit(shell("echo started; sleep 600"), name="cancelled")
        owner.wait_for_log(cancelled, b"started")
        owner.wait(owner.cancel(cancelled))
        owner.succeed(shell("echo rank $TRAINSHED_RANK"), name="two nodes", nodes=2)
        # Long enough to be kept as blobs and as spans, where short ones are rows.
        verbose = "yes a long log | head -n 200000; seq 1100 | sed 's/.*/metrics: step=& loss=&/'"
        owner.succeed(shell(verbose), name="verbose")

        owner.succeed(
            vw.solver("-b", "8"), name="vw", dataset_id=vw.lines_dataset(owner, train=vw.examples(20))
        )
        owner.succeed(
            {"spec": {"trainer": "lda"}}, name="lda", dataset_id=self.lines, params={"num_topics": 2}
        )
        caffe = {"spec": {"trainer": "caffe", "solver": CAFFE_SOLVER}}
        owner.succeed(caffe, name="caffe", dataset_id=self.images)

    def create_sweeps(self):
        space = {
            "rate": choice(1, 2),
            "decay": between(0.001, 1, "loguniform"),
            "dropout": between(0, 1, when={"rate": [1]}),
            "layers": between(1, 4, "int"),
        }
        stopping = {"type": "median", "min_steps": 100}
        searched = self._sweep("searched", "tpe", space=space, max_trials=3, seed=0, early_stopping=stopping)
        assert searched.wait()["state"] == "succeeded"
        still_open = self._sweep("open", "external")
        still_open.add({"rate": 5})
        until(lambda: still_open.read()["best"])

    def create_unfinished_work(self):
        owner, fields = self.owner, {"dataset_id": self.lines}
        solver = shell(RESUMABLE, secrets=["API_KEY"])
        paused = owner.submit(solver, name="paused", webhook=self._hook("/late"), **fields)
        running = owner.submit(solver, name="running", **fields)
        until(lambda: owner.items(paused, "artifacts") and owner.items(running, "artifacts"))
        owner.expect(200, "POST", f"/v1/training-jobs/{paused['id']}/pause")
        until(lambda: owner.job(paused)["state"] == "paused")

        url = self.web.serve("/late.txt", self.web.held(b"")) + "?token=sealed"
        late = owner.create("datafiles/imports", url=url)
        until(lambda: self.web.visits[-1].target.startswith("/late.txt"))
        dataset = owner.create("datasets", format="lines", splits={"train": {"datafile_ids": [late["id"]]}})
        owner.submit(solver_id=self.solver, name="waiting", dataset_id=dataset["id"], priority=5)
        too_large = {"solver_id": self.solver, "name": "queued", "resources": {"cpus": 4}}
        owner.expect(201, "POST", "/v1/training-jobs", json=too_large, headers={"Idempotency-Key": "once"})

    def _import(self, url, name):
        datafile = self.owner.create("datafiles/imports", url=url, name=name)
        return self.owner.get(f"/v1/datafiles/{datafile['id']}", wait=300)["id"]

    def _hook(self, path):
        return {"url": self.web.serve(path, answer()) + "?token=sealed", "secret": WEBHOOK_SECRET}

    def _sweep(self, name, algorithm, **fields):
        fields |= {"solver_id": self.solver, "objective": MINIMIZE_LOSS}
        return Sweep(self.owner, self.owner.create("sweeps", name=name, algorithm=algorithm, **fields))


def _png(size, colour):
    file = io.BytesIO()
    Image.new("RGB", (8 + size, 8), colour).save(file, "PNG")
    return file.getvalue()
