"""Private namespaces, and hosts that are network namespaces. Nothing in them has a way out."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.machine import Machine, Word, run


@contextmanager
def private_namespaces() -> Iterator[Machine]:
    """New network, mount, UTS and PID namespaces, which no device, mount or process outlives."""
    kinds = ["--net", "--mount", "--uts"]
    unshare = ["unshare", *kinds, "--pid", "--fork", "--kill-child", "--mount-proc"]
    nsenter: list[Word] = ["nsenter", *kinds]
    if os.geteuid() != 0:
        unshare += ["--user", "--map-root-user"]
        nsenter += ["--user", "--preserve-credentials"]
    trial = run(*unshare, "true", check=False)
    if trial.status != 0:
        pytest.skip(f"the kernel refuses namespaces ({trial.stderr.strip()})")
    # The first process reaps orphans. It ends with its input, and so also when pytest is killed.
    first = [*unshare, "bash", "-c", "echo ready; read"]
    with subprocess.Popen(first, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout and holder.stdout.readline() == b"ready\n"
        nsenter += ["--target", holder.pid, f"--pid=/proc/{holder.pid}/ns/pid_for_children"]
        yield Machine([*nsenter, "env", "-C", Path.cwd()])


class Host(Machine):
    """A network namespace, which `file` keeps alive inside the private namespaces."""

    def __init__(self, inside: Machine, name: str) -> None:
        self.file = Path(name).absolute()
        self.file.touch()
        inside.run("unshare", f"--net={self.file}", "ip", "link", "set", "dev", "lo", "up")
        super().__init__([*inside.prefix, "nsenter", f"--net={self.file}"])

    def ip(self, arguments: str) -> str:
        return self.run("ip", *arguments.split()).stdout

    def bring_up(self, device: str, address: str | None = None) -> None:
        self.ip(f"link set dev {device} up")
        if address:
            self.ip(f"address add {address} dev {device} {'nodad' if ':' in address else ''}")

    def await_carrier(self, device: str) -> None:
        """The kernel reports a carrier a little late."""
        for _ in range(100):
            if "state UP" in self.ip(f"link show dev {device}"):
                return
            time.sleep(0.05)
        pytest.fail(f"{device} did not come up")

    def add_dead_end(self, device: str, address: str | None = None) -> None:
        """Add a device whose other end has no address."""
        self.ip(f"link add name {device} type veth peer name {device}-end")
        for end in (device, f"{device}-end"):
            self.ip(f"link set dev {end} addrgenmode none")
        self.bring_up(f"{device}-end")
        self.bring_up(device, address)
        self.await_carrier(device)


class Network:
    """The `network` fixture: two hosts, with nothing between them at first."""

    def __init__(self, inside: Machine) -> None:
        trial = inside.run(*"ip link add name one type veth peer name two".split(), check=False)
        if trial.status != 0:
            pytest.skip(f"the kernel refuses veth pairs ({trial.stderr.strip()})")
        self.inside = inside
        self.near, self.far = self.hosts = Host(inside, "near"), Host(inside, "far")

    def wire(self, device: str, near_address: str, far_address: str) -> None:
        """Join the hosts by a veth pair that has the same name at both ends."""
        near, far = (("name", device, "netns", host.file) for host in self.hosts)
        self.inside.run("ip", "link", "add", *near, "type", "veth", "peer", *far)
        self.near.bring_up(device, near_address)
        self.far.bring_up(device, far_address)
        for host in self.hosts:
            host.await_carrier(device)
