//! Work that the kernel put off. No event announces its chance, so it is retried by the clock.
//!
//! A shortage of descriptors or memory is borne for a while. Then it is reported, and the program
//! has as long again to free some. After that the peers who wait are refused, with the reason.

use crate::base::{Error, Result};
use crate::sys::clock::{self, MILLISECOND, SECOND};

const PATIENCE: u64 = 2 * SECOND;

/// What a lasting shortage calls for.
pub enum Escalation {
    Report(Error),
    Refuse(Error),
}

struct Shortage {
    error: Error,
    /// When it began or was reported, and when a try last failed.
    since: u64,
    seen_at: u64,
    is_reported: bool,
}

#[derive(Default)]
pub struct Stall {
    retry_at: Option<u64>,
    shortage: Option<Shortage>,
    /// The next caller that would sleep is given this error.
    complaint: Option<Error>,
}

impl Stall {
    pub fn retry_later(&mut self) {
        self.retry_at.get_or_insert_with(|| clock::now() + MILLISECOND);
    }

    /// Notes that a try has failed for want of resources.
    pub fn lack(&mut self, error: Error) {
        self.retry_later();
        let now = clock::now();
        let fresh = Shortage { error, since: now, seen_at: now, is_reported: false };
        self.shortage.get_or_insert(fresh).seen_at = now;
    }

    pub fn is_stalled(&self) -> bool {
        self.retry_at.is_some()
    }

    /// Whether it is time for a retry. A shortage is over once a retry has not asked for another.
    pub fn take_due(&mut self, now: u64) -> bool {
        if self.retry_at.is_none() {
            (self.shortage, self.complaint) = (None, None);
        }
        self.retry_at.take_if(|&mut at| at <= now).is_some()
    }

    /// Says what the shortage calls for by now. Call it after the retries of a tick.
    pub fn escalate(&mut self) -> Option<Escalation> {
        let shortage = self.shortage.take_if(|it| it.seen_at - it.since > PATIENCE)?;
        if shortage.is_reported {
            self.complaint = None;
            return Some(Escalation::Refuse(shortage.error));
        }
        let error = shortage.error.clone();
        self.complaint = Some(error.clone().within("a connection is waiting to be made"));
        self.shortage = Some(Shortage { since: shortage.seen_at, is_reported: true, ..shortage });
        Some(Escalation::Report(error))
    }

    /// Gives a waiter a shortage that has been reported, once.
    pub fn complain(&mut self) -> Result<()> {
        self.complaint.take().map_or(Ok(()), Err)
    }
}
