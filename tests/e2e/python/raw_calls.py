"""A server with a token file, and calls to it that no client library has checked."""

import contextlib
import os
import queue
import re
import signal
import urllib.request
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf.message_factory import GetMessageClass

from harness import PATIENCE, ROOT, Server, wait_until
from warpfold.v1 import service_pb2, tensor_pb2

BUILD = Path(os.environ.get("WARPFOLD_TEST_BUILD", ROOT / "build"))
SERVICE = service_pb2.DESCRIPTOR.services_by_name["WarpfoldService"]
DTYPES = {
    np.dtype(f"{kind}{size}"): tensor_pb2.Dtype.Value(f"DTYPE_{kind.upper()}{8 * size}")
    for kind, sizes in {"u": [1, 8], "i": [2, 4, 8], "f": [4, 8], "c": [16]}.items()
    for size in sizes
}


class TeamServer(Server):
    def __init__(self, folder, *flags, tokens=None, **options):
        self._tokens = folder / "tokens"
        if tokens is not None:
            self._tokens.write_text(tokens)
            flags += ("--token-file", self._tokens)
        super().__init__(BUILD, folder / "log", *flags, metrics="127.0.0.1:0", **options)

    def reload(self, tokens):
        """Returns once the server has read the new file."""
        before = self.log.read_text().count("SIGHUP")
        self._tokens.write_text(tokens)
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.log.read_text().count("SIGHUP") > before)

    def metrics(self):
        """Each series' value, by its name and labels as they are written."""
        address = re.findall(r"metrics on (\S+)", self.log.read_text())[0]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as page:
            lines = page.read().decode().splitlines()
        return {k: float(v) for k, v in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}


class Stream:
    """An open call to a method that takes a stream."""

    def __init__(self, start, request_type):
        self._request_type = request_type
        self._outgoing = queue.SimpleQueue()
        self.call = start(iter(self._outgoing.get, None))

    def send(self, **fields):
        self._outgoing.put(self._request_type(**fields))
        return self

    def receive(self):
        return next(self.call)

    def close_own_side(self):
        self._outgoing.put(None)

    def finish(self):
        """Gives the remaining responses, or raises the call's error."""
        self.close_own_side()
        return list(self.call)


class Caller:
    """Takes a request's fields as keywords, and its messages as dicts."""

    def __init__(self, address, token=None):
        self._channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        self._metadata = [("authorization", f"Bearer {token}")] if token else []

    def _method(self, kind, name):
        method = SERVICE.methods_by_name[name]
        request, response = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
        call = kind(f"/{SERVICE.full_name}/{name}", request.SerializeToString, response.FromString)
        return lambda given: call(given, metadata=self._metadata, timeout=PATIENCE), request

    def ask(self, method, /, **fields):
        call, request = self._method(self._channel.unary_unary, method)
        return call(request(**fields))

    def open(self, method, /, **fields):
        """Starts a call with a first message of those fields."""
        return Stream(*self._method(self._channel.stream_stream, method)).send(**fields)

    def reduce(self, op, x, **fields):
        return result_of(self.ask("Reduce", x=x, spec=spec(op), **fields))

    def put(self, tensor, name):
        return self.open("Put", tensor=tensor, destination=store(name), end=True).finish()[-1].info

    def get(self, name):
        call, request = self._method(self._channel.unary_stream, "Get")
        return b"".join(response.chunk.data for response in call(request(tensor={"name": name})))


def spec(op):
    return {"reductions": [{"op": op}]}


def store(name):
    return {"store": {"name": name}}


def inline(array):
    return {"dtype": DTYPES[array.dtype], "shape": array.shape, "data": array.tobytes()}


def streamed(dtype, *shape):
    return {"dtype": DTYPES[np.dtype(dtype)], "shape": shape, "streamed": {}}


def resident(name):
    return {"resident": {"name": name}}


def in_region(region, dtype, *shape, byte_offset=0, **layout):
    shared = {"region": region, "byte_offset": byte_offset}
    return {"dtype": DTYPES[np.dtype(dtype)], "shape": shape, "shared": shared, **layout}


def result_of(response):
    tensor = response.results[0].tensor
    dtype = next(dtype for dtype, number in DTYPES.items() if number == tensor.dtype)
    return np.frombuffer(tensor.data, dtype).reshape(tensor.shape)


@contextlib.contextmanager
def fails(code, words):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert (caught.value.code().name, words in caught.value.details()) == (code, True), caught.value
