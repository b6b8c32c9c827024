"""Correct distributed training on two ranks of torchrun, or with `bad` mistakes with collectives."""

import os
import sys

import cases
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

bad, rank = sys.argv[1] == "bad", int(os.environ["RANK"])
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
# NCCL lets ranks share a GPU only if it takes them for different hosts.
os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
torch.cuda.set_device(rank % torch.cuda.device_count())
dist.init_process_group("nccl")


def network():
    return nn.Sequential(*(nn.Sequential(nn.Linear(256, 256), nn.LayerNorm(256), nn.ReLU()) for _ in range(3))).cuda()


def train(model):
    optimizer, losses = torch.optim.AdamW(model.parameters()), []
    for batch in torch.randn(4, 2, 32, 256).pin_memory():
        optimizer.zero_grad()
        losses.append(model(batch[rank].cuda(non_blocking=True)).float().square().mean())
        losses[-1].backward()
        optimizer.step()
    return losses


def replicated():
    return train(nn.parallel.DistributedDataParallel(network(), bucket_cap_mb=0.3))


def replicated_with_options():
    model = nn.SyncBatchNorm.convert_sync_batchnorm(network().append(nn.BatchNorm1d(256).cuda()))
    model = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True, gradient_as_bucket_view=True)
    model.register_comm_hook(None, fp16_compress_hook)
    return train(model)


def flat_shards(**options):
    policy = ModuleWrapPolicy([nn.Linear])
    return train(fsdp.FullyShardedDataParallel(network(), auto_wrap_policy=policy, **options))


def flat_shards_in_half():
    return flat_shards(mixed_precision=fsdp.MixedPrecision(torch.bfloat16), use_orig_params=True, forward_prefetch=True)


def flat_shards_offloaded():
    return flat_shards(cpu_offload=fsdp.CPUOffload(True), device_id=torch.cuda.current_device())


def tensor_shards(**options):
    model = network()
    for module in *model, model:
        fsdp.fully_shard(module, **options)
    return train(model)


def tensor_shards_in_half():
    return tensor_shards(mp_policy=fsdp.MixedPrecisionPolicy(torch.bfloat16, torch.float32))


def tensor_shards_offloaded():
    return tensor_shards(offload_policy=fsdp.CPUOffloadPolicy())


def sum_used_early():
    gradients = torch.ones(4096, device="cuda")
    work = dist.all_reduce(gradients, async_op=True)  # earlier: sum
    if not bad:
        work.wait()
    return gradients / 2  # stream-race: sum


def input_changed_early():
    part, gathered = torch.ones(4096, device="cuda"), torch.empty(8192, device="cuda")
    work = dist.all_gather_into_tensor(gathered, part, async_op=True)  # earlier: gather
    doubled = part * 2
    if not bad:
        work.wait()
    part.zero_()  # stream-race: gather
    return doubled, gathered


CORRECT = [replicated, replicated_with_options, flat_shards, flat_shards_in_half, flat_shards_offloaded]
CORRECT += [tensor_shards, tensor_shards_in_half, tensor_shards_offloaded]
cases.run([*([] if bad else CORRECT), sum_used_early, input_changed_early], sys.argv[2:], shows=rank == 0)
dist.destroy_process_group()
