"""Servers for the tests: the real one, a relay in front of it, and a scripted stand-in."""

import contextlib
import os
import re
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from warpfold.v1 import service_pb2

ROOT = Path(__file__).resolve().parents[3]
PATIENCE = 120  # Seconds. Only a failing test waits this long.


def wait_until(condition):
    give_up = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.01)
    return result


class Server:
    """A warpfold-server on a free loopback port."""

    def __init__(
        self, build, log, *flags, device="cpu", variables=None, address="127.0.0.1:0", metrics="off"
    ):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("WARPFOLD_")}
        program = [build / "bin" / "warpfold-server", "--device", device]
        ports = ["--listen", address, "--metrics-listen", metrics]
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [*program, *ports, *flags], env=inherited | (variables or {}), stderr=output
            )

        def listening():
            assert self.process.poll() is None, log.read_text()
            return re.search(r"listening on (\S+)\n", log.read_text())

        try:
            self.address = wait_until(listening)[1]
        except BaseException:
            self.kill()
            raise

    def kill(self):
        self.process.kill()
        self.process.wait()


class Relay:
    """Forwards connections to a server, and kills it once `fatal_bytes` have gone its way."""

    def __init__(self, server, fatal_bytes):
        self._server = server
        self._bytes_left = fatal_bytes
        self._lock = threading.Lock()
        self._callers = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def move_to(self, server):
        """Acts as a balancer that has closed its connections, and now prefers another server."""
        self._server = server
        while self._callers:
            with contextlib.suppress(OSError):
                self._callers.pop().shutdown(socket.SHUT_RDWR)
        time.sleep(0.02)  # A client trusts a connection that has answered in the last 10 ms.

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                caller, _ = self._listener.accept()
                self._callers.append(caller)
                threading.Thread(target=self._serve, args=(caller,), daemon=True).start()

    def _serve(self, caller):
        host, port = self._server.address.split(":")
        with caller, contextlib.suppress(OSError), socket.create_connection((host, port)) as server:
            for end in (caller, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=self._pump, args=(server, caller, False), daemon=True)
            replies.start()
            self._pump(caller, server, True)
            replies.join()

    def _pump(self, source, sink, counted):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                with self._lock:
                    self._bytes_left -= len(data) * counted
                    if self._bytes_left < 0:
                        self._server.kill()
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


class Scripted(grpc.GenericRpcHandler):
    """Answers GetInfo. Any other call is noted in `calls` and given to `script(context)`."""

    def __init__(self, script):
        self.calls = []
        self._script = script
        self._server = grpc.server(ThreadPoolExecutor(4), handlers=[self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def close(self):
        self._server.stop(None).wait()

    def service(self, handler_call_details):
        method = handler_call_details.method.rpartition("/")[2]

        def handle(requests, context):
            next(requests)
            if method == "GetInfo":
                yield service_pb2.GetInfoResponse(max_message_bytes=1 << 26).SerializeToString()
            else:
                self.calls.append(method)
                yield self._script(context)

        return grpc.stream_stream_rpc_method_handler(handle)
