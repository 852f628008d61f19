//! What fuzz/ and the seeded test both run.

use super::{parsers, scene};

type Target = fn(&[u8]);

pub const ALL: [(&str, Target); 6] = [
    ("addresses", parsers::address),
    ("keys", parsers::key),
    ("handshakes", parsers::handshakes),
    ("settings", parsers::settings),
    ("shm", |input| scene::play("shm", input)),
    ("tcp", |input| scene::play("tcp", input)),
];
