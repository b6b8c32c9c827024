"""Training loops with a pinned-memory data loader. Run this plainly, under `cuferry check`, and with
TORCH_CUDA_SANITIZER=1, and compare.

It prints the median milliseconds per step, for a model that is bound by launches and two that are bound by the GPU.
"""

import itertools
import statistics
import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

SECONDS = 1.5
STEPS_PER_WAIT = 5


def convolutional(width: int, layers: int) -> nn.Module:
    blocks = [
        nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()) for _ in range(layers)
    ]
    return nn.Sequential(
        nn.Conv2d(3, width, 4, 4), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10)
    )


def transformer(width: int, layers: int) -> nn.Module:
    blocks = [nn.TransformerEncoderLayer(width, width // 64, 4 * width, batch_first=True) for _ in range(layers)]
    return nn.Sequential(nn.Embedding(1000, width), *blocks, nn.Linear(width, 10), nn.Flatten())


def leave_sanitizer(worker: int) -> None:
    """PyTorch's sanitizer raises in a forked worker."""
    if sanitizer := sys.modules.get("torch.cuda._sanitizer"):
        sanitizer.cuda_sanitizer.disable()


def train(name: str, model: nn.Module, samples: torch.Tensor, batch: int, has_autocast: bool = False) -> None:
    data = TensorDataset(samples, torch.randint(10, (len(samples),)))
    order = itertools.cycle(range(len(samples)))
    loader = DataLoader(data, batch, sampler=order, num_workers=4, pin_memory=True, worker_init_fn=leave_sanitizer)
    optimiser = torch.optim.AdamW(model.cuda().parameters())
    marks: list[float] = []
    for step, (inputs, labels) in enumerate(loader):
        with torch.autocast("cuda", torch.bfloat16, enabled=has_autocast):
            outputs = model(inputs.cuda(non_blocking=True))
            loss = nn.functional.cross_entropy(outputs, labels.cuda(non_blocking=True))
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        if step % STEPS_PER_WAIT == 0:
            assert loss.isfinite().item()
            marks.append(time.perf_counter())
            if len(marks) > 3 and marks[-1] - marks[1] > SECONDS:
                break
    seconds = statistics.median(later - earlier for earlier, later in itertools.pairwise(marks[1:]))
    print(name, f"{seconds * 1000 / STEPS_PER_WAIT:.2f}", sep="\t", flush=True)


def main() -> None:
    torch.manual_seed(0)
    with torch.device("cuda"):
        small, large, language = convolutional(64, 16), convolutional(128, 16), transformer(1024, 6)
    train("small_images", small, torch.rand(256, 3, 32, 32), batch=128)
    train("large_images", large, torch.rand(256, 3, 224, 224), batch=64)
    train("transformer", language, torch.randint(1000, (256, 1024)), batch=32, has_autocast=True)


if __name__ == "__main__":
    main()
