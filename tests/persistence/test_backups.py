import contextlib
import fcntl
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import warpfold
from programs import run, wait_until
from served_folder import Folder

X = np.arange(1000.0)


def test_a_backup_of_a_busy_server_is_of_one_moment(folder, tmp_path):
    """Each call adds to one tensor's log and replaces another's file, with the same number."""
    answered, over = [0], threading.Event()

    def write(client, log):
        to = [warpfold.Append(log), warpfold.Store("latest", persist=True)]
        while not over.is_set():
            client.reduce(["min", "max"], [answered[0] + 1], to=to)
            answered[0] += 1

    backups = {}
    with folder.serve() as served, ThreadPoolExecutor() as pool:
        served.client.put(np.zeros(1 << 20), "a slow start", persist=True)
        log = served.client.put([0], "log", capacity=1 << 20, persist=True)
        writer = pool.submit(write, served.client, log)
        try:
            wait_until(lambda: answered[0] or writer.done(), lambda: "no call was answered")
            for k in range(3):
                least = answered[0]
                folder.command("backup", tmp_path / f"backups/{k}")
                backups[tmp_path / f"backups/{k}"] = least
        finally:
            over.set()
        writer.result()

    for backup, least in backups.items():
        restored = Folder(tmp_path / f"restored {backup.name}")
        restored.command("restore", backup)
        with restored.serve() as served:
            latest = served.client.tensor("latest").numpy()
            assert latest >= least
            assert_array_equal(served.client.tensor("log").numpy(), np.arange(latest + 1))


def test_a_handle_does_not_go_on_with_a_state_that_was_restored(folder, tmp_path):
    with folder.serve() as served:
        seen = served.client.running("seen", "count", persist=True)
        seen.feed(X[:10])
        folder.command("backup", tmp_path / "backup")
        seen.feed(X)
        served.server.process.kill()
        served.server.process.wait()
        restored = Folder(tmp_path / "restored")
        restored.command("restore", tmp_path / "backup")
        with restored.serve(listen=served.address) as again:
            with pytest.raises(warpfold.NotFoundError):
                seen.read()
            assert again.client.running("seen").read() == 10


def test_the_server_keeps_files_for_as_long_as_a_backup_holds_them(folder):
    with folder.serve() as served:
        x = served.client.put(X, "x", persist=True)
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, held := os.open(folder.path / "tensors", os.O_RDONLY))
            fcntl.flock(held, fcntl.LOCK_SH)
            x.drop()
            assert len(folder.files()) == 1
        wait_until(lambda: not folder.files(), folder.files)


def test_a_copy_leaves_out_what_is_damaged_and_overwrites_nothing(folder, tmp_path):
    backup = Folder(tmp_path / "backup")
    assert "no catalogue" in folder.command("backup", backup.path, status=1)
    assert "needs --state-dir" in run("warpfold-server", "backup", backup.path, status=2)
    with folder.serve() as served:
        served.client.put(X, "sound", persist=True)
        served.client.put(X, "damaged", persist=True)
        os.truncate(folder.file_of("damaged"), 100)
        variables = {"WARPFOLD_STATE_DIR": str(folder.path)}
        log = run("warpfold-server", "backup", backup.path, variables=variables, status=1)
        assert "left out tensor 'damaged'" in log
        assert "holds the folder" in folder.command("restore", backup.path, status=1)
    assert "never overwritten" in folder.command("restore", backup.path, status=1)
    assert "never overwritten" in folder.command("backup", backup.path, status=1)
    assert len(folder.files()) == 2
    with backup.serve() as served:
        assert [tensor.name for tensor in served.client.list()] == ["sound"]
