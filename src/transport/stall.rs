//! Work that the kernel put off. No event announces its chance, so it is retried by the clock.

use crate::base::{Error, Result};
use crate::sys::clock::{self, MILLISECOND, SECOND};

#[derive(Default)]
pub struct Stall {
    retry_at: Option<u64>,
    /// What this process lacks, and since when it has not been reported.
    shortage: Option<(Error, u64)>,
}

impl Stall {
    pub fn retry_later(&mut self) {
        self.retry_at.get_or_insert_with(|| clock::now() + MILLISECOND);
    }

    pub fn lack(&mut self, error: Error) {
        self.retry_later();
        self.shortage.get_or_insert_with(|| (error, clock::now()));
    }

    pub fn is_stalled(&self) -> bool {
        self.retry_at.is_some()
    }

    pub fn lacks_resources(&self) -> bool {
        self.is_stalled() && self.shortage.is_some()
    }

    pub fn take_due(&mut self, now: u64) -> bool {
        if self.retry_at.is_none() {
            self.shortage = None;
        }
        self.retry_at.take_if(|&mut at| at <= now).is_some()
    }

    /// A shortage that lasts is reported to a waiter, who would otherwise wait for good.
    pub fn complain(&mut self) -> Result<()> {
        let lasting = self.shortage.take_if(|(_, since)| clock::now() - *since > 2 * SECOND);
        lasting.map_or(Ok(()), |(error, _)| Err(error.within("a connection is waiting to be made")))
    }
}
