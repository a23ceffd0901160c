"""A character-level language model, in a script that knows nothing of Trainshed.

python train.py                               # one process
torchrun --nproc-per-node 2 train.py          # DistributedDataParallel
python train.py --resume out/ckpt.pt
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

CONTEXT, BATCH = 8, 64

parser = argparse.ArgumentParser()
parser.add_argument("--max_iters", type=int, default=600)
parser.add_argument("--lr", type=float, default=0.003)
parser.add_argument("--hidden", type=int, nargs="+", default=[64])
parser.add_argument("--sample", action="store_true")
parser.add_argument("--resume")
args = parser.parse_args()

ddp = "RANK" in os.environ
if ddp:
    dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
rank, processes = (dist.get_rank(), dist.get_world_size()) if ddp else (0, 1)
device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
print(f"process {rank} of {processes}, {'with' if ddp else 'without'} DDP")

text = Path("data/train/input.txt")
cache = text.with_suffix(".pt")
if cache.exists():
    tokens = torch.load(cache)
else:
    tokens = torch.tensor(list(text.read_bytes()))
    torch.save(tokens, unfinished := cache.with_suffix(f".{rank}"))
    unfinished.replace(cache)
windows = tokens.unfold(0, CONTEXT + 1, 1).to(device)

torch.manual_seed(0)
layers, width = [nn.Embedding(256, 16), nn.Flatten()], 16 * CONTEXT
for size in args.hidden:
    layers += [nn.Linear(width, size), nn.GELU()]
    width = size
model = nn.Sequential(*layers, nn.Linear(width, 256)).to(device)
optimizer, done = torch.optim.AdamW(model.parameters(), lr=args.lr), 0
if args.resume:
    checkpoint = torch.load(args.resume, map_location=device)
    model.load_state_dict(checkpoint["model"])
    optimizer.load_state_dict(checkpoint["optimizer"])
    done = checkpoint["iter"]
    print(f"resumed after iter {done}")
forward = nn.parallel.DistributedDataParallel(model) if ddp else model

out = Path("out")
out.mkdir(exist_ok=True)
for step in range(done + 1, args.max_iters + 1):
    torch.manual_seed(step * processes + rank)  # so a resumed run draws the same batches
    batch = windows[torch.randint(len(windows), (BATCH,))]
    loss = nn.functional.cross_entropy(forward(batch[:, :-1]), batch[:, -1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if rank == 0 and (step % 100 == 0 or step == args.max_iters):
        print(f"iter {step}: loss {loss.item():.6g}")
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "iter": step}
        torch.save(state, out / "ckpt.tmp")
        (out / "ckpt.tmp").replace(out / "ckpt.pt")

if rank == 0 and args.sample:
    written = tokens[:CONTEXT].tolist()
    for _ in range(200):
        written.append(model(torch.tensor([written[-CONTEXT:]], device=device)).argmax().item())
    Path("sample.txt").write_bytes(bytes(written))
if ddp:
    dist.destroy_process_group()
