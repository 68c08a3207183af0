"""Tokens and TLS in the blocking client, the asyncio client and Dask."""

import asyncio
import os
import pickle
import traceback

import dask.array as da
import numpy as np
import pytest

import warpfold
from certificates import SERVER_NAME, make_certificates
from cluster import two_workers
from harness import wait_until
from token_files import TOKEN, UNUSABLE, USABLE
from warpfold import Client, Step, Tls

LARGE = np.ones(1 << 18)  # It goes in chunks.
TRUST = {"ca_file": "ca.pem"}
SERVER_TLS = ["--tls-cert", "server.pem", "--tls-key", "server.key"]


def identity(certificate, key=None):
    files = {
        "client_cert_file": f"{certificate}.pem",
        "client_key_file": f"{key or certificate}.key",
    }
    return TRUST | files


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    """The working directory, with every file that the tests name."""
    folder = tmp_path_factory.mktemp("credentials")
    make_certificates(folder)
    (folder / "tokens").write_text(f"{TOKEN}\nreader read-only\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        yield folder


@pytest.fixture(scope="module")
def plain(start_server):
    return start_server("--token-file", "tokens")


@pytest.fixture(scope="module")
def secure(start_server):
    return start_server(*SERVER_TLS)


@pytest.fixture(scope="module")
def mutual(start_server):
    return start_server(*SERVER_TLS, "--tls-client-ca", "ca.pem", "--token-file", "tokens")


def test_every_kind_of_call_carries_the_credentials(mutual):
    with Client(mutual.address, token_file="tokens", tls=Tls(**identity("client"))) as client:
        assert client.reduce("sum", [1, 2]) == 3
        assert client.reduce("sum", LARGE) == LARGE.size
        assert client.batch([Step("max", [1, 2])]) == [2]
        tensor = client.put(LARGE)
        assert (tensor.numpy() == LARGE).all()
        tensor.drop()


def test_asyncio_too(mutual):
    async def main():
        tls = Tls(**identity("client"), server_name=SERVER_NAME)
        async with warpfold.aio.Client(mutual.address, token=f"{TOKEN}\n", tls=tls) as client:
            assert TOKEN not in repr(client)
            return await asyncio.gather(client.reduce("sum", [1, 2]), client.reduce("sum", LARGE))

    assert asyncio.run(main()) == [3, LARGE.size]


def test_the_command_lines_variables_are_the_defaults(folder, plain, mutual, monkeypatch):
    monkeypatch.setenv("WARPFOLD_TOKEN_FILE", "tokens")
    monkeypatch.setenv("WARPFOLD_TLS", "0")
    assert Client(plain.address).list() == []
    monkeypatch.setenv("WARPFOLD_TLS", "1")
    assert not Client(plain.address).health()

    monkeypatch.delenv("WARPFOLD_TLS")
    for variable, name in {
        "CA": "ca.pem",
        "CLIENT_CERT": "client.pem",
        "CLIENT_KEY": "client.key",
    }.items():
        windows = folder / f"windows-{name}"
        windows.write_text((folder / name).read_text(), "utf-8-sig", newline="\r\n")
        monkeypatch.setenv(f"WARPFOLD_TLS_{variable}", str(windows))
    assert Client(mutual.address).reduce("sum", [1, 2]) == 3
    with pytest.raises(warpfold.UnauthenticatedError):
        Client(plain.address, token="stale", tls=False).list()


def test_a_refusal_has_its_type_and_the_id_of_the_servers_log_line(plain):
    with pytest.raises(warpfold.UnauthenticatedError, match="needs a token") as unary:
        Client(plain.address).info()
    with pytest.raises(warpfold.PermissionDeniedError, match="read-only") as stream:
        Client(plain.address, token="reader").put(LARGE)
    ids = {pickle.loads(pickle.dumps(caught.value)).request_id for caught in (unary, stream)}
    assert len(ids) == 2 and all(ids)
    wait_until(lambda: all(one in plain.log.read_text() for one in ids))
    assert Client(plain.address, token="reader").reduce("sum", [1, 2]) == 3
    assert Client(plain.address).health()


@pytest.mark.parametrize("contents", USABLE)
def test_a_token_file_as_people_save_it(plain, tmp_path, contents):
    (tmp_path / "mine").write_bytes(contents)
    assert Client(plain.address, token_file=tmp_path / "mine").list() == []


def assert_refused_unseen(kind, words, secret, make):
    with pytest.raises(kind, match=words) as caught:
        make()
    assert secret not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(("contents", "words"), UNUSABLE.items(), ids=UNUSABLE.values())
def test_a_file_without_a_usable_token(tmp_path, contents, words):
    (tmp_path / "mine").write_bytes(contents)
    assert_refused_unseen(
        ValueError, f"/mine': .*{words}", TOKEN, lambda: Client(token_file=tmp_path / "mine")
    )


@pytest.mark.parametrize(
    ("kind", "words", "arguments"),
    [
        (ValueError, "without spaces", {"token": f"Bearer {TOKEN}"}),
        (ValueError, "printable ASCII", {"token": f"{TOKEN}\nx-header:1"}),
        (ValueError, "1 to 4096", {"token": ""}),
        (TypeError, "not bytes", {"token": TOKEN.encode()}),
        (ValueError, "not both", {"token": TOKEN, "token_file": "tokens"}),
        (FileNotFoundError, "absent", {"token_file": "absent"}),
        (ValueError, "not empty", {"token_file": ""}),
        (TypeError, "warpfold.Tls", {"tls": "ca.pem"}),
    ],
)
def test_a_wrong_argument(kind, words, arguments):
    assert_refused_unseen(kind, words, TOKEN, lambda: Client(**arguments))


def test_a_tls_file_of_the_wrong_kind(folder):
    key = (folder / "client.key").read_text()
    for words, files in {
        "ca.der': it has no certificate in PEM form": {"ca_file": "ca.der"},
        "client.key': it has no certificate": {"ca_file": "client.key"},
        "it has no private key": identity("client") | {"client_key_file": "client.pem"},
        "has a passphrase": identity("client", key="locked"),
        "not PEM text": identity("client") | {"client_key_file": key},
        "or neither": {"client_cert_file": "client.pem"},
    }.items():
        assert_refused_unseen(
            ValueError, words, key.split("\n")[2], lambda files=files: Client(tls=Tls(**files))
        )


@pytest.mark.parametrize(
    ("words", "name", "tls"),
    [
        ("not from a trusted CA", "secure", {"ca_file": "other-ca.pem"}),
        ("not from a trusted CA", "secure", {}),
        ("for another name", "secure", TRUST | {"server_name": "other.test"}),
        ("may need TLS", "secure", None),
        ("does not use TLS", "plain", TRUST),
        ("may need a client certificate", "mutual", TRUST),
        ("may not trust the client certificate", "mutual", identity("stranger")),
        ("not its certificate's", "mutual", identity("client", key="stranger")),
    ],
)
def test_a_failed_handshake_points_at_its_cause(request, words, name, tls):
    address = request.getfixturevalue(name).address
    with Client(address, retries=0, tls=tls is not None and Tls(**tls)) as client:
        with pytest.raises(warpfold.UnavailableError, match=words):
            client.info()


def lazy_sum(server, **credentials):
    return warpfold.dask.reduce(
        "sum", da.arange(10, chunks=4), servers=[server.address], **credentials
    )


def test_dask_workers_get_the_credentials_and_no_name_shows_them(mutual, monkeypatch, tmp_path):
    tls = Tls(**identity("client"))
    given, filed = (
        lazy_sum(mutual, tls=tls, **one) for one in ({"token": TOKEN}, {"token_file": "tokens"})
    )
    assert TOKEN not in repr(dict(given.dask))
    assert TOKEN.encode() not in pickle.dumps(filed.dask)
    assert given.name == lazy_sum(mutual, tls=tls, token=TOKEN).name
    assert given.name != lazy_sum(mutual, tls=tls, token="reader").name

    monkeypatch.chdir(tmp_path)  # The workers start elsewhere.
    with two_workers() as cluster:
        assert da.compute(given, filed, scheduler=cluster) == (45, 45)


def test_dask_reads_a_token_file_again_once_it_has_changed(plain, tmp_path):
    file = tmp_path / "mine"
    file.write_text("stale")
    os.utime(file, (0, 0))
    with pytest.raises(warpfold.UnauthenticatedError):
        lazy_sum(plain, token_file=file)
    file.write_text(TOKEN)
    assert lazy_sum(plain, token_file=file).compute(scheduler="sync") == 45
