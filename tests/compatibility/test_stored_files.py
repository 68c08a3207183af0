"""What users stored with any release still opens: states, fold files and the server's files."""

import base64
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import state_folders
import stored_states
import warpfold
from programs import fetch, run
from releases import RELEASES, STATE_FILE_INPUT, STATE_FILE_OPS, for_each_release, serve

X = np.array([[1.0, 2, 4], [3, 5, 9]])
Y = np.array([3.0, 1, 2])
# What each fold file computes along the rows of X, and its inputs.
FOLDS = {
    "geometric_mean": (np.prod(X, axis=1) ** (1 / 3), [X]),
    "weighted_mean": (np.average(X, axis=1, weights=Y), [X, Y]),
}
STATES = [
    pytest.param(record, id=f"{release.folder.name}-{'-'.join(record['types'])}-{number}")
    for release in RELEASES
    for number, record in enumerate(stored_states.load(release.states))
]


@pytest.fixture(scope="module")
def server():
    with serve() as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with warpfold.Client(server.address) as client:
        yield client


def reduce_by_command(server, *arguments):
    output = run("warpfold", "--server", server.address, "reduce", *arguments, "--json")
    return [result["values"] for result in json.loads(output)["results"]]


@pytest.mark.parametrize("record", STATES)
def test_a_state_finishes_and_merges_with_a_new_one(client, record):
    stored_states.check(client, record)


def test_a_state_whose_fields_mean_something_else_is_noticed(client):
    records = stored_states.load(RELEASES[0].states)
    record = next(one for one in records if one["types"] == ["f64", "f64"])
    state = base64.b64decode(record["state"])
    fields = int.from_bytes(state[16:24], "little")  # The size of the header.
    swapped = state[:fields] + state[fields + 8 : fields + 16] + state[fields : fields + 8]
    damaged = base64.b64encode(swapped + state[fields + 16 :])
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        stored_states.check(client, record | {"state": damaged})


@for_each_release
def test_a_state_file_merges_on_the_command_line(release, server):
    more, origin = [9.0, 5.0], f"--origin={len(STATE_FILE_INPUT)}"
    arguments = [",".join(STATE_FILE_OPS), str(more), origin, "--merge", release.state_file]
    expected = [getattr(np, op)(STATE_FILE_INPUT + more) for op in STATE_FILE_OPS]
    assert_allclose(reduce_by_command(server, *arguments), expected, rtol=1e-12)


@for_each_release
def test_a_state_goes_on_as_a_running_state(release, client):
    client.put(np.load(release.state_file), "restored")
    more = [9.0, 5.0]
    expected = [getattr(np, op)(STATE_FILE_INPUT + more) for op in STATE_FILE_OPS]
    assert_allclose(client.reduce(STATE_FILE_OPS, more, running="restored"), expected, rtol=1e-12)


@for_each_release
def test_fold_files_give_the_same_results_in_both_clients(release, server, client, tmp_path):
    files = [(path, path.stem) for path in release.unpack(tmp_path).glob("examples/folds/*")]
    assert files
    # The one in the manual has no "version".
    (tmp_path / "manual.json").write_text(release.examples("docs/expressions.md", "json")[0])
    for path, name in [*files, (tmp_path / "manual.json", "geometric_mean")]:
        expected, inputs = FOLDS[name]
        assert_allclose(client.reduce(json.loads(path.read_text()), *inputs, axes=1), expected)
        literals = [str(one.tolist()) for one in inputs]
        assert_allclose(reduce_by_command(server, f"@{path}", *literals, "--axes=1"), [expected])


@for_each_release
def test_a_token_file_gives_the_same_access(release):
    """Each token in the file starts with what it may do."""
    tokens = [word for word in release.tokens.read_text().split() if ":" in word]
    assert {token.split(":")[0] for token in tokens} == {"write", "read", "nothing"}

    def access(address, token):
        with warpfold.Client(address, token=token) as client:
            try:
                client.list()
                client.put([1])
            except warpfold.UnauthenticatedError:
                return "nothing"
            except warpfold.PermissionDeniedError:
                return "read"
        return "write"

    with serve("--token-file", str(release.tokens)) as server:
        for token in tokens:
            assert access(server.address, token) == token.split(":")[0], token

        # A client takes the first token, which may write.
        run("warpfold", "--server", server.address, "--token-file", release.tokens, "put", "7", "t")
        with warpfold.Client(server.address, token_file=release.tokens) as client:
            assert client.tensor("t").numpy() == 7


@pytest.mark.parametrize("kept", sorted(state_folders.KEPT.iterdir()), ids=lambda file: file.name)
def test_a_state_folder_of_each_format_opens_and_takes_changes(kept, tmp_path):
    run("tar", "--extract", "--no-same-owner", "--file", kept, "--directory", tmp_path)
    state_folders.check(tmp_path / "state")
    todays = state_folders.KEPT / f"{state_folders.format_of(tmp_path / 'state')}.tar.gz"
    assert todays.exists(), "the format is new, so add a folder with state_folders.py"


@for_each_release
def test_a_precompile_file_fills_the_kernel_cache(release, tmp_path):
    (text,) = release.examples("docs/operations.md", "json")
    (tmp_path / "kernels.json").write_text(text)
    with serve("--precompile", str(tmp_path / "kernels.json")) as server:
        metrics = dict(line.rsplit(" ", 1) for line in fetch(server.metrics_url).splitlines())
    assert float(metrics["warpfold_kernel_cache_entries"]) >= len(json.loads(text))
