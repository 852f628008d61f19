"""Dask's protocol `tagwire://`, which it finds by this package's entry point.

LocalCluster(protocol="tagwire")
dask scheduler --protocol tagwire
"""

import asyncio
import ipaddress
import logging
import sys
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

import dask
from dask.utils import parse_bytes, parse_timedelta
from distributed.comm.addressing import parse_host_port, unparse_host_port
from distributed.comm.core import BaseListener, Comm, CommClosedError, Connector
from distributed.comm.tcp import BaseTCPBackend
from distributed.comm.utils import ensure_concrete_host, from_frames, to_frames
from distributed.utils import ensure_ip, nbytes

from ._endpoint import Endpoint
from ._listener import Listener
from ._worker import connect, listen
from .errors import Error, ResourceError
from .lib._core import Request

_PREFIX = "tagwire://"
# A listener that lacks a descriptor tries again after this many seconds.
_RETRY = 0.1
_logger = logging.getLogger(__name__)


def _uri(address: tuple[str, int] | None) -> str:
    return _PREFIX + str(unparse_host_port(*address or ("0.0.0.0", 0)))


def _refuse_encryption(address: str, arguments: dict[str, Any]) -> None:
    if arguments.get("require_encryption"):
        raise RuntimeError(
            f"Dask's configuration requires encryption, which {_PREFIX}{address} does not have"
        )


async def _resolve(host: str) -> str:
    try:
        return str(ipaddress.ip_address(host))
    except ValueError:
        return str(await asyncio.to_thread(ensure_ip, host))


class TagwireComm(Comm):
    """As on `tcp://`, a write does not wait for the peer's read."""

    def __init__(self, endpoint: Endpoint, deserialize: bool = True) -> None:
        super().__init__(deserialize=deserialize)
        self._endpoint: Endpoint | None = endpoint
        self._local_addr = _uri(endpoint.local_address)
        self._peer_addr = _uri(endpoint.peer_address)
        self._writes: deque[Request] = deque()

    @property
    def local_address(self) -> str:
        return self._local_addr

    @property
    def peer_address(self) -> str:
        return self._peer_addr

    def _open(self) -> Endpoint:
        if self._endpoint is None:
            raise CommClosedError(f"in {self}: it is closed")
        return self._endpoint

    def _failure(self, error: Error) -> CommClosedError:
        self.abort()
        return CommClosedError(f"in {self}: {error}")

    async def read(self, deserializers: Any = None) -> Any:
        try:
            frames = await self._open().recv_frames()
        except Error as error:
            raise self._failure(error) from error
        except BaseException:
            # The next reader would take the answer to this one's request for its own.
            self.abort()
            raise
        return await from_frames(frames, self.deserialize, deserializers, self.allow_offload)

    async def write(self, msg: Any, serializers: Any = None, on_error: Any = "message") -> int:
        self._open()
        # Only a compressor needs a long frame in shards, and the reader would copy them together.
        is_sharded = self.handshake_options.get("compression")
        shard = parse_bytes(dask.config.get("distributed.comm.shard")) if is_sharded else None
        frames = await to_frames(
            msg,
            allow_offload=self.allow_offload,
            serializers=serializers,
            on_error=on_error,
            context={
                "sender": self.local_info,
                "recipient": self.remote_info,
                **self.handshake_options,
            },
            frame_split_size=shard or sys.maxsize,
        )
        try:
            self._writes += self._open()._start_frames(frames, 0)
            while self._writes and self._writes[0].is_ready():
                self._writes.popleft().check()
        except Error as error:
            raise self._failure(error) from error
        return sum(map(nbytes, frames))

    async def close(self) -> None:
        endpoint, self._endpoint = self._endpoint, None
        if endpoint is None:
            return
        # The peer's answer is not waited for, since its event loop may be busy.
        endpoint._peer.leave(True)
        limit = parse_timedelta(dask.config.get("distributed.comm.timeouts.tcp"))
        try:
            while self._writes:
                await asyncio.wait_for(endpoint._wait(self._writes.popleft()), limit)
        except (Error, asyncio.TimeoutError):
            endpoint.abort()

    def abort(self) -> None:
        endpoint, self._endpoint = self._endpoint, None
        if endpoint:
            endpoint.abort()

    def closed(self) -> bool:
        # Dask's server stops reading a comm that says it is closed.
        endpoint = self._endpoint
        return endpoint is None or endpoint.closed and not endpoint._has_frames(0)


class TagwireConnector(Connector):
    async def connect(self, address: str, deserialize: bool = True, **arguments: Any) -> Comm:
        _refuse_encryption(address, arguments)
        host, port = parse_host_port(address)
        try:
            return TagwireComm(await connect((await _resolve(host), port)), deserialize)
        except ConnectionError as error:
            raise CommClosedError(f"connecting to {_PREFIX}{address}: {error}") from error


class TagwireListener(BaseListener):
    prefix = _PREFIX

    def __init__(
        self,
        address: str,
        comm_handler: Callable[[Comm], Awaitable[None]],
        deserialize: bool = True,
        allow_offload: bool = True,
        default_host: str | None = None,
        default_port: int = 0,
        **arguments: Any,
    ) -> None:
        super().__init__()
        _refuse_encryption(address, arguments)
        self.ip, self.port = parse_host_port(address, default_port)
        self.default_host = default_host
        self.comm_handler = comm_handler
        self.deserialize = deserialize
        self.allow_offload = allow_offload
        self._listener: Listener | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        self._listener = listen((await _resolve(self.ip or "0.0.0.0"), self.port))
        self._spawn(self._accept_all(self._listener))

    def _spawn(self, work: Any) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _accept_all(self, listener: Listener) -> None:
        while True:
            try:
                return await self._accept_until_closed(listener)
            except ResourceError as error:
                _logger.warning("The listener on %s goes on after: %s", self.listen_address, error)
                await asyncio.sleep(_RETRY)

    async def _accept_until_closed(self, listener: Listener) -> None:
        async for client in listener:
            try:
                self._spawn(self._serve(TagwireComm(client.accept(), self.deserialize)))
            except Error as error:
                _logger.warning("A client at %s was not accepted: %s", client.address, error)

    async def _serve(self, comm: TagwireComm) -> None:
        comm.allow_offload = self.allow_offload
        try:
            await self.on_connection(comm)
        except CommClosedError:
            _logger.info("The connection from %s closed in its handshake", comm.peer_address)
        else:
            await self.comm_handler(comm)

    def stop(self) -> None:
        if self._listener:
            self._listener.close()

    def get_host_port(self) -> tuple[str, int]:
        if self._listener is None:
            raise ValueError("the listener has not been started")
        return self._listener.address

    @property
    def bound_address(self) -> tuple[str, int]:
        return self.get_host_port()

    @property
    def listen_address(self) -> str:
        return _uri(self.get_host_port())

    @property
    def contact_address(self) -> str:
        host, port = self.get_host_port()
        return _uri((ensure_concrete_host(host, default_host=self.default_host), port))


class TagwireBackend(BaseTCPBackend):
    """Its addresses are a host and a port, as those of `tcp://` are."""

    _connector_class = TagwireConnector
    _listener_class = TagwireListener
