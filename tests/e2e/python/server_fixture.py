"""What the tests here load through `pytest_plugins`."""

import contextlib

import pytest

from raw_calls import TeamServer


@pytest.fixture
def start_server(tmp_path_factory):
    with contextlib.ExitStack() as servers:

        def start(*flags, **options):
            server = TeamServer(tmp_path_factory.mktemp("server"), *flags, **options)
            servers.callback(server.kill)
            return server

        yield start
