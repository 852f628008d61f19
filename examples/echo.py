"""A server that sends each object back, and a client in another process that checks the answer.

Objects travel as pickle 5's frames, so their large buffers are not copied into the pickle.
"""

import asyncio
import multiprocessing
import pickle

import tagwire


async def serve(endpoint: tagwire.Endpoint) -> None:
    try:
        while True:
            await endpoint.send_frames(await endpoint.recv_frames())
    except tagwire.errors.ClosedError:
        pass


def client(address: tuple[str, int]) -> None:
    with tagwire.connect_blocking(address, client_id=7) as endpoint:
        buffers: list[pickle.PickleBuffer] = []
        sent = {"name": "ones", "data": pickle.PickleBuffer(bytearray(b"\1" * 1_000_000))}
        head = pickle.dumps(sent, protocol=5, buffer_callback=buffers.append)
        endpoint.send_frames_blocking([head, *buffers])
        head, *frames = endpoint.recv_frames_blocking()
        answer = pickle.loads(head, buffers=frames)
        print(answer["name"], sum(answer["data"]))


async def main() -> None:
    with tagwire.listen("127.0.0.1:0") as listener:
        process = multiprocessing.get_context("spawn").Process(
            target=client, args=[listener.address]
        )
        process.start()
        request = await listener.next()
        print("client", request.client_id, flush=True)
        await serve(request.accept())
        await asyncio.to_thread(process.join)


if __name__ == "__main__":
    asyncio.run(main())
