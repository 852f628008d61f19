"""What needs a process of its own: death, signals, forks, exit, a CUDA driver and libucp."""

import sys
import textwrap

import pytest
from support.build import ROOT
from support.machine import run

PRELUDE = """
import asyncio, ctypes, os, signal, subprocess, sys, time, tagwire

def in_child(work):
    if pid := os.fork():
        return pid
    work()
    sys.exit()

def raises(kind, call, *arguments):
    try:
        call(*arguments)
    except kind as error:
        return error
    raise AssertionError(f"no {kind}")
"""
VARIABLES = {"PYTHONPATH": ROOT / "build/python", "TAGWIRE_DEVICES": "lo"}


def python(code, *prefix, **variables):
    program = PRELUDE + textwrap.dedent(code)
    outcome = run(
        *prefix,
        sys.executable,
        "-W",
        "error::ResourceWarning",
        "-c",
        program,
        env=VARIABLES | variables,
    )
    assert not outcome.stderr
    return outcome.text


@pytest.mark.quick
def test_the_example():
    said = run(sys.executable, ROOT / "examples/echo.py", env=VARIABLES)
    assert (said.text, said.stderr) == ("client 7\nones 1000000", "")


@pytest.mark.parametrize("transports", ["all", "tcp"])
def test_a_killed_peer_fails_the_wait_after_its_last_message(transports):
    code = """
        listener = tagwire.listen("127.0.0.1:0")
        def client():
            raises(tagwire.errors.ClosedError, listener.next_blocking)
            endpoint = tagwire.connect_blocking(listener.address)
            endpoint.send_blocking(endpoint.recv_blocking())
            os.kill(os.getpid(), signal.SIGKILL)
        in_child(client)
        async def main():
            endpoint = await listener.accept()
            await endpoint.send(b"last")
            print((await endpoint.recv()).decode())
            await endpoint.recv()
        raises(ConnectionResetError, asyncio.run, main())
    """
    assert python(code, TAGWIRE_TRANSPORTS=transports) == "last"


@pytest.mark.parametrize("transports", ["all", "tcp"])
def test_completed_sends_outlast_the_interpreter(transports):
    code = """
        listener = tagwire.listen("127.0.0.1:0")
        def client():
            global endpoint, region
            endpoint = tagwire.connect_blocking(listener.address)
            region = endpoint.worker.register(bytearray(100))
            for _ in range(20):
                endpoint.send_blocking(bytes(1000))
        child, endpoint = in_child(client), listener.accept_blocking()
        print(sum(len(endpoint.recv_blocking()) for _ in range(20)), os.waitpid(child, 0)[1])
    """
    assert python(code, TAGWIRE_TRANSPORTS=transports) == "20000 0"


def test_a_signal_interrupts_a_blocking_call():
    code = """
        own = tagwire.default_worker().endpoint(tagwire.default_worker().address)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        raises(KeyboardInterrupt, own.recv_blocking)
        own.send_blocking(b"after")
        print(own.recv_blocking().decode())
    """
    assert python(code) == "after"


def test_device_arrays(cuda_standin):
    code = """
        cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        assert not cuda.cuCtxSetCurrent(context)

        class Array:
            def __init__(self, length, step=1, stream=None):
                start = ctypes.c_void_p()
                assert not cuda.cuMemAlloc_v2(ctypes.byref(start), ctypes.c_size_t(length * step))
                self.__cuda_array_interface__ = {
                    "data": (start.value, False), "typestr": "<f4", "shape": (length // 4,),
                    "strides": (4 * step,), "stream": stream, "version": 3,
                }

        async def main():
            own = tagwire.default_worker().endpoint(tagwire.default_worker().address)
            for data in map(os.urandom, [8, 1 << 20]):
                array = Array(len(data), step=2, stream=1)
                await asyncio.gather(own.send(data), own.recv_into(array))
                allocate = lambda length, is_from_gpu: Array(length) if is_from_gpu else None
                _, [_, copy] = await asyncio.gather(
                    own.send_frames([b"head", array]), own.recv_frames(allocate=allocate)
                )
                print((await asyncio.gather(own.send(copy), own.recv()))[1] == data)
        asyncio.run(main())
    """
    assert python(code, LD_LIBRARY_PATH=cuda_standin) == "True\nTrue"


CHILD_IS_ACTIVE = (
    'subprocess.run([sys.executable, "-c", "import tagwire; print(tagwire.ucx.active())"])'
)


def test_install_reaches_this_process_and_its_children():
    code = f"""
        print(tagwire.ucx.active())
        tagwire.ucx.install()
        tagwire.ucx.install()
        print(tagwire.ucx.active(), flush=True)
        {CHILD_IS_ACTIVE}
    """
    assert python(code, NIXL_UCX_DEEPBIND=1) == "False\nTrue\nTrue"


def test_install_is_refused_once_ucx_is_loaded():
    code = """
        ctypes.CDLL("libucp.so.0")
        print(raises(RuntimeError, tagwire.ucx.install), tagwire.ucx.active())
    """
    said = python(code)
    assert said.startswith("UCX is loaded already") and said.endswith("False")


def test_the_command_makes_it_active(tree):
    assert python("print(tagwire.ucx.active())", tree.tagwire, "run") == "True"
