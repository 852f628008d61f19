"""TCP between two hosts that are network namespaces. Each test lays out a case of hosts.c."""

import re
from pathlib import Path

import pytest

needs_ipv6 = pytest.mark.skipif(
    not Path("/proc/sys/net/ipv6").exists(), reason="the kernel has no IPv6"
)


@pytest.fixture
def run_case(network, tree, cc):
    program = cc(Path(__file__).with_name("hosts.c"), "-std=c11", *tree.flags())
    files = [host.file for host in network.hosts]
    variables = {"LD_LIBRARY_PATH": tree.lib}
    return lambda case: network.inside.run(program, case, *files, env=variables, seconds=60)


@pytest.mark.parametrize("case", ["idle", "in_flight", "full_sockets"])
def test_silent(network, run_case, case):
    network.wire("wire0", "192.0.2.1/24", "192.0.2.2/24")
    run_case(case)


@pytest.fixture
def two_links(network):
    network.wire("wire0", "192.0.2.1/24", "192.0.2.2/24")
    network.wire("wire1", "198.51.100.1/24", "198.51.100.2/24")


def test_devices(two_links, run_case):
    run_case("devices")


def test_long_messages_take_both_links(network, two_links, run_case):
    for device in ("wire0", "wire1"):
        limit = f"qdisc add dev {device} root tbf rate 200mbit burst 64k latency 20ms"
        network.near.run("tc", *limit.split())
    run_case("striped")


@pytest.mark.parametrize(
    "case", ["first_fails", pytest.param("second_fails", marks=pytest.mark.slow)]
)
def test_links_fail_under_load(two_links, run_case, case):
    failed = re.findall(r"the link from (.*)\.([12]) has failed", run_case(case).stderr)
    # Each host names a link once at most, however many connections it has there.
    assert len(failed) == len(set(failed))
    assert {subnet for subnet, _ in failed} == {"192.0.2", "198.51.100"}


@needs_ipv6
def test_ipv6(network, run_case):
    network.wire("wire0", "2001:db8::1/64", "2001:db8::2/64")
    for host in network.hosts:
        host.ip("-4 address flush dev lo")
    run_case("ipv6")


@needs_ipv6
def test_decoys(network, run_case):
    network.wire("wire0", "2001:db8::1/64", "2001:db8::2/64")
    for host in network.hosts:
        if host.run("ip", "link", "add", "name", "docker0", "type", "bridge", check=False).status:
            pytest.skip("the kernel refuses bridges")
        host.add_dead_end("container")
        host.ip("link set dev container master docker0")
        host.bring_up("docker0", "172.17.0.1/16")
        host.await_carrier("docker0")
    network.near.add_dead_end("hole", "203.0.113.1/24")
    network.far.add_dead_end("hole", "203.0.113.2/24")
    # With its neighbour known, the near host gets no error for what it sends there.
    network.near.ip("neighbour add 203.0.113.2 lladdr 02:00:00:00:00:02 dev hole")
    run_case("decoys")


def test_routed(network, run_case):
    network.near.add_dead_end("hole", "203.0.113.1/24")
    network.wire("wire0", "192.0.2.1/24", "198.51.100.2/24")
    network.near.ip("route add 198.51.100.0/24 dev wire0")
    network.far.ip("route add 192.0.2.0/24 dev wire0")
    run_case("routed")
