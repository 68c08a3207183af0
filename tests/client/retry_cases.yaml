# What a client sends after each kind of failure. python/test_retry_cases.py runs every case with the
# C++ client, the blocking Python client and the asyncio client, each with 2 retries, against a
# scripted server.
#
# The call is one of:
#   reduce: REQUEST       A sum.
#   put: REQUEST          An upload of its input.
#   batch: [REQUEST...]
# A REQUEST has any of:
#   bytes       The size of its input: 8 by default, 0 for none. Both clients stream 3000000.
#   uses        The earlier step whose result is its input.
#   resident    The name of the resident tensor that is its input.
#   store       The name under which its result is stored.
#   running     The name of a running state, with `reset` and `ttl`.
#   if_version  For the store or the running state.
#
# answers: what the server says to each message in turn; later ones succeed.
#   OK
#   A reason, such as OVERLOADED, with its code. NEW_REASON is one that no client knows.
#   A code, such as RESOURCE_EXHAUSTED, with no reason, as from an older server.
#   LOST   UNAVAILABLE with no trailers, as when the connection breaks.
#   RESET  RESOURCE_EXHAUSTED with no trailers, as when gRPC is short of memory.
#   A list of the first three kinds: one for each step of a batch.
# limit_falls_to: after one call the server's limit for a message falls to this, as in a restart. It
#   then refuses a larger message as gRPC does, with no trailers, and without using up an answer.
# replicas: how many more servers the client has. They all answer from the one script.
#
# received: every call that the server must get but GetInfo. "Batch 3" has three steps.
#   "Reduce@1" is a call to the first replica.
# outcome: the reason that the caller must see, or else the code; for a batch, a list.

# One request.

a request that succeeds is sent once:
  reduce: {}
  received: [Reduce]
  outcome: OK
results that are too large come by stream:
  reduce: {}
  answers: [MESSAGE_TOO_LARGE]
  received: [Reduce, ReduceStream]
  outcome: OK
a write whose results are too large goes by stream too:
  reduce: {store: t}
  answers: [MESSAGE_TOO_LARGE]
  received: [Reduce, ReduceStream]
  outcome: OK
there is only one fallback to a stream:
  reduce: {}
  answers: [MESSAGE_TOO_LARGE, MESSAGE_TOO_LARGE]
  received: [Reduce, ReduceStream]
  outcome: MESSAGE_TOO_LARGE
a request past the compute limit runs once:
  reduce: {}
  answers: [COMPUTE_LIMIT]
  received: [Reduce]
  outcome: COMPUTE_LIMIT
a stream past the compute limit runs once:
  reduce: {bytes: 3000000}
  answers: [COMPUTE_LIMIT]
  received: [ReduceStream]
  outcome: COMPUTE_LIMIT
a memory limit is final:
  reduce: {}
  answers: [MEMORY_LIMIT]
  received: [Reduce]
  outcome: MEMORY_LIMIT
a request limit is final:
  reduce: {}
  answers: [REQUEST_LIMIT]
  received: [Reduce]
  outcome: REQUEST_LIMIT
a changed running state is left to the caller:
  reduce: {bytes: 3000000, running: r}
  answers: [STATE_CHANGED]
  received: [ReduceStream]
  outcome: STATE_CHANGED
a refusal for an unknown reason is final:
  reduce: {}
  answers: [NEW_REASON]
  received: [Reduce]
  outcome: RESOURCE_EXHAUSTED
a wrong request is final:
  reduce: {}
  answers: [INVALID_ARGUMENT]
  received: [Reduce]
  outcome: INVALID_ARGUMENT

# An overloaded server.

an overloaded server is retried as often as allowed:
  reduce: {}
  answers: [OVERLOADED, OVERLOADED, OVERLOADED]
  received: [Reduce, Reduce, Reduce]
  outcome: OVERLOADED
any write is retried on an overloaded server:
  reduce: {store: t}
  answers: [OVERLOADED]
  received: [Reduce, Reduce]
  outcome: OK
a stream from memory is retried on an overloaded server:
  reduce: {bytes: 3000000}
  answers: [OVERLOADED]
  received: [ReduceStream, ReduceStream]
  outcome: OK
a retried write stops once a reply is lost:
  reduce: {store: t}
  answers: [OVERLOADED, LOST]
  received: [Reduce, Reduce]
  outcome: UNAVAILABLE

# An unavailable server.

a read is retried as often as allowed:
  reduce: {}
  answers: [LOST, LOST, LOST]
  received: [Reduce, Reduce, Reduce]
  outcome: UNAVAILABLE
a read is retried while the server stops or fails:
  reduce: {}
  answers: [SHUTTING_DOWN, DEVICE_FAILED]
  received: [Reduce, Reduce, Reduce]
  outcome: OK
a write is not retried when its reply is lost:
  reduce: {store: t}
  answers: [LOST]
  received: [Reduce]
  outcome: UNAVAILABLE
a write is not retried on a server that stops:
  reduce: {store: t}
  answers: [SHUTTING_DOWN]
  received: [Reduce]
  outcome: SHUTTING_DOWN
a guarded write is retried:
  reduce: {store: t, if_version: 7}
  answers: [LOST]
  received: [Reduce, Reduce]
  outcome: OK
if_version does not guard a store without a name:
  reduce: {store: "", if_version: 0}
  answers: [LOST]
  received: [Reduce]
  outcome: UNAVAILABLE
reading a running state is retried:
  reduce: {bytes: 0, running: r}
  answers: [LOST]
  received: [Reduce, Reduce]
  outcome: OK
setting the time to live of a running state is a write:
  reduce: {bytes: 0, running: r, ttl: 60}
  answers: [LOST]
  received: [Reduce]
  outcome: UNAVAILABLE
a guarded addition to a running state is retried:
  reduce: {running: r, if_version: 7}
  answers: [LOST]
  received: [Reduce, Reduce]
  outcome: OK
version 0 does not guard a running state that is reset:
  reduce: {running: r, reset: true, if_version: 0}
  answers: [LOST]
  received: [Reduce]
  outcome: UNAVAILABLE

# Refusals without a reason.

an older server's refusal is tried once as a stream:
  reduce: {store: t}
  answers: [RESOURCE_EXHAUSTED, RESOURCE_EXHAUSTED]
  received: [Reduce, ReduceStream]
  outcome: RESOURCE_EXHAUSTED
a read that was reset is tried once as a stream:
  reduce: {}
  answers: [RESET]
  received: [Reduce, ReduceStream]
  outcome: OK
a write that was reset is not sent again:
  reduce: {store: t}
  answers: [RESET]
  received: [Reduce]
  outcome: RESOURCE_EXHAUSTED
a write over a lowered limit goes by stream:
  reduce: {bytes: 100000, store: t}
  limit_falls_to: 50000
  received: [Reduce, ReduceStream]
  outcome: OK

# Uploads.

an upload past the compute limit runs once:
  put: {store: t}
  answers: [COMPUTE_LIMIT]
  received: [Put]
  outcome: COMPUTE_LIMIT
an upload without room is sent once:
  put: {store: t}
  answers: [MEMORY_LIMIT]
  received: [Put]
  outcome: MEMORY_LIMIT
an upload is retried on an overloaded server:
  put: {store: t}
  answers: [OVERLOADED]
  received: [Put, Put]
  outcome: OK
an upload that was reset is not sent again:
  put: {store: t}
  answers: [RESET]
  received: [Put]
  outcome: RESOURCE_EXHAUSTED
an upload is not retried when its reply is lost:
  put: {store: t}
  answers: [LOST]
  received: [Put]
  outcome: UNAVAILABLE
a guarded upload is retried:
  put: {bytes: 3000000, store: t, if_version: 0}
  answers: [LOST]
  received: [Put, Put]
  outcome: OK
an upload over a lowered limit goes in chunks:
  put: {bytes: 100000, store: t}
  limit_falls_to: 50000
  received: [Put, Put]
  outcome: OK

# The steps of a batch.

steps past the compute limit run once:
  batch: [{}, {}, {}, {}]
  answers: [[OK, COMPUTE_LIMIT, COMPUTE_LIMIT, COMPUTE_LIMIT]]
  received: [Batch 4]
  outcome: [OK, COMPUTE_LIMIT, COMPUTE_LIMIT, COMPUTE_LIMIT]
a step that needs a failed one has its own reason:
  batch: [{}, {uses: 0}]
  answers: [[COMPUTE_LIMIT, STEP_FAILED]]
  received: [Batch 2]
  outcome: [COMPUTE_LIMIT, STEP_FAILED]
only the step that was too large runs again:
  batch: [{}, {}, {}, {}, {}]
  answers: [[COMPUTE_LIMIT, MESSAGE_TOO_LARGE, MEMORY_LIMIT, REQUEST_LIMIT, NEW_REASON]]
  received: [Batch 5, Reduce]
  outcome: [COMPUTE_LIMIT, OK, MEMORY_LIMIT, REQUEST_LIMIT, RESOURCE_EXHAUSTED]
a step that is too large even alone comes by stream:
  batch: [{}, {}]
  answers: [[OK, MESSAGE_TOO_LARGE], MESSAGE_TOO_LARGE]
  received: [Batch 2, Reduce, ReduceStream]
  outcome: [OK, OK]
an overloaded step runs alone and is retried there:
  batch: [{}, {}]
  answers: [[OVERLOADED, OK], OVERLOADED]
  received: [Batch 2, Reduce, Reduce]
  outcome: [OK, OK]
a step that an older server refused runs alone:
  batch: [{}, {}]
  answers: [[RESOURCE_EXHAUSTED, OK]]
  received: [Batch 2, Reduce]
  outcome: [OK, OK]
a step does not run again after a later write:
  batch: [{}, {store: t}, {}]
  answers: [[MESSAGE_TOO_LARGE, OK, MESSAGE_TOO_LARGE]]
  received: [Batch 3, Reduce]
  outcome: [MESSAGE_TOO_LARGE, OK, OK]
a large step goes alone and keeps its place:
  batch: [{}, {}, {bytes: 3000000}, {}]
  received: [Batch 2, ReduceStream, Batch 1]
  outcome: [OK, OK, OK, OK]
a large step past the compute limit fails alone:
  batch: [{bytes: 3000000}, {}]
  answers: [COMPUTE_LIMIT]
  received: [ReduceStream, Batch 1]
  outcome: [COMPUTE_LIMIT, OK]
a large step that stays overloaded fails alone:
  batch: [{bytes: 3000000}, {}]
  answers: [OVERLOADED, OVERLOADED, OVERLOADED]
  received: [ReduceStream, ReduceStream, ReduceStream, Batch 1]
  outcome: [OVERLOADED, OK]

# A batch as a whole.

a batch past the compute limit is not split:
  batch: [{}, {}]
  answers: [COMPUTE_LIMIT]
  received: [Batch 2]
  outcome: [COMPUTE_LIMIT, COMPUTE_LIMIT]
a batch that writes is retried on an overloaded server:
  batch: [{}, {store: t}]
  answers: [OVERLOADED]
  received: [Batch 2, Batch 2]
  outcome: [OK, OK]
a batch that reads is retried when its reply is lost:
  batch: [{}, {}]
  answers: [LOST]
  received: [Batch 2, Batch 2]
  outcome: [OK, OK]
a batch with a guarded write is not retried:
  batch: [{}, {store: t, if_version: 7}]
  answers: [LOST]
  received: [Batch 2]
  outcome: [UNAVAILABLE, UNAVAILABLE]
a batch with a guarded running state is not retried:
  batch: [{}, {running: r, if_version: 7}]
  answers: [LOST]
  received: [Batch 2]
  outcome: [UNAVAILABLE, UNAVAILABLE]
a large guarded step of a batch is not retried:
  batch: [{}, {bytes: 3000000, store: t, if_version: 7}, {}]
  answers: [OK, LOST]
  received: [Batch 1, ReduceStream]
  outcome: [OK, UNAVAILABLE, UNAVAILABLE]
a guarded step that runs again alone is not retried:
  batch: [{}, {store: t, if_version: 7}]
  answers: [[OK, MESSAGE_TOO_LARGE], LOST]
  received: [Batch 2, Reduce]
  outcome: [OK, UNAVAILABLE]
no message of a batch that writes is retried:
  batch: [{}, {bytes: 3000000, store: t}]
  answers: [LOST]
  received: [Batch 1]
  outcome: [UNAVAILABLE, UNAVAILABLE]
a batch that was reset is not sent again:
  batch: [{}, {store: t}]
  answers: [RESET]
  received: [Batch 2]
  outcome: [RESOURCE_EXHAUSTED, RESOURCE_EXHAUSTED]
a batch over a lowered limit is split:
  batch: [{bytes: 20000}, {bytes: 20000}, {bytes: 20000, store: t}, {bytes: 20000}]
  limit_falls_to: 50000
  received: [Batch 4, Batch 2, Batch 2]
  outcome: [OK, OK, OK, OK]
a split keeps linked steps together:
  batch: [{bytes: 20000}, {bytes: 20000}, {bytes: 20000}, {uses: 1}]
  limit_falls_to: 50000
  received: [Batch 4, Batch 1, Batch 3]
  outcome: [OK, OK, OK, OK]

# Replicas.

a call that needs nothing goes at once to the next server:
  replicas: 2
  reduce: {}
  answers: [LOST, OVERLOADED]
  received: [Reduce, Reduce@1, Reduce@2]
  outcome: OK
each retry is a round of all the servers:
  replicas: 1
  reduce: {}
  answers: [OVERLOADED, OVERLOADED, OVERLOADED, OVERLOADED, OVERLOADED, LOST]
  received: [Reduce, Reduce@1, Reduce, Reduce@1, Reduce, Reduce@1]
  outcome: UNAVAILABLE
a refusal is not taken to another server:
  replicas: 1
  reduce: {}
  answers: [COMPUTE_LIMIT]
  received: [Reduce]
  outcome: COMPUTE_LIMIT
a fallback to a stream stays on its server:
  replicas: 1
  reduce: {}
  answers: [OVERLOADED, MESSAGE_TOO_LARGE]
  received: [Reduce, Reduce@1, ReduceStream@1]
  outcome: OK
a stream from memory goes to the next server:
  replicas: 1
  reduce: {bytes: 3000000}
  answers: [SHUTTING_DOWN]
  received: [ReduceStream, ReduceStream@1]
  outcome: OK
a call on a resident tensor stays on the first server:
  replicas: 1
  reduce: {resident: t}
  answers: [LOST, OVERLOADED]
  received: [Reduce, Reduce, Reduce]
  outcome: OK
a call on a running state stays on the first server:
  replicas: 1
  reduce: {bytes: 0, running: r}
  answers: [LOST, OVERLOADED]
  received: [Reduce, Reduce, Reduce]
  outcome: OK
a store stays on the first server:
  replicas: 1
  reduce: {store: t}
  answers: [OVERLOADED]
  received: [Reduce, Reduce]
  outcome: OK
an upload stays on the first server:
  replicas: 1
  put: {store: t, if_version: 0}
  answers: [LOST]
  received: [Put, Put]
  outcome: OK
the messages of a batch that needs nothing take turns:
  replicas: 1
  batch: [{}, {}, {bytes: 3000000}, {}]
  received: [Batch 2, ReduceStream@1, Batch 1]
  outcome: [OK, OK, OK, OK]
one step keeps its whole batch on the first server:
  replicas: 1
  batch: [{}, {bytes: 3000000}, {resident: t}]
  answers: [LOST]
  received: [Batch 1, Batch 1, ReduceStream, Batch 1]
  outcome: [OK, OK, OK]
the wrong server's refusal is final:
  replicas: 1
  reduce: {running: r}
  answers: [WRONG_SERVER]
  received: [Reduce]
  outcome: WRONG_SERVER
a full disk is final:
  batch: [{}, {store: t}]
  answers: [[OK, DISK_FULL]]
  received: [Batch 2]
  outcome: [OK, DISK_FULL]
