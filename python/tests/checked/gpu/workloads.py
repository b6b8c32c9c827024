"""Correct PyTorch programs. Each prints a digest of its results. The arguments choose among them."""

import copy
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import cases
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

import cuferry

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.backends.cudnn.deterministic = True
WORKLOADS = []


def workload(function):
    WORKLOADS.append(function)
    return function


def perceptron():
    return nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Dropout(0.1), nn.Linear(128, 10)).cuda()


def language_model():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"vocab_size": 128, "hidden_size": 64, "intermediate_size": 128}
    return LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=3, num_attention_heads=4, pad_token_id=0)).eval()


def prefetched(loader):
    side, current, ready = torch.cuda.Stream(), torch.cuda.current_stream(), None
    for batch in loader:
        with torch.cuda.stream(side):
            images, labels = (it.cuda(non_blocking=True) for it in batch)
            images = images.float().sub_(128).div_(64)
        if ready:
            yield ready
        current.wait_stream(side)
        images.record_stream(current)
        labels.record_stream(current)
        ready = images, labels
    yield ready


@workload
def mixed_precision():
    data = TensorDataset(torch.randint(256, (384, 3, 32, 32), dtype=torch.uint8), torch.randint(10, (384,)))
    layers = [nn.Conv2d(3, 32, 4, 4), nn.BatchNorm2d(32), nn.ReLU(inplace=True), nn.Conv2d(32, 32, 3), nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(288, 10)).cuda()
    losses = []
    for fused in False, True:
        optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=fused), torch.amp.GradScaler()
        for images, labels in prefetched(DataLoader(data, 32, num_workers=2, pin_memory=True)):
            with torch.autocast("cuda"):
                loss = cross_entropy(model(images), labels)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            scaler.step(optimizer)
            scaler.update()
            losses.append(loss.detach().to("cpu", non_blocking=True))
    return losses, model.state_dict()


@workload
def offloaded_activations():
    layer, inputs = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True).cuda(), torch.randn(4, 16, 64).cuda()
    for _ in range(3):
        with torch.autograd.graph.save_on_cpu(pin_memory=True):
            hidden = layer(inputs)
        checkpoint(layer, hidden, use_reentrant=False).square().mean().backward()
    with torch.inference_mode():
        return layer.eval()(inputs), [it.grad for it in layer.parameters()]


@workload
def branches_on_streams():
    """Autograd runs each backward operation on its forward one's stream, and orders them itself."""
    model, current, sides = perceptron(), torch.cuda.current_stream(), [torch.cuda.Stream() for _ in range(2)]
    branches, inputs = [model, copy.deepcopy(model)], torch.randn(32, 64).cuda().requires_grad_()
    for _ in range(4):
        hidden, outputs = inputs * 2, []
        for side, branch in zip(sides, branches, strict=True):
            side.wait_stream(current)
            hidden.record_stream(side)
            with torch.cuda.stream(side):
                outputs.append(branch(hidden))
        for side, output in zip(sides, outputs, strict=True):
            current.wait_stream(side)
            output.record_stream(current)
        (outputs[0] * outputs[1]).sum().backward()
    return inputs.grad, [it.grad for branch in branches for it in branch.parameters()]


@workload
def threads_on_streams():
    def serve(number):
        with torch.cuda.stream(torch.cuda.Stream()), torch.inference_mode():
            return [model(batch.cuda(non_blocking=True) + number).cpu() for batch in batches]

    model, batches = perceptron().eval(), torch.randn(8, 32, 64).pin_memory()
    torch.cuda.synchronize()
    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(serve, range(3)))


@workload
def libraries():
    """cuDNN, cuSOLVER, cuFFT, cuSPARSE and CUB, some of which use streams and pinned memory of their own."""
    matrix, recurrent = torch.randn(64, 64).cuda(), nn.LSTM(64, 64, 2, bidirectional=True).cuda()
    recurrent(matrix.view(8, 8, 64))[0].sum().backward()
    square, linalg = matrix @ matrix.T + torch.eye(64, device="cuda"), torch.linalg
    results = [linalg.inv(square), linalg.cholesky(square), linalg.eigh(square)[0], linalg.qr(matrix)[1]]
    results += [linalg.svd(matrix)[1], linalg.solve(square.expand(4, 64, 64), matrix), linalg.pinv(matrix)]
    results += [torch.fft.rfft2(matrix).abs(), torch.eye(64).cuda().to_sparse_csr() @ matrix, matrix[matrix > 0]]
    results += [matrix.round().unique(), matrix.sort()[1], matrix.softmax(1).multinomial(2), matrix.median()]
    return results, [it.grad for it in recurrent.parameters()]


@workload
def graphs():
    model, inputs, labels = perceptron(), torch.randn(32, 64).cuda(), torch.randint(10, (32,)).cuda()
    optimizer, side = torch.optim.Adam(model.parameters(), capturable=True), torch.cuda.Stream()

    def step():
        cross_entropy(model(inputs), labels).backward()
        optimizer.step()

    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    optimizer.zero_grad()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    for batch in torch.randn(4, 32, 64).pin_memory():
        inputs.copy_(batch, non_blocking=True)
        graph.replay()
        torch.cuda.empty_cache()
    graphed = torch.cuda.make_graphed_callables(perceptron(), (inputs.clone(),))
    for _ in range(3):
        graphed(inputs).sum().backward()
    return model.state_dict(), [it.grad for it in graphed.parameters()]


@workload
def compiled():
    from torch._dynamo.utils import counters

    results = []
    for mode in "default", "reduce-overhead":
        model, inputs = perceptron(), torch.randn(32, 64).cuda()
        forward, optimizer = torch.compile(model, mode=mode, fullgraph=True), torch.optim.SGD(model.parameters())
        for _ in range(5):
            optimizer.zero_grad()
            forward(inputs).square().mean().backward()
            optimizer.step()
        results.append(model.state_dict())
    return results, torch.tensor([counters["stats"]["unique_graphs"], counters["inductor"]["cudagraph_skips"]])


@workload
def generate():
    model, prompts = language_model().cuda(), torch.randint(3, 128, (2, 8)).cuda()
    ways = [{}, {"do_sample": True, "top_k": 8}, {"num_beams": 3}]
    return [model.generate(prompts, max_new_tokens=8, **way) for way in ways]


@workload
def offloaded_weights():
    import accelerate

    prompts, results = torch.randint(3, 128, (2, 8)).cuda(), []
    with tempfile.TemporaryDirectory() as folder:
        places = {f"model.{name}": 0 for name in ("embed_tokens", "layers.0", "norm", "rotary_emb")}
        places |= {"model.layers.1": "cpu", "model.layers.2": "disk", "lm_head": 0}
        for model in (
            accelerate.cpu_offload(language_model(), torch.device("cuda")),
            accelerate.dispatch_model(language_model(), places, offload_dir=folder),
        ):
            results.append(model.generate(prompts, max_new_tokens=4))
    return results


@workload
def checkpoints():
    state = {"large": torch.randn(3000, 2048).cuda(), "pinned": torch.randn(1 << 16).pin_memory()}
    state |= {"turned": state["large"].t()[::2], **perceptron().state_dict()}
    with tempfile.TemporaryDirectory() as folder, torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        state["large"].mul_(2)
        cuferry.save_file(state, f"{folder}/one.safetensors")
        cuferry.save_shards(state, f"{folder}/shards", "8MB")
        cuferry.save(state, f"{folder}/state.pt")
        for _ in range(2):
            saved = cuferry.async_save(state, f"{folder}/later.pt")
            state["large"].add_(1)
        saved.result()
        loaded = [cuferry.load_file(f"{folder}/shards"), cuferry.load_file(f"{folder}/shards", dtype=torch.half)]
        loaded += [cuferry.load(f"{folder}/{name}.pt") for name in ("state", "later")]
        with cuferry.safe_open(f"{folder}/one.safetensors", device="cuda") as file:
            loaded.append({"part": file.get_slice("large")[5:900, 8:]})
        return [tensor * 2 for tensors in loaded for _, tensor in sorted(tensors.items())]


if __name__ == "__main__":
    cases.run(WORKLOADS, sys.argv[1:], shows=True)
