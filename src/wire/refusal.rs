//! What a worker that is out of resources sends in place of its handshake, on any kind of socket.
//!
//! It proves nothing, and only explains a hang-up that anyone on the connection could cause anyway.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub const MAGIC: [u8; 4] = *b"TWno";

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Refusal {
    magic: [u8; 4],
    /// UTF-8, padded with zeros.
    reason: [u8; 252],
}

impl Refusal {
    pub fn new(reason: &str) -> Self {
        let mut bytes = reason.bytes();
        Self { magic: MAGIC, reason: std::array::from_fn(|_| bytes.next().unwrap_or(0)) }
    }

    /// The reason, fit to print, if the bytes are a refusal.
    pub fn read(bytes: &[u8]) -> Option<String> {
        let refusal = Self::read_from_bytes(bytes).ok().filter(|it| it.magic == MAGIC)?;
        Some(String::from_utf8_lossy(&refusal.reason).replace(char::is_control, ""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_is_cut_to_fit_and_loses_its_control_characters() {
        let carry = |reason: &str| Refusal::read(Refusal::new(reason).as_bytes()).unwrap();
        assert_eq!(carry("no\x1b[2J room\n"), "no[2J room");
        assert_eq!(carry(&"x".repeat(300)).len(), 252);
        assert_eq!(Refusal::read(&[0; size_of::<Refusal>()]), None);
        assert_eq!(Refusal::read(&MAGIC), None);
    }
}
