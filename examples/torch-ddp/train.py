"""Fit a small network with DistributedDataParallel. Each rank draws its own made-up points."""

import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

STEPS, BATCH = 300, 256


def points(count):
    """Points of the plane, labelled by whether they lie inside the unit circle."""
    x = torch.randn(count, 2)
    return x, (x.norm(dim=1) < 1).long()


dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
torch.manual_seed(rank)
net = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 2))
shared = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.Adam(net.parameters(), lr=0.02)

for step in range(1, STEPS + 1):
    x, labels = points(BATCH)
    loss = nn.functional.cross_entropy(shared(x), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 50 == 0:
        print(f"metrics: step={step} loss={loss.item():.4f}")

x, labels = points(5000)
accuracy = (net(x).argmax(dim=1) == labels).float().mean()
dist.all_reduce(accuracy)
print(f"metrics: step={STEPS} accuracy={accuracy.item() / ranks:.4f}")
print(f"rank {rank} of {ranks}: the weights add up to {sum(p.sum().item() for p in net.parameters()):.6f}")
if rank == 0:
    torch.save(net.state_dict(), Path(os.environ["TRAINSHED_MODEL_DIR"], "weights.pt"))
dist.destroy_process_group()
