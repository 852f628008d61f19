//! Sends the answers that a service owes.

use super::answers::{Answer, Answers, Owed, PendingAssist, PendingGet, Sent};
use super::jobs::Jobs;
use super::regions::{Checked, Regions};
use crate::base::{Blocks, ErrorKind, RawSpan, Rights};
use crate::endpoint::{Path, Platform};
use crate::memory::{Buffer, Region};
use crate::protocol::rma::assist;
use crate::protocol::rma::segments::Segments;
use crate::transport::{Direction, RemoteAddress, SharedMemory, Sharing};
use crate::wire::frame::Head;
use crate::wire::rma::{ACK, DECLINED, GRANT, REFUSED, REPLY, VOID};
use crate::wire::rma::{Grant, LONGEST_REQUEST, REASONS, Refusal, RegionRkey};
use zerocopy::IntoBytes;

/// A reply's first piece is no longer than this, so that the origin starts to copy early.
const FIRST_PIECE: usize = 8 << 10;
/// One progress call sends an origin at most this many frames, so that the others get their turn.
const MOST_FRAMES: usize = 64;

/// The way to one origin, and all that its answers are made from.
pub struct Responder<'a, P: Platform> {
    pub path: Path<'a, P>,
    pub regions: &'a mut Regions<P::Region>,
    pub jobs: &'a mut Jobs<P::Buffer>,
    pub is_away: bool,
    pub is_stalled: &'a mut bool,
}

impl<P: Platform> Responder<'_, P> {
    /// Sends what is owed, as far as there is room. Returns whether anything moved.
    #[inline(always)]
    pub fn answer(&mut self, answers: &mut Answers) -> bool {
        for frames in 0..MOST_FRAMES {
            let (number, sent) = match answers.queue.front_mut() {
                Some(Owed { number, answer }) => (*number, self.step(*number, answer)),
                None if answers.answered == answers.received => return frames > 0,
                None => (answers.received, self.send(ACK, answers.received, &[])),
            };
            match sent {
                Sent::Nothing => return frames > 0,
                Sent::Partly => {}
                Sent::Wholly => {
                    answers.queue.pop_front();
                    answers.answered = number;
                }
            }
        }
        true
    }

    #[inline(always)]
    fn head(&self, kind: u8, number: u64) -> Head {
        Head { kind, words: [number, self.is_away.into()] }
    }

    #[inline(always)]
    fn send<'b>(&mut self, kind: u8, number: u64, bytes: impl Into<RawSpan<'b>>) -> Sent {
        let head = self.head(kind, number);
        send_whole(&mut self.path, head, bytes.into())
    }

    /// Sends one frame of an answer, or turns it into the answer that is to be sent instead.
    #[inline(always)]
    fn step(&mut self, number: u64, answer: &mut Answer) -> Sent {
        let reply = self.head(REPLY, number);
        *answer = match answer {
            // With a constant length the copy takes no call.
            Answer::Word { bytes, length: 8 } => return self.send(REPLY, number, &*bytes),
            Answer::Word { bytes, length } => return self.send(REPLY, number, &bytes[..*length]),
            Answer::Bare(kind) => return self.send(*kind, number, &[]),
            Answer::Values(bytes) => {
                let sent = self.path.stream(bytes.len(), |payload| {
                    payload.copy_from_slice(&bytes[..payload.len()]);
                    reply
                });
                bytes.drain(..sent);
                return progress(sent, bytes.len());
            }
            &mut Answer::Refused { rkey, reason, earlier } => {
                let reason = REASONS.iter().position(|&known| known == reason).unwrap_or(0) as u8;
                let refusal = Refusal { rkey: rkey.0.into(), earlier: earlier.into(), reason };
                return self.send(REFUSED, number, refusal.as_bytes());
            }
            &mut Answer::Run { rkey, offset, length } => {
                if length <= FIRST_PIECE / 2
                    && let Ok(exposed) = self.regions.find(rkey, Rights::READ)
                    && let Some(bytes) = exposed.region.view(offset, length)
                {
                    return send_whole(&mut self.path, reply, bytes);
                }
                Answer::get(rkey, Segments::within(offset, length))
            }
            Answer::Get(get) => match self.send_piece(reply, get) {
                Ok(sent) => return progress(sent, get.segments.left()),
                Err(reason) => Answer::refused(get.rkey, reason),
            },
            &mut Answer::Job(job) => {
                return self.jobs.advance(job, self.regions, &mut self.path, reply, answer);
            }
            Answer::Assist(asked) => match self.assist(number, **asked) {
                Ok(kind) => Answer::Bare(kind),
                Err(reason) => Answer::refused(asked.rkey, reason),
            },
            Answer::Grant { rkey, is_shared } => match self.grant(number, *rkey, is_shared) {
                Ok(sent) => return sent,
                Err(reason) => Answer::refused(*rkey, reason),
            },
        };
        Sent::Partly
    }

    /// Sends the next bytes of a get, and returns how many. It fails at a sparse region's hole.
    #[inline(always)]
    fn send_piece(&mut self, reply: Head, get: &mut PendingGet) -> Checked<usize> {
        const HOLE: ErrorKind = ErrorKind::OutOfBounds;
        let region = &self.regions.find(get.rkey, Rights::READ)?.region;
        let (left, run) = (get.segments.left(), get.segments.next_run());
        let most = left.min(get.sent.max(left / 4).max(FIRST_PIECE));
        if run.length >= FIRST_PIECE {
            let bytes = region.view(run.offset, run.length).ok_or(HOLE)?;
            if let Some(sent) = self.path.stream_in_place(reply, bytes, most) {
                get.segments.skip(sent);
                get.sent += sent;
                return Ok(sent);
            }
        }
        let mut is_gathered = true;
        let sent = self.path.stream(most, |payload| {
            is_gathered = get.segments.gather(region, payload).is_some();
            if is_gathered { reply } else { Head { kind: VOID, ..reply } }
        });
        get.sent += sent;
        if is_gathered { Ok(sent) } else { Err(HOLE) }
    }

    /// Copies the target's half of a put or a get, and returns the kind of the answer.
    fn assist(&mut self, number: u64, asked: PendingAssist) -> Checked<u8> {
        let PendingAssist { rkey, offset, request } = asked;
        let (needed, direction) = match request.is_put {
            0 => (Rights::READ, Direction::Outbound),
            _ => (Rights::WRITE, Direction::Inbound),
        };
        let region = &mut self.regions.find(rkey, needed)?.region;
        let length = request.length.get() as usize;
        if length > LONGEST_REQUEST || region.view(offset, length).is_none() {
            return Err(ErrorKind::OutOfBounds);
        }
        // The copy would take the processor from the target's own work, or the origin has cancelled.
        if self.is_away || !assist::reserve(&self.path, Direction::Inbound, number) {
            return Ok(DECLINED);
        }
        let (peer, remote) = (self.path.peer(), RemoteAddress::in_buffer(request.address.get(), 0));
        let local = &mut self.path.transports.local;
        let mut copy = |part: &mut dyn Buffer| local.copy(peer, direction, part, 0..length, remote);
        let copied = match direction {
            Direction::Outbound => region.view(offset, length).map(|mut part| copy(&mut part)),
            Direction::Inbound => region.window(offset, length).map(|mut part| copy(&mut part)),
        };
        Ok(if copied == Some(Ok(())) { ACK } else { DECLINED })
    }

    /// Tells the origin of the best way to the region that needs no requests.
    #[cold]
    fn grant(
        &mut self,
        number: u64,
        rkey: RegionRkey,
        is_shared: &mut Option<bool>,
    ) -> Checked<Sent> {
        let (head, path) = (self.head(GRANT, number), &mut self.path);
        let exposed = self.regions.find(rkey, Rights::NONE)?;
        if is_shared.is_none() {
            let sharing = path.transports.local.share(path.peer(), rkey.0, &exposed.region);
            if sharing == Sharing::Retry {
                *self.is_stalled = true;
                return Ok(Sent::Nothing);
            }
            *is_shared = Some(sharing == Sharing::Shared);
        }
        let (is_shared, length) = (*is_shared == Some(true), exposed.region.length());
        if is_shared
            && rkey.rights().contains(Rights::READ)
            && let Some(whole) = exposed.region.device_part(vec![Blocks::run(0, length)])
            && let Some((registered, _)) = path.register_buffer(&whole)
        {
            return Ok(send_whole(path, head, registered.as_bytes().into()));
        } else if !is_shared && let Some(registered) = exposed.register(path, rkey.rights()) {
            exposed.is_granted = true;
            return Ok(send_whole(path, head, registered.as_bytes().into()));
        }
        let grant = exposed.region.address().map(|address| Grant {
            start: address.start.into(),
            generation_address: address.generation.address.into(),
            generation: address.generation.value,
            length: (length as u64).into(),
            is_shared: is_shared.into(),
        });
        exposed.is_granted |= grant.is_some();
        Ok(send_whole(path, head, grant.as_ref().map_or(&[][..], IntoBytes::as_bytes).into()))
    }
}

#[inline(always)]
fn send_whole(path: &mut Path<impl Platform>, head: Head, bytes: RawSpan) -> Sent {
    if path.send_bytes(head, bytes) { Sent::Wholly } else { Sent::Nothing }
}

/// How far a streamed reply has got, from the bytes that were just sent and those that are left.
fn progress(sent: usize, left: usize) -> Sent {
    match (sent, left) {
        (0, _) => Sent::Nothing,
        (_, 0) => Sent::Wholly,
        _ => Sent::Partly,
    }
}
