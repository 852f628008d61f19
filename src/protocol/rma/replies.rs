//! Sends the answers that a service owes.

use super::copies::claim_assist;
use super::rows::Rows;
use super::serving::Client;
use super::target::{Exposed, Regions};
use crate::base::{Blocks, ErrorKind, Handle, RawSpan, Rights};
use crate::endpoint::{Path, Platform};
use crate::memory::Buffer;
use crate::memory::Region;
use crate::transport::{Direction, Sharing};
use crate::transport::{RemoteAddress, SharedMemory};
use crate::wire::access::{
    ACK, Assist, DECLINED, GRANT, Grant, LONGEST_ROWS, Pass, REASONS, REFUSED, REPLY, Refusal, VOID,
};
use crate::wire::frame::Head;
use zerocopy::IntoBytes;

/// A reply's first piece is no longer than this, so that the origin starts to copy early.
const FIRST_PIECE: usize = 8 << 10;
/// What one origin's replies may take of a turn, in frames.
const MOST_FRAMES: usize = 64;

pub enum Answer {
    /// A get, which is read as it leaves: of a run that has not begun to, or with how much has.
    Run(Pass, usize, usize),
    Read(Box<(Pass, Rows, usize)>),
    /// A copy that is yet to be made, at an offset.
    Assist(Box<(Pass, usize, Assist)>),
    Job(Handle),
    /// A frame of this kind with no payload.
    Bare(u8),
    /// Old values: of one element, or of more.
    Word([u8; 8], usize),
    Values(Vec<u8>),
    /// With whether the memory's descriptor has left, once that is settled.
    Grant(Pass, Option<bool>),
    /// With how many requests before it that it stands for.
    Refused(Pass, ErrorKind, u64),
}

/// The way to one origin.
pub struct Line<'a, P: Platform> {
    pub path: Path<'a, P>,
    pub away: bool,
    pub stalled: &'a mut bool,
}

/// How far one frame got an answer.
pub enum Step {
    Blocked,
    Partly,
    Wholly,
}

impl<P: Platform> Line<'_, P> {
    #[inline(always)]
    pub(super) fn head(&self, kind: u8, number: u64) -> Head {
        Head { kind, words: [number, self.away.into()] }
    }

    #[inline(always)]
    fn send<'b>(&mut self, kind: u8, number: u64, bytes: impl Into<RawSpan<'b>>) -> Step {
        let head = self.head(kind, number);
        if self.path.send_bytes(head, bytes.into()) { Step::Wholly } else { Step::Blocked }
    }

    /// Sends the next bytes of a get, and returns how many. It fails at a sparse region's hole.
    #[inline(always)]
    fn read(
        &mut self,
        number: u64,
        region: &P::Region,
        rows: &mut Rows,
        sent: usize,
    ) -> Option<usize> {
        let (head, left, (offset, run)) = (self.head(REPLY, number), rows.left(), rows.next_run());
        let most = left.min(sent.max(left / 4).max(FIRST_PIECE));
        if run >= FIRST_PIECE
            && let Some(taken) = self.path.stream_in_place(head, region.view(offset, run)?, most)
        {
            return rows.walk(taken, |_, _| Some(())).map(|()| taken);
        }
        let mut gathered = Some(());
        let length = self.path.stream(most, |payload| {
            gathered = rows.gather(region, payload);
            gathered.map_or(Head { kind: VOID, ..head }, |()| head)
        });
        gathered.map(|()| length)
    }

    #[inline(always)]
    fn step(&mut self, number: u64, answer: &mut Answer, regions: &mut Regions<P::Region>) -> Step {
        let (pass, reason) = match answer {
            // With a constant length the copy takes no call.
            Answer::Word(bytes, 8) => return self.send(REPLY, number, &*bytes),
            Answer::Word(bytes, length) => return self.send(REPLY, number, &bytes[..*length]),
            Answer::Bare(kind) => return self.send(*kind, number, &[]),
            Answer::Values(bytes) => {
                let head = self.head(REPLY, number);
                let sent = self.path.stream(bytes.len(), |payload| {
                    payload.copy_from_slice(&bytes[..payload.len()]);
                    head
                });
                bytes.drain(..sent);
                return match sent {
                    0 => Step::Blocked,
                    _ if bytes.is_empty() => Step::Wholly,
                    _ => Step::Partly,
                };
            }
            &mut Answer::Refused(pass, reason, earlier) => {
                let reason = REASONS.iter().position(|&known| known == reason).unwrap_or(0) as u8;
                let refusal = Refusal { pass: pass.0.into(), earlier: earlier.into(), reason };
                return self.send(REFUSED, number, refusal.as_bytes());
            }
            &mut Answer::Run(pass, offset, length) => {
                let exposed =
                    regions.find(pass, Rights::READ).ok().filter(|_| length <= FIRST_PIECE / 2);
                if let Some(bytes) = exposed.and_then(|it| it.region.view(offset, length)) {
                    return self.send(REPLY, number, bytes);
                }
                *answer = Answer::Read(Box::new((pass, Rows::within(offset, length), 0)));
                return Step::Partly;
            }
            &mut Answer::Job(job) => {
                let (step, left) = self.job((number, job), regions);
                left.into_iter().for_each(|left| *answer = left);
                return step;
            }
            Answer::Assist(asked) => match self.assist(number, **asked, regions) {
                Ok(kind) => {
                    *answer = Answer::Bare(kind);
                    return Step::Partly;
                }
                Err(reason) => (asked.0, reason),
            },
            Answer::Read(read) => {
                let (pass, rows, sent) = &mut **read;
                let read = regions.find(*pass, Rights::READ).and_then(|exposed| {
                    self.read(number, &exposed.region, rows, *sent).ok_or(ErrorKind::OutOfBounds)
                });
                match read {
                    Ok(0) => return Step::Blocked,
                    Ok(_) if rows.left() == 0 => return Step::Wholly,
                    Ok(length) => {
                        *sent += length;
                        return Step::Partly;
                    }
                    Err(reason) => (*pass, reason),
                }
            }
            Answer::Grant(pass, lent) => match regions.find(*pass, Rights::NONE) {
                Ok(exposed) => return self.grant(number, (*pass, lent), exposed),
                Err(reason) => (*pass, reason),
            },
        };
        *answer = Answer::Refused(pass, reason, 0);
        Step::Partly
    }

    /// Gives the kind of the answer.
    fn assist(
        &mut self,
        number: u64,
        (pass, offset, assist): (Pass, usize, Assist),
        regions: &mut Regions<P::Region>,
    ) -> Result<u8, ErrorKind> {
        let (needed, direction) = match assist.is_put {
            0 => (Rights::READ, Direction::Outbound),
            _ => (Rights::WRITE, Direction::Inbound),
        };
        let (region, length) =
            (&mut regions.find(pass, needed)?.region, assist.length.get() as usize);
        let bytes = region.view(offset, length).filter(|_| length <= LONGEST_ROWS);
        bytes.ok_or(ErrorKind::OutOfBounds)?;
        // The copy would take the processor from the target's own work, or the origin has cancelled.
        if self.away || !claim_assist(&self.path, Direction::Inbound, number) {
            return Ok(DECLINED);
        }
        let (peer, remote) = (self.path.peer(), RemoteAddress::in_buffer(assist.address.get(), 0));
        let local = &mut self.path.transports.local;
        let mut copy = |part: &mut dyn Buffer| local.copy(peer, direction, part, 0..length, remote);
        let copied = match direction {
            Direction::Outbound => region.view(offset, length).map(|mut part| copy(&mut part)),
            Direction::Inbound => region.window(offset, length).map(|mut part| copy(&mut part)),
        };
        Ok(if copied == Some(Ok(())) { ACK } else { DECLINED })
    }

    #[cold]
    fn grant(
        &mut self,
        number: u64,
        (pass, lent): (Pass, &mut Option<bool>),
        exposed: &mut Exposed<P::Region>,
    ) -> Step {
        if lent.is_none() {
            let lending =
                self.path.transports.local.share(self.path.peer(), pass.0, &exposed.region);
            if lending == Sharing::Retry {
                *self.stalled = true;
                return Step::Blocked;
            }
            *lent = Some(lending == Sharing::Shared);
        }
        let whole = vec![Blocks::run(0, exposed.region.length())];
        if *lent == Some(true)
            && pass.rights().contains(Rights::READ)
            && let Some(whole) = exposed.region.device_part(whole)
            && let Some((export, _)) = self.path.register_buffer(&whole)
        {
            return self.send(GRANT, number, export.as_bytes());
        } else if *lent == Some(false)
            && let Some(export) = exposed.exhibit(&mut self.path, pass.rights())
        {
            exposed.is_granted = true;
            return self.send(GRANT, number, export.as_bytes());
        }
        let grant = exposed.region.address().map(|witness| Grant {
            start: witness.start.into(),
            address: witness.generation.address.into(),
            stamp: witness.generation.value,
            length: (exposed.region.length() as u64).into(),
            lent: (*lent == Some(true)).into(),
        });
        exposed.is_granted |= grant.is_some();
        self.send(GRANT, number, grant.as_ref().map_or(&[][..], IntoBytes::as_bytes))
    }
}

impl Client {
    /// Sends what is owed, as far as there is room. True if anything left.
    #[inline(always)]
    pub fn answer<P: Platform>(
        &mut self,
        line: &mut Line<P>,
        regions: &mut Regions<P::Region>,
    ) -> bool {
        for frames in 0..MOST_FRAMES {
            let (number, step) = match self.answers.front_mut() {
                Some((number, answer)) => (*number, line.step(*number, answer, regions)),
                None if self.told == self.finished => return frames > 0,
                None => (self.finished, line.send(ACK, self.finished, &[])),
            };
            match step {
                Step::Blocked => return frames > 0,
                Step::Partly => {}
                Step::Wholly => {
                    self.answers.pop_front();
                    self.told = number;
                }
            }
        }
        true
    }
}
