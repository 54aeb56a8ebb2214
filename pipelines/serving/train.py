"""Fit a logistic regression to the rows of a CSV file, whose last column is 0 or 1."""

import json
import sys
from pathlib import Path

import jobcube_launcher
import torch
import torch.distributed as dist

task = jobcube_launcher.task()
dist.init_process_group("gloo")
rows = torch.tensor([list(map(float, line.split(","))) for line in Path(sys.argv[1]).read_text().split()])
share = rows[dist.get_rank() :: dist.get_world_size()]
line = torch.nn.Linear(rows.shape[1] - 1, 1)
model = torch.nn.parallel.DistributedDataParallel(line)
optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
for _ in range(100):
    optimizer.zero_grad()
    torch.nn.functional.binary_cross_entropy_with_logits(model(share[:, :-1]), share[:, -1:]).backward()
    optimizer.step()

if dist.get_rank() == 0:
    Path("model.json").write_text(json.dumps({"weights": line.weight[0].tolist(), "bias": line.bias.item()}))
    task.output(accuracy=((line(rows[:, :-1]) > 0) == rows[:, -1:]).float().mean().item())
dist.destroy_process_group()
