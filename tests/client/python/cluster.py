"""A `distributed` cluster of two worker processes, on loopback."""

import contextlib

import distributed


@contextlib.contextmanager
def two_workers():
    # Even without a dashboard the scheduler serves HTTP, by default on every interface.
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client
