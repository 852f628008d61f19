"""One-sided access and collectives."""

import asyncio
import os
import pickle
from array import array

import pytest
from tagwire import errors


async def test_put_and_get(connected):
    a, b = await connected()
    memory, data = bytearray(4 << 20), os.urandom(3 << 20)
    with b.worker.register(memory) as region:
        remote = a.open(pickle.loads(pickle.dumps(region.key())))
        await remote.put(data, 5)
        await a.flush()
        assert memory[5 : 5 + len(data)] == data and remote.nbytes == len(memory)
        back = bytearray(len(data) + 5)
        await remote.get(back)
        assert back == bytes(5) + data
        with pytest.raises(BufferError):
            memory.clear()
        with pytest.raises(errors.OutOfBoundsError):
            await remote.get(back, 2 << 20)
        with pytest.raises(PermissionError):
            await a.open(region.key(writable=False)).put(b"x")
    with pytest.raises(errors.StaleKeyError):
        await remote.get(back)
    memory.clear()


async def test_addresses_and_keys_are_taken_as_they_are_received(connected):
    a, b = await connected()
    region = b.worker.register(bytearray(10))
    await b.send(region.key())
    assert a.open(await a.recv()).nbytes == 10
    await b.send_frames([b.worker.address])
    a.worker.endpoint(*await a.recv_frames())


async def test_constant_memory_is_only_read(connected):
    a, b = await connected()
    with pytest.raises(ValueError, match="writable=False"):
        b.worker.register(b"constant")
    region, found = b.worker.register(b"constant", writable=False), bytearray(8)
    with pytest.raises(errors.Error):
        region.key(writable=True)
    await a.open(region.key()).get(found)
    assert found == b"constant"


@pytest.fixture
def groups(new_worker):
    workers = [new_worker() for _ in range(3)]
    return [worker.group(worker.endpoint(it.address) for it in workers) for worker in workers]


@pytest.mark.parametrize("block", [1, 50_000])
async def test_every_collective(groups, block):
    def blocks(*values):
        return array("q", [value for value in values for _ in range(block)])

    async def member(group):
        rank, one, three = group.rank, blocks(0), blocks(0, 0, 0)
        own, spread = blocks(rank + 1), blocks(rank, 10 + rank, 20 + rank)
        await group.barrier()
        await group.broadcast(shared := blocks(rank), root=2)
        assert shared == blocks(2)
        await group.gather(own, three if rank == 1 else None, root=1)
        assert three == (blocks(1, 2, 3) if rank == 1 else blocks(0, 0, 0))
        await group.scatter(None if rank else spread, one)
        assert one == blocks(10 * rank)
        await group.allgather(own, three)
        assert three == blocks(1, 2, 3)
        await group.alltoall(spread, three)
        assert three == blocks(10 * rank, 10 * rank + 1, 10 * rank + 2)
        await group.reduce(own, None if rank else one, " PROD")
        assert rank or one == blocks(6)
        await group.reduce_scatter(spread, one, "max")
        assert one == blocks(10 * rank + 2)
        await group.scan(own, one)
        assert one == blocks([1, 3, 6][rank])
        await group.exscan(own, one)
        assert one == blocks([1, 1, 3][rank])
        await group.allreduce(reals := array("d", own))
        assert reals == array("d", blocks(6))
        await group.allreduce(memoryview(truths := bytearray([1, rank == 1, 0])).cast("?"))
        assert list(truths) == [1, 1, 0]

    await asyncio.gather(*map(member, groups))


async def test_bad_collectives_are_refused(groups):
    group, memory = groups[0], memoryview(array("i", range(8)))
    for call, words in [
        (group.allreduce(array("i", [1]), op="mean"), "no operator"),
        (group.allreduce(array("i", [1]), array("f", [1])), "different types"),
        (group.allreduce(array("i", [1]), array("i", [1, 2])), "not as long"),
        (group.allreduce(memory[::2]), "contiguous"),
        (group.allgather(b"a", bytearray(4)), "divide"),
        (group.broadcast(bytearray(1), root=3), "root"),
    ]:
        with pytest.raises(errors.InvalidArgumentError, match=words):
            await call
