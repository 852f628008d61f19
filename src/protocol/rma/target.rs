//! A worker's regions, and the answers that it owes for requests on them.

use super::rows::Rows;
use super::serving::{Client, Served};
use crate::base::{Error, ErrorKind, Handle, PeerId, Queue, Result, Rights};
use crate::fabric::{Fabric, Head, Lending, Region};
use crate::wire::access::{ACK, GRANT, Grant, Pass, REASONS, REFUSED, REPLY, Refusal, VOID};
use zerocopy::IntoBytes;

/// A reply's first piece is no longer than this, so that the origin starts to copy early.
const FIRST_PIECE: usize = 8 << 10;
/// What one origin's replies may take of a turn, in frames.
const MOST_FRAMES: usize = 64;

pub struct Exposed<R> {
    pub region: R,
    rights: Rights,
    /// For each set of rights.
    secrets: [u64; 8],
    /// Whether an origin was told where it lies.
    pub is_granted: bool,
}

pub struct Regions<R>(Queue<Exposed<R>>);

impl<R> Regions<R> {
    #[inline(always)]
    pub fn find(
        &mut self,
        pass: Pass,
        needed: Rights,
    ) -> std::result::Result<&mut Exposed<R>, ErrorKind> {
        let (slot, rights) = (pass.slot(), pass.rights());
        let is_named = |found: &&mut Exposed<R>| {
            Pass::new(slot, rights, found.secrets[rights.bits() as usize]) == pass
        };
        let found = self.0.at_mut(slot).filter(is_named).ok_or(ErrorKind::StaleKey)?;
        if rights.contains(needed) { Ok(found) } else { Err(ErrorKind::Forbidden) }
    }
}

pub enum Answer {
    /// A get, which is read as it leaves, and how much of it has.
    Read(Pass, Rows, usize),
    /// Old values: of one element, or of more.
    Word([u8; 8], usize),
    Values(Vec<u8>),
    /// With whether the memory's descriptor has left, once that is settled.
    Grant(Pass, Option<bool>),
    Checked,
    Refused(Pass, ErrorKind),
}

pub struct Target<F: Fabric> {
    pub fabric: F,
    served: Served<F::Region>,
    /// Whether the kernel put off a descriptor. No event tells when it will take one.
    pub is_stalled: bool,
}

#[cold]
fn unknown() -> Error {
    Error::invalid("the region is not one of this worker's, or it was destroyed")
}

impl<F: Fabric> Target<F> {
    pub fn new(fabric: F) -> Self {
        Self { fabric, served: Served::new(Regions(Queue::default())), is_stalled: false }
    }

    /// The secrets are random.
    pub fn expose(
        &mut self,
        region: F::Region,
        rights: Rights,
        secrets: [u64; 8],
    ) -> Result<Handle> {
        let regions = &mut self.served.regions.0;
        if regions.len() == Pass::SLOTS {
            let message = format!("a worker has at most {} regions", Pass::SLOTS);
            return Err(Error::new(ErrorKind::Resource, message));
        }
        self.served.is_watching = false;
        Ok(regions.push(Exposed { region, rights, secrets, is_granted: false }))
    }

    /// No request reaches the region any more. Also tells whether an origin may be copying into it.
    pub fn withdraw(&mut self, handle: Handle) -> Result<(F::Region, bool)> {
        let exposed = self.served.regions.0.take(handle).ok_or_else(unknown)?;
        Ok((exposed.region, exposed.is_granted))
    }

    pub fn regions(&self) -> impl Iterator<Item = &F::Region> {
        self.served.regions.0.iter().map(|(_, exposed)| &exposed.region)
    }

    pub fn region(&mut self, handle: Handle) -> Result<&mut F::Region> {
        Ok(&mut self.served.regions.0.get_mut(handle).ok_or_else(unknown)?.region)
    }

    pub fn pass(&mut self, handle: Handle, rights: Rights) -> Result<Pass> {
        let exposed = self.served.regions.0.get_mut(handle).ok_or_else(unknown)?;
        if !exposed.rights.contains(rights) {
            let message = format!("the region's rights are only: {}", exposed.rights);
            return Err(Error::new(ErrorKind::Forbidden, message));
        }
        Ok(Pass::new(handle.slot(), rights, exposed.secrets[rights.bits() as usize]))
    }

    /// The region that a key of this worker's own names.
    pub fn resolve(&mut self, pass: Pass) -> Result<&F::Region> {
        let found = self.served.regions.find(pass, Rights::NONE);
        found.map(|exposed| &exposed.region).map_err(|_| super::remote::stale())
    }

    /// Has origins that signal in mapped memory send a request as well.
    pub fn watch(&mut self) {
        if !std::mem::replace(&mut self.served.is_watching, true) {
            self.regions().for_each(|region| region.set_watched(true));
        }
    }

    /// Whether answers wait for room.
    pub fn is_blocked(&self) -> bool {
        !self.served.busy.is_empty()
    }

    /// The origins that are gone, which the fabric may now forget.
    pub fn take_lost(&mut self) -> Vec<PeerId> {
        std::mem::take(&mut self.served.lost)
    }

    /// Does a bounded amount of work. True if there was any. `away` is what origins are told.
    #[inline(always)]
    pub fn progress(&mut self, away: bool) -> bool {
        let mut worked = self.fabric.poll(&mut self.served);
        let Served { regions, clients, busy, .. } = &mut self.served;
        self.is_stalled = false;
        busy.retain(|&peer| {
            let client = clients[peer.index()].as_mut().expect("a busy client exists");
            let mut line =
                Line { fabric: &mut self.fabric, peer, away, stalled: &mut self.is_stalled };
            worked |= client.answer(&mut line, regions);
            client.is_listed = client.told < client.finished;
            client.is_listed
        });
        worked
    }
}

/// The way to one origin.
struct Line<'a, F> {
    fabric: &'a mut F,
    peer: PeerId,
    away: bool,
    stalled: &'a mut bool,
}

/// How far one frame got an answer.
enum Step {
    Blocked,
    Partly,
    Wholly,
}

impl<F: Fabric> Line<'_, F> {
    #[inline(always)]
    fn head(&self, kind: u8, number: u64) -> Head {
        Head { kind, words: [number, self.away.into()] }
    }

    #[inline(always)]
    fn send(&mut self, kind: u8, number: u64, bytes: &[u8]) -> Step {
        let head = self.head(kind, number);
        let sent = self.fabric.send(self.peer, bytes.len(), |payload| {
            payload.copy_from_slice(bytes);
            Some(head)
        });
        if sent { Step::Wholly } else { Step::Blocked }
    }

    /// Sends the next bytes of a get, and returns how many. It fails at a sparse region's hole.
    #[inline(always)]
    fn read(
        &mut self,
        number: u64,
        region: &F::Region,
        rows: &mut Rows,
        sent: usize,
    ) -> Option<usize> {
        let (head, left, (offset, run)) = (self.head(REPLY, number), rows.left(), rows.next_run());
        if run >= FIRST_PIECE {
            if let Some(taken) =
                self.fabric.stream_in_place(self.peer, head, region.view(offset, run)?)
            {
                return rows.walk(taken, |_, _| Some(())).map(|()| taken);
            }
        }
        let (mut gathered, most) = (Some(()), left.min(sent.max(left / 4).max(FIRST_PIECE)));
        let length = self.fabric.stream(self.peer, most, |payload| {
            gathered = rows.gather(region, payload);
            gathered.map_or(Head { kind: VOID, ..head }, |()| head)
        });
        gathered.map(|()| length)
    }

    #[inline(always)]
    fn step(&mut self, number: u64, answer: &mut Answer, regions: &mut Regions<F::Region>) -> Step {
        let (pass, reason) = match answer {
            Answer::Word(bytes, length) => return self.send(REPLY, number, &bytes[..*length]),
            Answer::Checked => return self.send(ACK, number, &[]),
            Answer::Values(bytes) => return self.send(REPLY, number, bytes),
            Answer::Refused(pass, reason) => {
                let reason = REASONS.iter().position(|known| known == reason).unwrap_or(0) as u8;
                return self.send(
                    REFUSED,
                    number,
                    Refusal { pass: pass.0.into(), reason }.as_bytes(),
                );
            }
            Answer::Read(pass, rows, sent) => {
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
        *answer = Answer::Refused(pass, reason);
        Step::Partly
    }

    #[cold]
    fn grant(
        &mut self,
        number: u64,
        (pass, lent): (Pass, &mut Option<bool>),
        exposed: &mut Exposed<F::Region>,
    ) -> Step {
        if lent.is_none() {
            let lending = self.fabric.lend(self.peer, pass.0, &exposed.region);
            if lending == Lending::Later {
                *self.stalled = true;
                return Step::Blocked;
            }
            *lent = Some(lending == Lending::Lent);
        }
        let grant = exposed.region.witness().map(|witness| Grant {
            start: witness.start.into(),
            address: witness.address.into(),
            stamp: witness.stamp,
            lent: (*lent == Some(true)).into(),
        });
        exposed.is_granted |= grant.is_some();
        self.send(GRANT, number, grant.as_ref().map_or(&[], IntoBytes::as_bytes))
    }
}

impl Client {
    /// Sends what is owed, as far as there is room. True if anything left.
    #[inline(always)]
    fn answer<F: Fabric>(&mut self, line: &mut Line<F>, regions: &mut Regions<F::Region>) -> bool {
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
