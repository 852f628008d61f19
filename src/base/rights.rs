//! What the holder of a key may do to a region.

use std::fmt;

/// A set, joined with `|`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rights(u8);

impl Rights {
    pub const NONE: Self = Self(0);
    /// Get.
    pub const READ: Self = Self(1);
    /// Put.
    pub const WRITE: Self = Self(2);
    /// Atomics, accumulates and signals, fetching or not.
    pub const ATOMIC: Self = Self(4);
    pub const ALL: Self = Self(7);

    pub fn from_bits(bits: u64) -> Option<Self> {
        (bits <= Self::ALL.bits()).then_some(Self(bits as u8))
    }

    #[inline(always)]
    pub fn bits(self) -> u64 {
        self.0.into()
    }

    #[inline(always)]
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl std::ops::BitOr for Rights {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Display for Rights {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let names = [(Self::READ, "read"), (Self::WRITE, "write"), (Self::ATOMIC, "atomic")];
        let held: Vec<_> =
            names.iter().filter(|name| self.contains(name.0)).map(|name| name.1).collect();
        out.write_str(&if held.is_empty() { "none".into() } else { held.join(", ") })
    }
}
