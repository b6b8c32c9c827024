"""Whatever stops a save, and at whichever step, the old checkpoint or the new one is there whole."""

import errno
import itertools
import os
import resource
import shutil
import signal
import stat
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp

import cuferry
import cuferry.distributed
from cuferry import _native, _save, _shards, _torch_save, _write

pytestmark = pytest.mark.filterwarnings("ignore:(torch.distributed is disabled|Detected an existing|.*use of fork)")


def weights(value):
    return {name: torch.full((300,), value) for name in "ab"}


def save_distributed(tensors, folder, durable):
    try:
        dcp.save(tensors, storage_writer=cuferry.distributed.FileSystemWriter(folder, sync_files=durable))
    except dcp.CheckpointException as error:
        raise error.failures[0][0] from None


def load_distributed(folder):
    dcp.load(tensors := weights(0), checkpoint_id=folder)
    return tensors


def save_shards(tensors, folder, durable):
    cuferry.save_shards(tensors, folder, 1, durable=durable)


def save_single(tensors, folder, durable):
    cuferry.save_file(tensors, folder / "model.safetensors", durable=durable)


def save_pickle(tensors, folder, durable):
    cuferry.save(tensors, folder / "model.pt", durable=durable)


def save_in_background(tensors, folder, durable):
    cuferry.async_save(tensors, folder / "model.pt", durable=durable).result()


def load_folder(folder):
    return cuferry.load_file(folder, "cpu")


def load_pickle(folder):
    return torch.load(folder / "model.pt")


def load_single(folder):
    return safetensors.torch.load_file(folder / "model.safetensors")


# How the old checkpoint was saved, how the new one is, how they are read, and how many files one has.
SAVES = {
    "save_file": (save_single, save_single, load_single, 1),
    "save": (save_pickle, save_pickle, load_pickle, 1),
    "async_save": (save_pickle, save_in_background, load_pickle, 1),
    "save_shards": (save_shards, save_shards, load_folder, 3),
    "save_shards over one file": (save_single, save_shards, load_folder, 3),
    "distributed": (save_distributed, save_distributed, load_distributed, 2),
}


def at_step(patch, number, action, after=False):
    """Acts just before or after that one of the calls that change files. The list has an item once it has."""
    steps, acted = itertools.count(), []

    def wrap(function):
        def step(*arguments, **options):
            if next(steps) != number:
                return function(*arguments, **options)
            acted.append(True)
            if after:
                function(*arguments, **options)
            action()

        return step

    for name in "open", "fchmod", "pwrite", "fsync", "dup", "replace", "unlink":
        patch.setattr(os, name, wrap(getattr(os, name)))
    patch.setattr(_native, "call", wrap(_native.call))
    return acted


def raising(error):
    def action():
        raise error

    return action


def killed(number, work):
    if (child := os.fork()) == 0:
        try:
            at_step(pytest.MonkeyPatch(), number, lambda: os.kill(os.getpid(), signal.SIGKILL))
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0, status == 0


def failed(error, after):
    def attempt(number, work):
        with pytest.MonkeyPatch.context() as patch:
            acted = at_step(patch, number, raising(error), after)
            try:
                work()
            except type(error):
                return bool(acted), False
        return bool(acted), True

    return attempt


# Each gives whether it struck, and whether the save returned as usual.
MISHAPS = {
    "kill": killed,
    "full disk": failed(OSError(errno.ENOSPC, "No space left on device"), after=False),
    "Ctrl-C": failed(KeyboardInterrupt(), after=True),
}


def value_in(tensors):
    assert tensors.keys() == {"a", "b"}
    (value,) = torch.cat(list(tensors.values())).unique().tolist()
    return value


@pytest.mark.parametrize("mishap", MISHAPS)
@pytest.mark.parametrize("kind", SAVES)
def test_a_mishap_at_every_step(tmp_path, kind, mishap, monkeypatch):
    save_old, save, load, files = SAVES[kind]
    monkeypatch.setattr(_write, "STEP_BYTES", 16 * 1200)
    # The order of the syncs has a test of its own, and here they would only take time.
    monkeypatch.setattr(os, "fsync", lambda _: None)
    values = []
    for number in itertools.count():
        (folder := tmp_path / "checkpoint").mkdir()
        save_old(weights(1), folder, False)
        before = set(os.listdir(folder))
        struck, returned = MISHAPS[mishap](number, lambda: save(weights(2), folder, True))  # noqa: B023
        values.append(value_in(load(folder)))
        assert values[-1] == 2 if returned else values[-1] in (1, 2)
        if mishap != "kill" and values[-1] == 1 and kind not in ("distributed", "save_shards over one file"):
            assert set(os.listdir(folder)) == before
        # The next save clears up whatever was left.
        save(weights(3), folder, False)
        assert (value_in(load(folder)), len(os.listdir(folder))) == (3, files)
        shutil.rmtree(folder)
        if not struck:
            break
    assert len(values) > 8 and values[0] == 1


@pytest.mark.parametrize("kind", SAVES)
def test_the_systems_own_refusal_is_an_oserror(tmp_path, kind):
    save_old, save, load, _ = SAVES[kind]
    save_old(weights(1), tmp_path, False)
    before, limits = set(os.listdir(tmp_path)), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (64 << 20, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            save({"a": torch.empty(65 << 20, dtype=torch.uint8)}, tmp_path, False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG and caught.value.filename.startswith(str(tmp_path))
    assert (value_in(load(tmp_path)), set(os.listdir(tmp_path))) == (1, before)


@pytest.mark.parametrize("kind", SAVES)
def test_a_durable_save_syncs_what_it_needs_before_it_gives_up_the_old(tmp_path, kind, monkeypatch):
    save_old, save, _, _ = SAVES[kind]
    save_old(weights(1), tmp_path, False)
    old, events = set(os.listdir(tmp_path)), []

    def record(name, describe):
        function = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *it: (events.append(describe(*it)), function(*it))[1])

    record("pwrite", lambda fd, *_: ("write", os.fstat(fd).st_ino))
    record("fsync", lambda fd: "sync folder" if stat.S_ISDIR(os.fstat(fd).st_mode) else ("sync", os.fstat(fd).st_ino))
    record("replace", lambda *_: "commit")
    record("unlink", lambda path: "remove" if Path(path).name in old else "nothing")
    save(weights(2), tmp_path, True)

    before, after = events[: events.index("commit")], events[events.index("commit") + 1 :]
    for file in tmp_path.iterdir():
        inode = file.stat().st_ino
        assert [event for event in before if event[1] == inode][-1] == ("sync", inode)
    assert after[0] == "sync folder" and "remove" not in before
    assert len(os.listdir(tmp_path)) == 1 or "sync folder" in before


def test_a_killed_saves_shards_go_before_the_next_needs_room(tmp_path, monkeypatch):
    # The second save's shards have a tag, so a killed third one's have the usual names.
    for _ in range(2):
        save_shards(weights(1), tmp_path, False)
    before, found = set(os.listdir(tmp_path)), []
    (tmp_path / "model-00001-of-00002.safetensors").touch()
    monkeypatch.setattr(_shards, "progress", lambda *_: found.append(set(os.listdir(tmp_path))) or int)
    save_shards(weights(2), tmp_path, False)
    assert found == [before]


@pytest.mark.parametrize("kind", SAVES)
def test_a_file_system_that_cannot_sync_a_folder(tmp_path, kind, monkeypatch):
    def fsync(fd):
        if stat.S_ISDIR(os.fstat(fd).st_mode):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    _, save, load, _ = SAVES[kind]
    monkeypatch.setattr(os, "fsync", fsync)
    save(weights(1), tmp_path, True)
    assert value_in(load(tmp_path)) == 1


def test_a_file_that_cannot_reserve_space_is_left_to_the_writes():
    with open(os.devnull, "wb") as file:
        _write.reserve({file.fileno(): 100})


@pytest.mark.parametrize(("kind", "module"), [("save_file", _save), ("save_shards", _shards), ("save", _torch_save)])
def test_progress_adds_up_and_ctrl_c_stops_between_steps(tmp_path, kind, module, monkeypatch, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    _, save, load, files = SAVES[kind]
    monkeypatch.setattr(_write, "STEP_BYTES", 1000)
    counts = []
    monkeypatch.setattr(module, "progress", lambda _, total, __: counts.append(-total) or counts.append)
    save(weights(1), tmp_path, False)
    assert len(counts) > 4 and sum(counts) == 0

    monkeypatch.setattr(module, "progress", lambda *_: lambda _: signal.raise_signal(signal.SIGINT))
    descriptors = os.listdir("/proc/self/fd")
    with pytest.raises(KeyboardInterrupt):
        save(weights(2), tmp_path, False)
    assert os.listdir("/proc/self/fd") == descriptors
    assert (value_in(load(tmp_path)), len(os.listdir(tmp_path))) == (1, files)
