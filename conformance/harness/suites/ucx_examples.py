"""The UCP examples of Debian's libucx-dev: a server and a client on loopback, in each mode."""

import socket
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from .. import debian
from ..launch import ON_LOOPBACK, Launcher
from ..model import Result, Suite
from ..process import Command, Exit, build_step, supervise

EXAMPLES = Path("/usr/share/doc/libucx-dev/examples")
HELLO, CLIENT_SERVER = "ucp_hello_world", "ucp_client_server"
LIMIT = 30.0
READY = "Waiting for connection"
KILLED = -9

# In each failure mode: who kills itself, and what the other then prints.
FAILURES = {
    "send": ("server", "failure handler called"),
    "recv": ("client", "failure handler called"),
    "keepalive": ("client", "failure handler called"),
}


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _hello_fault(options: Sequence[str], ends: dict[str, Exit]) -> str | None:
    if "-e" not in options:
        is_heard = "UCP TEST SUCCESS" in ends["client"].log.read_text()
        is_clean = all(end.code == 0 for end in ends.values())
        return None if is_heard and is_clean else "the message did not arrive, or a side failed"
    victim, line = FAILURES[options[options.index("-e") + 1]]
    survivor = ends["client" if victim == "server" else "server"]
    if ends[victim].code != KILLED or survivor.code is None or survivor.code < 0:
        return f"the {victim} was to die, and the other to end by itself"
    return None if line in survivor.log.read_text() else "the error handler was not called"


def _client_server_fault(ends: dict[str, Exit]) -> str | None:
    def payloads(role: str) -> list[str]:
        return [line for line in ends[role].log.read_text().splitlines() if line.startswith("ABC")]

    if ends["client"].code != 0 or not payloads("client"):
        return "the client failed"
    return None if payloads("server") == payloads("client") else "the server got other data"


class UcxExamples(Suite):
    def prepare(self) -> str:
        debian.require("gcc")
        for name in (HELLO, CLIENT_SERVER):
            command: Command = ["gcc", "-O2", EXAMPLES / f"{name}.c", "-o", name, "-lucp", "-lucs"]
            build_step(command, cwd=self.folder, log=self.folder / f"{name}.log")
        return "1"

    def tests(self) -> list[str]:
        failures = ["", *(f" -e {mode}" for mode in FAILURES)]
        hello = product(("-b", "-w", "-f"), (*failures, " -s 1000000"))
        shapes = ("", " -i 3000", " -v 5 -s 3000", " -s 1000000", " -6")
        return [
            *(f"{HELLO} {waiting}{rest}" for waiting, rest in hello),
            *(f"{CLIENT_SERVER} -c {k}{s}" for k, s in product(("stream", "tag", "am"), shapes)),
        ]

    def run(self, tests: Sequence[str], launcher: Launcher) -> Iterator[Result]:
        for test in tests:
            program, *options = test.split()
            ends = self._run_pair(test, launcher)
            fault = _hello_fault(options, ends) if program == HELLO else _client_server_fault(ends)
            client = ends["client"]
            yield Result.of_job(test, Exit(0, client.seconds, client.log), fault)

    def _run_pair(self, test: str, launcher: Launcher) -> dict[str, Exit]:
        program, *options = test.split()
        place = "::1" if "-6" in options else "127.0.0.1"
        command = [*launcher.wrapper, "stdbuf", "-oL", f"./{program}", *options]
        command += ["-p", str(_free_port())]
        logs = {role: launcher.log_of(f"{test} {role}") for role in ("server", "client")}
        logs["server"].unlink(missing_ok=True)

        def readiness() -> int:
            return logs["server"].read_text().count(READY) if logs["server"].exists() else 0

        def start(role: str, *more: str) -> Exit:
            # The second server never ends, and says that it is ready again after each client.
            return supervise(
                [*command, *more],
                cwd=self.folder,
                log=logs[role],
                environment=ON_LOOPBACK,
                overdue=lambda elapsed: elapsed > LIMIT or (role == "server" and readiness() > 1),
            )

        with ThreadPoolExecutor() as pool:
            server = pool.submit(start, "server", *([] if program == HELLO else ["-l", place]))
            while not (server.done() or readiness()):
                time.sleep(0.02)
            client = start("client", "-n" if program == HELLO else "-a", place)
            return {"server": server.result(), "client": client}
