//! The answers that a service owes one origin, in the order of its requests.

use super::regions::Checked;
use crate::base::{ErrorKind, Handle};
use crate::protocol::handled::Handled;
use crate::protocol::rma::segments::Segments;
use crate::wire::rma::{Assist, MOST_AWAITED, RegionRkey};
use std::collections::VecDeque;

/// An origin may send any number of requests that it does not await. Once this many answers are
/// unsent, one refusal stands for all later refusals and for the requests between them.
const MOST_REFUSALS: usize = 256;

/// A get that is read from the region as its reply leaves.
pub struct PendingGet {
    pub rkey: RegionRkey,
    pub segments: Segments,
    pub sent: usize,
}

/// A copy that an origin has asked for, which is made when its answer's turn comes.
#[derive(Clone, Copy)]
pub struct PendingAssist {
    pub rkey: RegionRkey,
    pub offset: usize,
    pub request: Assist,
}

pub enum Answer {
    /// A contiguous get of which nothing has left yet. Unlike `Get`, it needs no allocation.
    Run {
        rkey: RegionRkey,
        offset: usize,
        length: usize,
    },
    Get(Box<PendingGet>),
    Assist(Box<PendingAssist>),
    Job(Handle),
    /// A frame of this kind, with no payload.
    Bare(u8),
    /// A reply of at most one word.
    Word {
        bytes: [u8; 8],
        length: usize,
    },
    /// The old values of an AMO's elements.
    Values(Vec<u8>),
    /// `is_shared` is `None` until the transport has said whether the origin can map the region.
    Grant {
        rkey: RegionRkey,
        is_shared: Option<bool>,
    },
    /// A refusal also stands for the `earlier` requests right before its own.
    Refused {
        rkey: RegionRkey,
        reason: ErrorKind,
        earlier: u64,
    },
}

impl Answer {
    pub fn refused(rkey: RegionRkey, reason: ErrorKind) -> Self {
        Self::Refused { rkey, reason, earlier: 0 }
    }

    pub fn get(rkey: RegionRkey, segments: Segments) -> Self {
        Self::Get(Box::new(PendingGet { rkey, segments, sent: 0 }))
    }
}

/// How far one attempt to send took an answer.
pub enum Sent {
    Nothing,
    /// A part of it has left, or it has turned into another answer.
    Partly,
    Wholly,
}

pub struct Owed {
    pub number: u64,
    pub answer: Answer,
}

#[derive(Clone, Copy)]
pub struct Refused {
    pub rkey: RegionRkey,
    pub reason: ErrorKind,
}

#[derive(Default)]
pub struct Answers {
    pub queue: VecDeque<Owed>,
    /// The number of the last request that was received whole.
    pub received: u64,
    /// The number in the last answer that has left whole.
    pub answered: u64,
    /// This is set if the last request was refused, so that one that continues it is refused too.
    pub last_refusal: Option<Refused>,
    /// The number of the last refused request that is not awaited.
    last_unawaited: u64,
}

impl Answers {
    /// Counts a request and queues its answer. One that is not awaited needs none if it succeeded.
    #[inline(always)]
    pub fn push(
        &mut self,
        rkey: RegionRkey,
        checked: Checked<Answer>,
        is_awaited: bool,
    ) -> Handled {
        self.received += 1;
        self.last_refusal = checked.as_ref().err().map(|&reason| Refused { rkey, reason });
        let answer = match checked {
            Ok(answer) if is_awaited => answer,
            Ok(_) => return Ok(()),
            Err(reason) if !is_awaited && self.merge_refusal(rkey, reason) => return Ok(()),
            Err(reason) => Answer::refused(rkey, reason),
        };
        if self.queue.len() > MOST_REFUSALS + 2 * MOST_AWAITED {
            return Err("more requests than it may");
        }
        self.queue.push_back(Owed { number: self.received, answer });
        Ok(())
    }

    /// Tries to have the last queued refusal stand for this one too. Neither request is awaited.
    #[cold]
    fn merge_refusal(&mut self, new_rkey: RegionRkey, new_reason: ErrorKind) -> bool {
        let is_full = self.queue.len() >= MOST_REFUSALS;
        let previous = std::mem::replace(&mut self.last_unawaited, self.received);
        let Some(Owed { number, answer: Answer::Refused { rkey, reason, earlier } }) =
            self.queue.back_mut()
        else {
            return false;
        };
        let is_repeat = *rkey == new_rkey && *reason == new_reason && *number + 1 == self.received;
        let merges = *number == previous && (is_full || is_repeat);
        if merges {
            *earlier += self.received - *number;
            *number = self.received;
        }
        merges
    }
}
