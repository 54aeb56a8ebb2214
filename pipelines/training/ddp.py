"""Learn to tell two interleaved spirals apart. Runs under `python` or `torchrun`, on CPUs or GPUs."""

import argparse
import hashlib
import math
import os
from pathlib import Path

import jobcube_launcher
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def spirals(size: int) -> TensorDataset:
    arm, radius = torch.arange(size) % 2, torch.rand(size)
    angle = 3 * math.pi * radius + math.pi * arm
    points = radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1)
    return TensorDataset(3 * points + 0.05 * torch.randn(size, 2), arm)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=30)
    epochs = parser.parse_args().epochs
    task = jobcube_launcher.task()

    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank = dist.get_rank()
    torch.manual_seed(0)  # Every process makes the same points, and the sampler gives each its share.
    data = spirals(1536)
    sampler = DistributedSampler(data)
    network = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2))
    model = nn.parallel.DistributedDataParallel(network.to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    checkpoint, losses = Path(task.step_dir, "checkpoint.pt"), []
    if checkpoint.exists():
        weights, moments, losses = torch.load(checkpoint, map_location=device)
        network.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    resumed_from = len(losses)

    for epoch in range(resumed_from, epochs):
        sampler.set_epoch(epoch)
        total = torch.zeros((), device=device)
        for points, arms in DataLoader(data, batch_size=128, sampler=sampler):
            loss = nn.functional.cross_entropy(model(points.to(device)), arms.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach() * len(arms)
        dist.all_reduce(total)
        losses.append(total.item() / len(data))
        if rank == 0:
            # Write, then rename: a kill in between leaves the previous checkpoint whole.
            torch.save((network.state_dict(), optimizer.state_dict(), losses), checkpoint.with_suffix(".new"))
            checkpoint.with_suffix(".new").replace(checkpoint)
            print(f"epoch {epoch + 1} loss {losses[-1]:.4f}")

    values = nn.utils.parameters_to_vector(network.parameters()).tolist()
    print(f"rank {rank} weights {hashlib.sha256(repr(values).encode()).hexdigest()[:16]}\n", end="")
    if rank == 0:
        task.output(first_loss=losses[0], loss=losses[-1], resumed_from=resumed_from)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
