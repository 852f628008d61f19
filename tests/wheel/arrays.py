"""NumPy's and Arrow's data, by each protocol."""

import asyncio
import pickle

import numpy as np
import pyarrow as pa
import tagwire


class OnlyDlpack:
    def __init__(self, array, is_old=False):
        self.array, self.is_old = array, is_old

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream=None, **newer):
        if self.is_old and newer:
            raise TypeError
        return self.array.__dlpack__(stream=stream, **newer)


async def refuses(call, words):
    try:
        await call
    except ValueError as error:
        assert words in str(error), error
    else:
        raise AssertionError(words)


async def main():
    worker = tagwire.default_worker()
    own = worker.endpoint(worker.address)
    cube = np.arange(60 * 70 * 80).reshape(60, 70, 80)
    views = [cube, cube.T, cube[::-2, 3:, ::3], cube[:0], cube[1, 2, 3, ...], cube[:, None, 5]]
    for wrap in (lambda it: it, OnlyDlpack, lambda it: OnlyDlpack(it, is_old=True)):
        for view in views:
            target = np.empty_like(view, order="F")
            await asyncio.gather(own.send(wrap(view)), own.recv_into(wrap(target)))
            assert np.array_equal(view, target)
    for odd in (np.broadcast_to(cube[0, 0], (3, 80)), cube[0].astype("datetime64[s]")):
        assert (await asyncio.gather(own.send(odd), own.recv()))[1] == odd.tobytes()
    await refuses(own.send(np.array([None])), "Python objects")
    await refuses(own.send(np.zeros(2, [("when", "M8[s]"), ("what", "O")])), "Python objects")
    await refuses(own.recv_into(OnlyDlpack(np.frombuffer(bytes(8)))), "read-only")

    sent = {
        "c": cube,
        "f": np.asfortranarray(cube),
        "small": cube[0, 0],
        "table": pa.table({"a": cube.ravel()}),
    }
    buffers = []
    head = pickle.dumps(sent, 5, buffer_callback=buffers.append)
    _, [head, *frames] = await asyncio.gather(own.send_frames([head, *buffers]), own.recv_frames())
    got = pickle.loads(head, buffers=frames)
    assert got.pop("table") == sent["table"]
    assert all(np.array_equal(it, sent[name]) and it.flags.aligned for name, it in got.items())
    assert np.shares_memory(got["c"], frames[0])

    for kind in ("f4", "c16", "i2"):
        result = np.zeros(5, kind)
        await worker.group([own]).allreduce(OnlyDlpack(np.ones(5, kind)), result)
        assert (result == 1).all()
    print("passed")


asyncio.run(main())
