"""Loads and copies beside the program's other threads, on a GPU."""

import torch
from safetensors.torch import save_file


def test_a_load_ends_while_another_thread_keeps_the_stream_fed(gpu, python, tmp_path):
    save_file({"weight": torch.ones(8 << 20)}, tmp_path / "model.safetensors")
    script = """
        import collections, threading, time, cuferry, torch
        is_feeding, is_done = threading.Event(), threading.Event()

        def feed():
            events, end = collections.deque(), time.monotonic() + 30
            while not is_done.is_set() and time.monotonic() < end:
                torch.cuda._sleep(5_000_000)
                events.append(torch.cuda.current_stream().record_event())
                if len(events) > 4:
                    is_feeding.set()
                    events.popleft().synchronize()

        feeder = threading.Thread(target=feed)
        feeder.start()
        is_feeding.wait()
        weight = cuferry.load_file("model.safetensors", device="cuda")["weight"]
        print(feeder.is_alive(), bool(weight.cpu().eq(1).all()))
        is_done.set()
    """
    assert python(script) == "True True\n"


def test_the_interpreter_may_end_while_a_thread_is_loading(gpu, python, tmp_path):
    """The thread stays in the library's read, since PyTorch aborts if the end finds a thread in a call of its own."""
    save_file({"weight": torch.ones(64 << 20)}, tmp_path / "model.safetensors")
    script = """
        import threading, time, cuferry
        has_loaded, call = threading.Event(), cuferry._native.call

        def keep_reading(name, *arguments, **keywords):
            while name == "cuferry_fill":
                call(name, *arguments, **keywords)
                has_loaded.set()
            return call(name, *arguments, **keywords)

        cuferry._native.call = keep_reading
        threading.Thread(target=cuferry.load_file, args=["model.safetensors", "cuda"], daemon=True).start()
        print(has_loaded.wait(60))
        time.sleep(0.02)
    """
    assert python(script) == "True\n"
