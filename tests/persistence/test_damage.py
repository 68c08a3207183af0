"""Folders and disks that are not as they should be."""

import os
import re
import resource
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import warpfold

X = np.arange(1000.0)


def flip(file, position):
    contents = bytearray(file.read_bytes())
    contents[position] ^= 0x40
    file.write_bytes(contents)


DAMAGE = {
    "element": (".safetensors", lambda file: flip(file, -1)),
    "header": (".safetensors", lambda file: flip(file, 20)),
    "header's length": (".safetensors", lambda file: flip(file, 7)),
    "short": (".safetensors", lambda file: file.write_bytes(file.read_bytes()[:-1])),
    "missing": (".safetensors", lambda file: file.unlink()),
    "record": (".log", lambda file: flip(file, 8)),
    "empty log": (".log", lambda file: file.write_bytes(b"")),
    "missing log": (".log", lambda file: file.unlink()),
}


def test_damaged_files_are_set_aside_and_named_and_the_rest_load(folder):
    with folder.serve() as served:
        for name in [*DAMAGE, "sound"]:
            served.client.put(X, name, capacity=1001, persist=True).append(5)
    damaged = {name: folder.file_of(name, suffix) for name, (suffix, _) in DAMAGE.items()}
    for name, (_, damage) in DAMAGE.items():
        damage(damaged[name])
    before = folder.files()

    with folder.serve() as served:
        (sound,) = served.client.list()
        assert_array_equal(sound.numpy(), [*X, 5])
        assert served.gauge("state_damaged_files") == len(DAMAGE)
        for name, file in damaged.items():
            (line,) = [
                one for one in served.server.log.read_text().splitlines() if file.name in one
            ]
            assert " error " in line and name in line
    aside = {file.name: file.read_bytes() for file in (folder.path / "damaged").iterdir()}
    assert before.items() <= (aside | folder.files()).items()

    with folder.serve() as served:
        assert " error " not in served.server.log.read_text()
        assert served.gauge("state_damaged_files") == len(DAMAGE)
        shutil.rmtree(folder.path / "damaged")
        served.await_gauge("state_damaged_files", 0)


def test_files_that_an_old_catalogue_does_not_name_are_kept(folder):
    with folder.serve() as served:
        served.client.put(X, "x", persist=True)
        folder.command("backup", folder.path.with_name("old"))
        served.client.put(X + 1, "x", persist=True)
    newer = folder.file_of("x")
    shutil.copy(folder.path.with_name("old") / "catalogue.sqlite", folder.path)
    with folder.serve():
        assert (folder.path / "damaged" / newer.name).read_bytes().endswith((X + 1).tobytes())


def test_files_outlast_damage_to_sqlites_own_log(folder):
    with folder.serve() as served:
        for k in range(3):
            served.client.put(X + k, f"{k}", persist=True)
    before = folder.files()
    flip(folder.path / "catalogue.sqlite-wal", 200)
    with folder.serve() as served:
        assert re.search(r" warn .*unclaimed/.*tensors=3", served.server.log.read_text())
    with folder.serve():
        kept = {file.name: file.read_bytes() for file in (folder.path / "unclaimed").iterdir()}
        assert kept == before


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write to any file")
def test_a_catalogue_that_cannot_be_written_stops_the_start(folder):
    with folder.serve():
        (folder.path / "catalogue.sqlite").chmod(0o400)
    assert "cannot write catalogue.sqlite" in folder.refusal()


def test_a_folder_that_cannot_be_trusted_stops_the_start_and_is_left_alone(folder):
    with folder.serve() as served:
        served.client.put(X, "x", persist=True)
        assert "another warpfold-server holds the folder" in folder.refusal()
    before, catalogue = folder.files(), folder.path / "catalogue.sqlite"

    folder.sql("PRAGMA user_version = 2")
    assert "format 2, from a later release" in folder.refusal()
    folder.sql("PRAGMA user_version = 1")
    folder.sql("UPDATE tensors SET shape = '999'")
    assert "the row for tensor 'x' of namespace 'default' fails its checksum" in folder.refusal()
    flip(catalogue, 0)
    assert "the catalogue is damaged" in folder.refusal()
    catalogue.unlink()
    assert "missing or empty, though tensors/ has files" in folder.refusal()
    assert folder.files() == before

    shutil.rmtree(folder.path)
    folder.path.write_text("a file")
    assert "cannot make the folder state: File exists" in folder.refusal()


def test_a_full_disk_fails_that_call_and_changes_nothing(folder):
    large = np.arange(1 << 19, dtype=np.float64)
    with folder.serve() as served:
        client = served.client
        x = client.put(large, "x", capacity=1 << 20, persist=True)
        version, files = x.version, folder.files()
        resource.prlimit(served.server.process.pid, resource.RLIMIT_FSIZE, (1 << 19, 1 << 19))
        calls = [
            lambda: client.put(large + 1, "x", persist=True),
            lambda: client.put(x[::-1], "y", persist=True),
            lambda: x.add(1),
            lambda: x[::4].write(0),
            lambda: x.append(large[: 1 << 17]),
        ]
        for call in calls:
            with pytest.raises(
                warpfold.ResourceExhaustedError, match="nothing was changed"
            ) as full:
                call()
            assert full.value.reason == "DISK_FULL"
            assert [(one.name, one.version) for one in client.list()] == [("x", version)]
            assert_array_equal(x.numpy(), large)
        assert {name: data for name, data in folder.files().items() if data} == files
        assert served.gauge("state_save_failures_total") == len(calls)
        x.append(-1)
    with folder.serve() as served:
        assert_array_equal(served.client.tensor("x").numpy(), np.append(large, -1))
