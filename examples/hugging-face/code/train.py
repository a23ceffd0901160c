"""Fine-tunes a Hugging Face model to sort texts by label. It would run on SageMaker too."""

import argparse
import csv
import os
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer


def read_rows(folder: str) -> list[dict[str, str]]:
    rows: list[dict[str, str]] = []
    for path in sorted(Path(folder).glob("*.csv")):
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows += csv.DictReader(file)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", required=True)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--batch-size", type=int, default=8)
    args = parser.parse_args()

    train, validation = (read_rows(os.environ[f"SM_CHANNEL_{name}"]) for name in ("TRAIN", "VALIDATION"))
    labels = sorted({row["label"] for row in train})
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForSequenceClassification.from_pretrained(
        args.model, id2label=dict(enumerate(labels)), label2id={label: n for n, label in enumerate(labels)}
    ).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.learning_rate)

    def encode(rows: list[dict[str, str]]) -> dict[str, torch.Tensor]:
        batch = tokenizer([row["text"] for row in rows], padding=True, truncation=True, return_tensors="pt")
        batch["labels"] = torch.tensor([labels.index(row["label"]) for row in rows])
        return dict(batch.to(device))

    for epoch in range(1, args.epochs + 1):
        model.train()
        losses = []
        for batch in torch.utils.data.DataLoader(train, args.batch_size, shuffle=True, collate_fn=encode):
            loss = model(**batch).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        model.eval()
        right = 0
        with torch.no_grad():
            for batch in torch.utils.data.DataLoader(validation, args.batch_size, collate_fn=encode):
                right += (model(**batch).logits.argmax(-1) == batch["labels"]).sum().item()
        print(f"metrics: step={epoch} loss={sum(losses) / len(losses)} accuracy={right / len(validation)}")

    model.save_pretrained(os.environ["SM_MODEL_DIR"])
    tokenizer.save_pretrained(os.environ["SM_MODEL_DIR"])


if __name__ == "__main__":
    main()
