"""Runs the cases of a program for a GPU in one process, since PyTorch takes long to start."""

import hashlib
import sys
import traceback

import torch
from torch.utils._pytree import tree_leaves


def digest(results):
    state = hashlib.sha256()
    for tensor in tree_leaves(results):
        state.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes())
    return state.hexdigest()


def run(cases, names=(), shows=False):
    """A case that raises does not stop the others."""
    has_failed = False
    for case in [it for it in cases if it.__name__ in names or not names]:
        torch.manual_seed(0)
        try:
            results = case()
            torch.cuda.synchronize()
            if shows:
                print(case.__name__, digest(results), flush=True)
        except Exception:
            traceback.print_exc()
            has_failed = True
    if has_failed:
        sys.exit(2)
