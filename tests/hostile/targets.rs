//! What fuzz/ and the seeded test both run.

use super::{fabric, group, lanes, parsers, scene};

pub type Target = fn(&[u8]);

pub const ALL: [(&str, Target); 9] = [
    ("addresses", parsers::address),
    ("keys", parsers::key),
    ("handshakes", parsers::handshakes),
    ("settings", parsers::settings),
    ("shm", |input| scene::play("shm", input)),
    ("tcp", |input| scene::play("tcp", input)),
    ("groups-shm", |input| group::play("shm", input)),
    ("groups-tcp", |input| group::play("tcp", input)),
    ("lanes", lanes::play),
];

/// This one needs the libfabric plugin, and its tcp provider on loopback.
pub const OFI: (&str, Target) = ("ofi", fabric::play);
