"""Trains a small neural network to read scikit-learn's 8x8 digits. It also runs without Trainshed."""

import argparse
import os
import pickle
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--hidden_units", type=int, default=128)
    parser.add_argument("--learning_rate", type=float, default=3e-3)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    digits = load_digits()
    train_x, test_x, train_y, test_y = train_test_split(
        digits.data, digits.target, test_size=0.25, stratify=digits.target, random_state=args.seed
    )
    scaler = MaxAbsScaler().fit(train_x)
    network = MLPClassifier(
        (args.hidden_units,), learning_rate_init=args.learning_rate, batch_size=32, random_state=args.seed
    )
    model = make_pipeline(scaler, network)

    for epoch in range(1, args.epochs + 1):
        network.partial_fit(scaler.transform(train_x), train_y, classes=digits.target_names)
        accuracy = model.score(test_x, test_y)
        print(f"metrics: step={epoch} loss={network.loss_:.4f} accuracy={accuracy:.4f}", flush=True)

    model_dir = Path(os.environ.get("TRAINSHED_MODEL_DIR", "."))
    (model_dir / "model.pkl").write_bytes(pickle.dumps(model))


if __name__ == "__main__":
    main()
