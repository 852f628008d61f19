"""Dask's shuffles over UCXX, between worker processes."""

import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, wait
from peers import IS_TO_BE_ON_TAGWIRE, PATIENCE


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        LocalCluster(protocol="ucxx", host="127.0.0.1", **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def table():
    generator = np.random.default_rng(0)
    return pd.DataFrame({name: generator.integers(0, 1000, 300_000) for name in ("key", "value")})


def check_shuffle(frame, method):
    shuffled = frame.shuffle("key", shuffle_method=method)
    # The sums are whole only if each key has come to lie in one partition.
    sums = shuffled.map_partitions(lambda part: part.groupby("key").sum()).compute()
    assert sums.sort_index().equals(table().groupby("key").sum())


def test_the_workers_are_on_the_library_under_test(client):
    def is_on_tagwire():
        import ucxx

        return "Tagwire" in ucxx.get_ucp_context_info()

    assert list(client.run(is_on_tagwire).values()) == [IS_TO_BE_ON_TAGWIRE] * 2


@pytest.mark.parametrize("method", ["p2p", "tasks"])
def test_shuffle(client, method):
    check_shuffle(dd.from_pandas(table(), npartitions=8), method)


def test_transpose(client):
    array = da.arange(4_000_000, chunks=1_000_000).reshape(2000, 2000)
    with dask.config.set({"optimization.fuse.active": False}):
        assert (array + array.T).sum().compute() == 4_000_000 * 3_999_999


def test_a_shuffle_survives_a_killed_worker(client):
    frame = dd.from_pandas(table(), npartitions=8).persist()
    wait(frame, timeout=PATIENCE)
    os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)
    check_shuffle(frame, "p2p")
