import os

import pytest

from trainshed_worker.staging import latest_checkpoint


@pytest.mark.parametrize(
    ("oldest_first", "latest"),
    [
        ("epoch-9.pt epoch-12.pt train.log metrics.csv", "epoch-12.pt"),
        ("epoch-12.pt epoch-9.pt", "epoch-9.pt"),
        (
            "checkpoint-50/optimizer.pt checkpoint-100/optimizer.pt runs/x/events.out.tfevents.1 "
            "model.safetensors training_args.bin tmp-checkpoint-150/optimizer.pt",
            "checkpoint-100",
        ),
        ("checkpoint-5/global_step5/states.pt", "checkpoint-5"),
        (
            "lightning_logs/version_0/checkpoints/epoch=3-step=40.ckpt lightning_logs/version_1/hparams.yaml",
            "lightning_logs/version_0/checkpoints/epoch=3-step=40.ckpt",
        ),
        ("last.ckpt best.ckpt", "last.ckpt"),
        ("checkpoints/a.pt checkpoints/b.pt", "checkpoints/b.pt"),
        ("ckpt/model.pt ckpt/optimizer.pt config.json", "ckpt"),
        ("100/default/shard 200/default/shard", "200"),
        ("model.pt config.json", "model.pt"),
        ("step-3.json config.json", "step-3.json"),
        ("state notes.txt", "state"),
        ("train.log logs/out.txt", None),
    ],
)
def test_the_latest_is_the_newest_of_what_looks_most_like_a_checkpoint(tmp_path, oldest_first, latest):
    for age, name in enumerate(oldest_first.split()):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
        os.utime(tmp_path / name, (age, age))
    assert latest_checkpoint.find(tmp_path) == (latest and tmp_path / latest)


def test_numbers_order_checkpoints_of_one_age_and_pointers_are_passed_over(tmp_path):
    for name in ("step-9", "step-12"):
        (tmp_path / name).write_text("x")
        os.utime(tmp_path / name, (1, 1))
    (tmp_path / "latest").write_text("step-12\n")
    (tmp_path / "last").symlink_to("step-12")
    assert latest_checkpoint.find(tmp_path) == tmp_path / "step-12"
