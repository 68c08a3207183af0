"""A `distributed` cluster of two worker processes, on loopback."""

import contextlib

import distributed


@contextlib.contextmanager
def two_workers():
    # Even without a dashboard each node serves HTTP, and some releases do so on every interface.
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client
