"""What a restart keeps, also when the server that starts is not the one that stopped."""

import json
import shutil
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import warpfold
from programs import FREE_PORT, PATIENCE, daemon, wait_until

X = np.arange(24, dtype=np.float32).reshape(4, 6)
MIB = np.zeros(1 << 20, np.uint8)

# With their names in safetensors, which has no c128.
DTYPES = {
    np.bool_: "BOOL",
    np.int8: "I8",
    np.uint64: "U64",
    np.float16: "F16",
    ml_dtypes.bfloat16: "BF16",
    ml_dtypes.float8_e4m3fn: "F8_E4M3",
    ml_dtypes.float8_e5m2: "F8_E5M2",
    np.complex64: "C64",
    np.complex128: "F64",
}


def facts(tensor):
    return tensor.name, tensor.dtype, tensor.shape, tensor.capacity, tensor.version, tensor.device


def test_every_type_and_shape_comes_back_and_other_tools_can_read_its_file(folder):
    given = {np.dtype(dtype).name: X.astype(dtype) for dtype in DTYPES}
    given |= {"scalar": np.float64(7), "empty": np.zeros((0, 3)), "../'; é": X}
    with folder.serve() as served:
        before = [facts(served.client.put(x, name, persist=True)) for name, x in given.items()]
        served.client.put(X, "volatile")
    with folder.serve() as served:
        assert [facts(tensor) for tensor in served.client.list()] == sorted(before)
        for name, x in given.items():
            assert served.client.tensor(name).numpy().tobytes() == x.tobytes()
        assert served.gauge("persistent_tensors") == len(given)
        assert served.gauge("state_dir_bytes") == sum(map(len, folder.files().values()))

    for dtype, stored in DTYPES.items():
        contents = folder.file_of(np.dtype(dtype).name).read_bytes()
        start = 8 + int.from_bytes(contents[:8], "little")
        shape = [4, 6, 2] if dtype is np.complex128 else [4, 6]
        header = {"dtype": stored, "shape": shape, "data_offsets": [0, len(contents) - start]}
        assert json.loads(contents[8:start]) == {"tensor": header}
        assert contents[start:] == X.astype(dtype).tobytes()


def test_handles_go_on_after_a_restart(folder):
    with folder.serve() as first:
        x = first.client.put(X, "x", capacity=5, persist=True)
        seen = first.client.running("seen", ["max", "count"], axes=0, persist=True)
        seen.feed(X + 1000)
        first.server.process.kill()
        first.server.process.wait()
        with folder.serve(listen=first.address):
            assert_array_equal(x.numpy(), X)
            assert x.append(X[0], if_version=x.version) > 0
            with pytest.raises(warpfold.ResourceExhaustedError, match="capacity_rows of 5"):
                x.append(X[0])
            seen.feed(X)
            for state in (seen, first.client.running("seen")):
                assert_array_equal(state.read(), [X[-1] + 1000, [8] * 6])


def test_small_changes_leave_a_large_file_alone_until_their_log_is_as_large(folder):
    expected = np.zeros((2048, 128))
    with folder.serve() as served:
        x = served.client.put(expected, "x", capacity=8192, persist=True)
        first_file = folder.file_of("x")
        contents = first_file.read_bytes()
        for view in (np.s_[:, 5], np.s_[::-2, 7:9], np.s_[3], np.s_[0:0]):
            x[view].add(3)
            expected[view] += 3
        x.set_shape((1024, 256))
        assert first_file.read_bytes() == contents
        assert folder.file_of("x", ".log").stat().st_size < 2**16
    with folder.serve() as served:
        x, expected = served.client.tensor("x"), expected.reshape(1024, 256)
        assert_array_equal(x.numpy(), expected)
        for k in range(5):
            x.append(np.full((256, 256), k))
            expected = np.concatenate([expected, np.full((256, 256), k)])
        wait_until(lambda: not first_file.exists(), lambda: "the log was never compacted")
        # More than one record takes, and less than a new file is written for.
        x[:, ::3].write(np.arange(86))
        expected[:, ::3] = np.arange(86)
    with folder.serve() as served:
        assert_array_equal(served.client.tensor("x").numpy(), expected)


def test_what_is_dropped_replaced_or_expired_leaves_the_disk(folder):
    with folder.serve() as served:
        client = served.client
        client.put(X, "dropped", persist=True).drop()
        client.put(X, "replaced", persist=True)
        assert not client.put(X, "replaced").persistent
        client.put(X, "expired", persist=True, ttl=0.01)
        wait_until(lambda: not folder.files(), folder.files)
        client.put(X, "lasting", persist=True, ttl=1000)
        client.put(X, "expired while stopped", persist=True, ttl=0.5)
    time.sleep(0.5)
    with folder.serve() as served:
        (lasting,) = served.client.list()
        assert lasting.name == "lasting" and 800 < lasting.ttl < 999.5
        assert len(folder.files()) == 1


def test_a_clean_stop_keeps_the_room_that_a_start_on_a_full_disk_needs(folder):
    with folder.serve() as served:
        served.client.put(X, "x", persist=True)
        running = {file.name: file.stat().st_size for file in folder.path.glob("catalogue.*-*")}
        served.server.process.terminate()
        assert served.server.process.wait(PATIENCE) == 0
    assert len(running) == 2
    assert {name: (folder.path / name).stat().st_size for name in running} == running
    with folder.serve() as served:
        assert_array_equal(served.client.tensor("x").numpy(), X)


def test_a_smaller_budget_stops_the_start_and_loses_nothing(folder):
    with folder.serve() as served:
        served.client.put(MIB, "a", persist=True)
        served.client.put(MIB, "b", persist=True)
    log = folder.refusal("--resident-bytes", "2047KiB")
    assert "take 2097152 bytes" in log and "raise --resident-bytes" in log
    with folder.serve("--resident-bytes", "2MiB") as served:
        assert len(served.client.list()) == 2


def test_namespaces_keep_their_tensors_even_over_a_smaller_quota_or_without_a_token(folder):
    tokens = folder.path.with_name("tokens")
    tokens.write_text("one namespace=one\ntwo namespace=two\n")
    with folder.serve("--token-file", str(tokens)) as served:
        for number, token in enumerate(["one", "two"]):
            with warpfold.Client(served.address, token=token) as client:
                client.put(MIB + number, "x", persist=True)
    with folder.serve() as served:
        assert served.client.list() == []
    tokens.write_text("one namespace=one resident=1KiB\ntwo namespace=two\n")
    with (
        folder.serve("--token-file", str(tokens)) as served,
        warpfold.Client(served.address, token="one") as one,
        warpfold.Client(served.address, token="two") as two,
    ):
        assert [client.tensor("x").numpy()[0] for client in (one, two)] == [0, 1]
        with pytest.raises(warpfold.ResourceExhaustedError, match="quota of namespace 'one'"):
            one.put([1], "more")


def test_tensors_return_to_their_gpus_or_move_when_those_are_gone(folder):
    simulator = Path(shutil.which("warpfold-server") or "").parents[1] / "sim"
    if not simulator.is_dir():
        pytest.skip("the simulator is not built")

    def gpus(count):
        variables = {"LD_LIBRARY_PATH": str(simulator), "WARPFOLD_SIM_DEVICES": str(count)}
        return folder.serve(device="cuda", variables=variables)

    expected = np.concatenate([X, X[:1]])
    expected[:, 1] = -1
    with gpus(2) as served:
        x = served.client.put(X, "x", device="cuda:1", capacity=5, persist=True)
        x.append(X[0])
        x[:, 1].write(np.full(5, -1))
    for server, device in ((gpus(2), "cuda:1"), (gpus(1), "cuda:0"), (folder.serve(), "cpu")):
        with server as served:
            x = served.client.tensor("x")
            assert x.device == device
            assert_array_equal(x.numpy(), expected)


def test_without_the_flag_persist_is_refused_and_nothing_is_written(tmp_path, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    command = ["warpfold-server", "--device=cpu", "--metrics-listen=off", "--listen", FREE_PORT]
    with (
        daemon(command, tmp_path) as server,
        warpfold.Client(server.address("listening on ")) as client,
    ):
        with pytest.raises(warpfold.FailedPreconditionError, match="--state-dir"):
            client.put(X, "x", persist=True)
        with pytest.raises(warpfold.FailedPreconditionError, match="--state-dir"):
            client.reduce("sum", X, running=warpfold.Running("seen", persist=True))
        assert client.list() == []
    assert not list(Path.cwd().iterdir())
