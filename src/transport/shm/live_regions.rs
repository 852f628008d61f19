//! What a writer remembers of a peer's regions, so that it need not fetch a generation for each put.

use crate::memory::Generation;
use rustix::io::Errno;
use std::cell::RefCell;
use std::collections::BTreeSet;

/// The peer's regions that were found live while its count of withdrawals had this value.
#[derive(Default)]
pub struct LiveRegions(RefCell<(u64, BTreeSet<Generation>)>);

impl LiveRegions {
    const MOST: usize = 1024;

    /// Runs `probe` unless it has succeeded for this region since the last withdrawal.
    pub fn check(
        &self,
        region: Generation,
        withdrawals: u64,
        probe: impl FnOnce() -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        let (seen, regions) = &mut *self.0.borrow_mut();
        if std::mem::replace(seen, withdrawals) != withdrawals || regions.len() > Self::MOST {
            regions.clear();
        }
        if !regions.contains(&region) {
            probe()?;
            regions.insert(region);
        }
        Ok(())
    }
}
