"""One turn of bench/nixl: an initiator, and the target that it starts.

Usage: nixl_pair.py ucx|tagwire thread|polled CASE...
The last line of its output is JSON, with the median nanoseconds of a transfer in each case.
"""

import json
import multiprocessing
import os
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import Any

import nixl
import numpy as np

WARM_UP_NS, CASE_NS = 10_000_000, 60_000_000
LEAST_TRANSFERS = 5
PATIENCE_NS = 60_000_000_000
TARGET_FILL, INITIATOR_FILL = 1, 2


def parse(case: str) -> tuple[str, int, int]:
    kind, _, shape = case.partition(":")
    count, _, length = shape.partition("x")
    return kind.upper(), int(count), int(length)


def open_agent(name: str, has_thread: bool, size: int) -> tuple[Any, Any]:
    agent = nixl.nixl_agent(name, nixl.nixl_agent_config(enable_prog_thread=has_thread))
    memory = np.full(size, TARGET_FILL, np.uint8)
    agent.register_memory([(memory.ctypes.data, size, 0, "")], "DRAM")
    return agent, memory


def serve(pipe: Connection, has_thread: bool, size: int) -> None:
    """Fills its memory before each case, and afterwards counts the bytes that were written."""
    agent, memory = open_agent("target", has_thread, size)
    pipe.send((agent.get_agent_metadata(), memory.ctypes.data))
    while True:
        while not has_thread and not pipe.poll():
            for _ in range(1000):
                agent.get_new_notifs()
        span = pipe.recv()
        written = np.count_nonzero(memory[:span] == INITIATOR_FILL)
        memory[:span] = TARGET_FILL
        pipe.send(written)


def time_transfers(agent: Any, handle: Any, duration_ns: int) -> float:
    times: list[int] = []
    end = time.perf_counter_ns() + duration_ns
    while (began := time.perf_counter_ns()) < end or len(times) < LEAST_TRANSFERS:
        state = agent.transfer(handle)
        while state == "PROC" and time.perf_counter_ns() < began + PATIENCE_NS:
            state = agent.check_xfer_state(handle)
        times.append(time.perf_counter_ns() - began)
        if state != "DONE":
            raise RuntimeError(f"a transfer ended in the state {state}")
    return median(times)


def span_of(count: int, length: int) -> int:
    """Descriptors lie a length apart, since NIXL merges those that touch."""
    return (2 * count - 1) * length


def run_case(agent: Any, memory: Any, pipe: Connection, remote: int, case: str) -> float:
    kind, count, length = parse(case)
    span = span_of(count, length)
    sides = [
        agent.get_xfer_descs([(start + 2 * at * length, length, 0) for at in range(count)], "DRAM")
        for start in (memory.ctypes.data, remote)
    ]
    memory[:span] = INITIATOR_FILL
    handle = agent.initialize_xfer(kind, *sides, "target")
    time_transfers(agent, handle, WARM_UP_NS)
    taken = time_transfers(agent, handle, CASE_NS)
    handle.release()
    pipe.send(span)
    if pipe.recv() + np.count_nonzero(memory[:span] == TARGET_FILL) != count * length:
        raise RuntimeError(f"{case} moved the wrong bytes")
    return taken


def is_on_tagwire() -> bool:
    """Both libraries are mapped under `tagwire run`, but only one that is in use has a thread."""
    names = Path("/proc/self/task").glob("*/comm")
    return any(name.read_text().startswith("tagwire") for name in names)


def main() -> None:
    library, mode, *cases = sys.argv[1:]
    has_thread, size = mode == "thread", max(span_of(*parse(case)[1:]) for case in cases)
    spawning = multiprocessing.get_context("spawn")
    pipe, theirs = spawning.Pipe()
    target = spawning.Process(target=serve, args=(theirs, has_thread, size), daemon=True)
    target.start()
    theirs.close()
    agent, memory = open_agent("initiator", has_thread, size)
    metadata, remote = pipe.recv()
    agent.add_remote_agent(metadata)
    times = {case: run_case(agent, memory, pipe, remote, case) for case in cases}
    if is_on_tagwire() != (library == "tagwire"):
        raise RuntimeError(f"NIXL did not run on {library}")
    print(json.dumps(times), flush=True)
    target.kill()
    target.join()
    # NIXL is liable to crash as it exits on its own UCX.
    os._exit(0)


if __name__ == "__main__":
    main()
