"""A loopback server that answers from a script, in the words of ../retry_cases.yaml.

Its failures are made with Google's own messages, so they do not depend on Warpfold's encoding.
"""

from concurrent.futures import ThreadPoolExecutor

import grpc
from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode

from warpfold.v1 import service_pb2 as pb
from warpfold.v1 import store_pb2, tensor_pb2

CODE_OF_REASON = {
    "MESSAGE_TOO_LARGE": StatusCode.RESOURCE_EXHAUSTED,
    "OVERLOADED": StatusCode.RESOURCE_EXHAUSTED,
    "COMPUTE_LIMIT": StatusCode.RESOURCE_EXHAUSTED,
    "MEMORY_LIMIT": StatusCode.RESOURCE_EXHAUSTED,
    "REQUEST_LIMIT": StatusCode.RESOURCE_EXHAUSTED,
    "SHUTTING_DOWN": StatusCode.UNAVAILABLE,
    "DEVICE_FAILED": StatusCode.UNAVAILABLE,
    "STEP_FAILED": StatusCode.ABORTED,
    "STATE_CHANGED": StatusCode.ABORTED,
    "WRONG_SERVER": StatusCode.FAILED_PRECONDITION,
    "DISK_FULL": StatusCode.RESOURCE_EXHAUSTED,
    "NEW_REASON": StatusCode.RESOURCE_EXHAUSTED,
}
_WITHOUT_TRAILERS = {"LOST": StatusCode.UNAVAILABLE, "RESET": StatusCode.RESOURCE_EXHAUSTED}
_REQUEST_TYPES = {
    "Reduce": pb.ReduceRequest,
    "ReduceStream": pb.ReduceStreamRequest,
    "Batch": pb.BatchRequest,
    "Explain": pb.ExplainRequest,
    "Put": store_pb2.PutRequest,
}
_ACCEPTED = store_pb2.Accepted(chunk_bytes=1 << 15)
_STORED = store_pb2.TensorInfo(name="t", dtype=tensor_pb2.DTYPE_U8)


def details(code, reason, domain="warpfold"):
    """The grpc-status-details-bin trailer, with another detail before the reason."""
    status = status_pb2.Status(code=code.value[0], message="scripted")
    status.details.add().Pack(error_details_pb2.DebugInfo(stack_entries=["first"]))
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=reason, domain=domain))
    return status.SerializeToString()


class StandIn(grpc.GenericRpcHandler):
    """Every result is the u8 scalar 1.

    Attributes:
        received: The name of each call but GetInfo, with a batch's number of steps.
        requests: The first message of each of those.
        explanation: What Explain gives, with the warnings added.
    """

    def __init__(self, answers=(), *, warnings=(), limit_falls_to=None):
        """The limit falls after the first call, which gets no answer from the script or record."""
        self.received, self.requests = [], []
        self.explanation = pb.ExplainResponse(mode="direct")
        self.explanation.results.add().type.dtype = tensor_pb2.DTYPE_U8
        self._answers = iter(answers)
        self._warnings = warnings
        self._suffix = ""
        self._limit, self._next_limit = 1 << 26, limit_falls_to
        self._server = grpc.server(ThreadPoolExecutor(4), handlers=[self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def replica(self, number):
        """Another server, which shares this one's script and its record of calls."""
        other = StandIn()
        other.received, other._answers, other._suffix = self.received, self._answers, f"@{number}"
        return other

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._server.stop(None).wait()

    def service(self, handler_call_details):
        method = handler_call_details.method.rpartition("/")[2]
        return grpc.stream_stream_rpc_method_handler(
            lambda messages, context: self._handle(method, messages, context),
            response_serializer=lambda reply: reply.SerializeToString(),
        )

    def _handle(self, method, messages, context):
        first = next(messages)
        if method == "GetInfo":
            yield pb.GetInfoResponse(max_message_bytes=self._limit)
            return
        request = _REQUEST_TYPES[method].FromString(first)
        answer = self._take_answer(method, request, len(first))
        if isinstance(answer, str) and answer != "OK":
            _fail(context, answer)

        if method == "Reduce":
            yield self._response(request, data=b"\1")
        elif method == "Batch":
            words = ["OK"] * len(request.steps) if answer == "OK" else answer
            pairs = zip(request.steps, words, strict=True)
            yield pb.BatchResponse(steps=[self._step(*pair) for pair in pairs])
        elif method == "Explain":
            explanation = pb.ExplainResponse(warnings=self._warnings)
            explanation.MergeFrom(self.explanation)
            yield explanation
        elif method == "Put":
            if request.tensor.HasField("streamed"):
                yield store_pb2.PutResponse(accepted=_ACCEPTED)
                _drain(messages)
            yield store_pb2.PutResponse(info=_STORED)
        else:
            yield from self._stream(request.request, messages)

    def _take_answer(self, method, request, size):
        if self._next_limit:
            self._limit, self._next_limit = self._next_limit, None
            return "OK"
        name = f"Batch {len(request.steps)}" if method == "Batch" else method
        self.received.append(name + self._suffix)
        self.requests.append(request)
        return "RESET" if size > self._limit else next(self._answers, "OK")

    def _response(self, request, **storage):
        stored = any(one.HasField("store") for one in request.destinations)
        tensor = tensor_pb2.Tensor(dtype=tensor_pb2.DTYPE_U8, **storage)
        result = pb.Result(resident=_STORED) if stored else pb.Result(tensor=tensor)
        return pb.ReduceResponse(results=[result], warnings=self._warnings)

    def _step(self, request, word):
        if word == "OK":
            return pb.BatchResponse.Step(response=self._response(request, data=b"\1"))
        reason = word if word in CODE_OF_REASON else ""
        return pb.BatchResponse.Step(code=_code(word).value[0], message="scripted", reason=reason)

    def _stream(self, request, messages):
        if request.x.HasField("streamed"):
            yield pb.ReduceStreamResponse(accepted=_ACCEPTED)
            _drain(messages)
        response = self._response(request, streamed=tensor_pb2.Streamed())
        yield pb.ReduceStreamResponse(response=response)
        if response.results[0].HasField("tensor"):
            yield pb.ReduceStreamResponse(chunk=tensor_pb2.Chunk(data=b"\1"))


def _code(word):
    return CODE_OF_REASON.get(word) or _WITHOUT_TRAILERS.get(word) or StatusCode[word]


def _fail(context, word):
    trailers = [] if word in _WITHOUT_TRAILERS else [("x-request-id", "scripted")]
    if word in CODE_OF_REASON:
        trailers.append(("grpc-status-details-bin", details(_code(word), word)))
    context.set_trailing_metadata(trailers)
    context.abort(_code(word), "scripted")


def _drain(messages):
    for _ in messages:
        pass
