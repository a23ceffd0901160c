"""Teaches a small network to tell two spirals apart, with Lightning."""

import argparse

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Spirals(lightning.LightningModule):
    def __init__(self, width: int, learning_rate: float) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(
            nn.Linear(2, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 2)
        )

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        points, labels = batch
        loss = nn.functional.cross_entropy(self.net(points), labels)
        self.log("loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def on_train_epoch_end(self) -> None:
        self.print(f"epoch {self.current_epoch} loss {self.trainer.callback_metrics['loss'].item()}")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=self.hparams.learning_rate)


def spirals(count: int) -> TensorDataset:
    labels, radii = torch.randint(2, (count,)), torch.rand(count)
    angles = 3 * torch.pi * radii + torch.pi * labels
    points = torch.stack([radii * angles.cos(), radii * angles.sin()], dim=1)
    return TensorDataset(points + 0.02 * torch.randn(count, 2), labels)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--learning_rate", type=float, default=0.01)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--num_nodes", type=int, default=1)
    parser.add_argument("--ckpt_path")
    args = parser.parse_args()

    lightning.seed_everything(0)
    loader = DataLoader(spirals(512), batch_size=64)
    model = Spirals(args.width, args.learning_rate)
    trainer = lightning.Trainer(
        max_epochs=args.epochs,
        devices=args.devices,
        num_nodes=args.num_nodes,
        log_every_n_steps=1,
        enable_progress_bar=False,
    )
    trainer.fit(model, loader, ckpt_path=args.ckpt_path)
    if trainer.is_global_zero:
        torch.save(model.state_dict(), "spirals.pt")


if __name__ == "__main__":
    main()
