//! What the holder of an rkey may do to a region.

use std::fmt;

bitflags::bitflags! {
    /// A set of access rights, joined with `|`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Rights: u64 {
        /// Allows gets.
        const READ = 1;
        /// Allows puts.
        const WRITE = 2;
        /// Allows atomics, accumulates and signals, whether they fetch or not.
        const ATOMIC = 4;
    }
}

impl Rights {
    pub const NONE: Self = Self::empty();
    pub const ALL: Self = Self::all();
}

impl fmt::Display for Rights {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let names: Vec<_> = self.iter_names().map(|(name, _)| name.to_lowercase()).collect();
        out.write_str(&if names.is_empty() { "none".into() } else { names.join(", ") })
    }
}

#[test]
fn rights_keep_their_numbers_and_names() {
    let text = |bits| Rights::from_bits(bits).map(|rights| rights.to_string());
    assert_eq!(text(0).unwrap(), "none");
    assert_eq!(text(5).unwrap(), "read, atomic");
    assert_eq!(text(Rights::ALL.bits()).unwrap(), "read, write, atomic");
    assert_eq!(text(8), None);
}
