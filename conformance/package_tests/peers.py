"""A peer in another process, and the data that the tests send."""

import multiprocessing
import os
import time
from contextlib import contextmanager

import numpy as np

PATIENCE = 60
IS_TO_BE_ON_TAGWIRE = os.environ["CONFORMANCE_LIBRARY"] == "tagwire"
LENGTHS = [1, 300, 9000, 70_000, 3 << 20]


def noise(length, seed=0):
    return np.random.default_rng(seed).integers(0, 256, length, np.uint8)


def until(condition):
    """Returns the condition's first true value."""
    end = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < end, "it did not happen in time"
    return value


def answer_from(pipe):
    assert pipe.poll(PATIENCE), "the peer did not answer"
    return pipe.recv()


@contextmanager
def spawned(function, *arguments):
    """Runs `function(pipe, *arguments)` in a new process, and gives that and the near pipe."""
    spawning = multiprocessing.get_context("spawn")
    pipe, theirs = spawning.Pipe()
    process = spawning.Process(target=function, args=(theirs, *arguments))
    process.start()
    theirs.close()
    try:
        yield process, pipe
    finally:
        process.kill()
        process.join()
