"""The node that a ring lies on, by libnuma's word, and the devices that a worker prefers."""

import pytest
from support.guest import AS_USER, IN_GUEST

pytestmark = IN_GUEST

# The guest has no network hardware, so this sysfs is made up.
WITH_DEVICES = """
describe() {
    ip link add "$1" up type dummy
    ip address add "$4" dev "$1"
    mkdir -p "/sys/class/net/$1/device"
    echo "$2" >"/sys/class/net/$1/device/numa_node"
    echo "$3" >"/sys/class/net/$1/speed"
}
mount -t tmpfs devices /sys/class/net
ip link set lo up
describe on0 0 10000 198.51.100.1/26
describe on1 1 10000 198.51.100.65/26
describe slow0 0 1000 198.51.100.129/26
exec "$@"
"""


def test_rings(guest, guest_program):
    guest.as_user(guest_program("numa_rings", "-lnuma"))


def test_devices(guest, guest_program):
    program = guest_program("numa_devices", "-lnuma")
    shell = ["sh", "-ec", WITH_DEVICES, "sh"]
    guest.run("unshare", "--net", "--mount", *shell, *AS_USER, program, seconds=300)


@pytest.mark.slow
def test_a_full_node(guest, guest_program):
    """Huge pages take most of the node at once, and the program the rest."""
    pool = "/sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages"
    guest.write(pool, 900)
    try:
        guest.as_user(guest_program("numa_rings", "-lnuma"), "full")
    finally:
        guest.write(pool, 0)
