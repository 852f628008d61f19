"""Dask on the protocol that the argument names: shuffles, a transpose and a killed worker."""

import logging
import os
import signal
import sys
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, wait


def slowly(number):
    time.sleep(0.05)
    return np.full(200_000, number)


def main(protocol):
    # A local cluster closes the nanny of a worker that is absent this long after it once left.
    dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    frame = pd.DataFrame({"key": np.arange(400_000) * 7919 % 1000, "value": np.arange(400_000)})
    options = {"n_workers": 3, "threads_per_worker": 1, "dashboard_address": None}
    with Client(protocol=protocol, silence_logs=logging.CRITICAL, **options) as client:
        assert all(it.startswith(f"{protocol}://") for it in client.nthreads())
        for method in ("p2p", "tasks"):
            shuffled = dd.from_pandas(frame, 7).shuffle("key", shuffle_method=method).persist()
            assert shuffled.map_partitions(lambda it: it.key.nunique()).compute().sum() == 1000
            assert shuffled.compute().sort_index().equals(frame)
        square = da.arange(9_000_000).reshape(3000, 3000).rechunk(1000, method="p2p")
        assert np.array_equal((square + square.T).compute(), square.compute() + square.compute().T)
        [scattered] = client.scatter([np.ones(20_000_000)], broadcast=True)
        assert client.submit(np.sum, scattered).result() == 20_000_000

        victim = next(iter(client.run(os.getpid).values()))
        parts = client.map(slowly, range(60))
        total = client.submit(sum, parts)
        wait(parts[:10])
        os.kill(victim, signal.SIGKILL)
        assert (total.result(60) == sum(range(60))).all()
        client.wait_for_workers(3, timeout=60)
        client.restart()
        assert client.submit(len, "after").result() == 5
    print("passed")


if __name__ == "__main__":
    main(sys.argv[1])
