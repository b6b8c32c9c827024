"""Trains for 10,000 steps on two streams, and prints the process's resident KiB after each 2,000."""

from pathlib import Path

import torch

model, side = torch.nn.Linear(64, 8).cuda(), torch.cuda.Stream()
optimizer, batch = torch.optim.SGD(model.parameters()), torch.randn(32, 64).pin_memory()
for step in range(1, 10_001):
    with torch.cuda.stream(side):
        inputs = batch.cuda(non_blocking=True)
    torch.cuda.current_stream().wait_stream(side)
    inputs.record_stream(torch.cuda.current_stream())
    optimizer.zero_grad()
    model(inputs).square().mean().backward()
    optimizer.step()
    if step % 2000 == 0:
        print(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0], flush=True)
