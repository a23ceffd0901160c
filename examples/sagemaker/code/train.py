"""Fit a line by gradient descent, the way that a script for SageMaker is written."""

import argparse
import csv
import json
import os
from pathlib import Path

CONFIG = Path("/opt/ml/input/config")

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int)
parser.add_argument("--learning-rate", type=float)
parser.add_argument("--fit-intercept", choices=["True", "False"])
parser.add_argument("--model-dir", default=os.environ["SM_MODEL_DIR"])
parser.add_argument("--train", default=os.environ["SM_CHANNEL_TRAIN"])
args = parser.parse_args()

hyperparameters = json.loads((CONFIG / "hyperparameters.json").read_text())
resources = json.loads((CONFIG / "resourceconfig.json").read_text())
channels = json.loads((CONFIG / "inputdataconfig.json").read_text())
print(f"{resources['current_host']} of {resources['hosts']}, with the channels {sorted(channels)}")


def points(channel):
    lines = [line for file in sorted(Path(channel).glob("*.csv")) for line in file.read_text().splitlines()]
    return [(float(x), float(y)) for y, x in csv.reader(lines)]


train, validation = points(args.train), points("/opt/ml/input/data/validation")
slope = intercept = 0.0
for epoch in range(1, args.epochs + 1):
    for x, y in train:
        error = slope * x + intercept - y
        slope -= args.learning_rate * error * x
        if args.fit_intercept == "True":
            intercept -= args.learning_rate * error
    mse = sum((slope * x + intercept - y) ** 2 for x, y in validation) / len(validation)
    print(f"epoch={epoch}; validation:mse={mse:.4g};")

model = {"slope": slope, "intercept": intercept, "hyperparameters": hyperparameters}
Path(args.model_dir, "model.json").write_text(json.dumps(model))
