import contextlib
from pathlib import Path

import numpy as np
import pytest

import warpfold
from harness import ROOT, Server


def pytest_addoption(parser):
    parser.addoption("--build", type=Path, default=ROOT / "build", help="the CMake build folder")


@pytest.fixture(scope="session")
def build(request):
    return request.config.getoption("--build").resolve()


@pytest.fixture(scope="session")
def start_server(build, tmp_path_factory):
    with contextlib.ExitStack() as servers:

        def start(*flags, **options):
            server = Server(build, tmp_path_factory.mktemp("server") / "log", *flags, **options)
            servers.callback(server.kill)
            return server

        yield start


@pytest.fixture(scope="session")
def server(start_server):
    return start_server("--allow-shared-memory")


@pytest.fixture(scope="session")
def tight_server(start_server):
    """Small inputs meet every limit here."""
    return start_server("--max-message-bytes", "16384", "--resident-bytes", "8MiB")


@contextlib.contextmanager
def tidy_client(server):
    with warpfold.Client(server.address) as client:
        yield client
        for tensor in client.list():
            with contextlib.suppress(
                warpfold.NotFoundError
            ):  # Its time to live may just have ended.
                tensor.drop()


@pytest.fixture
def client(server):
    with tidy_client(server) as client:
        yield client


@pytest.fixture
def tight(tight_server):
    with tidy_client(tight_server) as client:
        yield client


@pytest.fixture
def rng():
    return np.random.default_rng(4)
