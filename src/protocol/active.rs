//! Active messages: a handler's number, a short header, and a payload that travels like any other.
//!
//! One is never matched. It arrives already claimed, and waits in order for its handler.

use super::arrival::{Arrival, Payload, Place};
use super::inbound::{Handled, MALFORMED};
use super::send::SendMode;
use super::{Engine, Started, State};
use crate::base::{Envelope, Error, Handle, Key, PeerId, RawSpan, Result};
use crate::endpoint::Platform;
use crate::memory::Buffer;
use crate::protocol::Completions;
use crate::wire::frame::{self, LONGEST_HEADER};
use std::collections::VecDeque;

struct Waiting {
    peer: PeerId,
    handler: u32,
    header: Vec<u8>,
    message: Handle,
}

impl Waiting {
    fn charge(&self) -> usize {
        2 * size_of::<Self>() + self.header.len()
    }
}

#[derive(Default)]
pub struct Actives {
    due: VecDeque<Waiting>,
    /// Those whose number had no handler.
    parked: VecDeque<Waiting>,
}

/// An active message on its way to its handler.
pub struct Active {
    pub envelope: Envelope,
    pub header: Vec<u8>,
    /// The data if all of it is here, or else the claim under which to receive it.
    pub payload: std::result::Result<Vec<u8>, Handle>,
}

impl<B: Buffer, R, C: Completions> State<B, R, C> {
    pub(super) fn active_frame(
        &mut self,
        peer: PeerId,
        kind: u8,
        words: Key,
        payload: RawSpan,
    ) -> Handled {
        let handler = u32::try_from(words.low).map_err(|_| "an impossible handler")?;
        let (header, rest) = Some(payload.split(LONGEST_HEADER.min(words.high as usize)))
            .filter(|(header, _)| header.len() as u64 == words.high)
            .ok_or("an impossible header")?;
        let (length, arrival) = match kind {
            frame::EAGER => {
                (rest.len(), Arrival { payload: Payload::Large(rest.to_vec()), send: None })
            }
            frame::SYNCHRONOUS => {
                let (send, data) = frame::leading_word(rest).ok_or(MALFORMED)?;
                let send = Some(Handle::from_bits(send).ok_or(MALFORMED)?);
                (data.len(), Arrival { payload: Payload::Large(data.to_vec()), send })
            }
            frame::BEGIN => (self.announced(peer, rest)?, Arrival::BEGUN),
            frame::OFFER => super::inbound::offered(rest)?,
            _ => return Err("a frame of an unknown kind"),
        };
        let envelope = Envelope { key: words.low.into(), peer, length };
        self.charge(peer, arrival.charge(length));
        let message = self.claimed.push((envelope, arrival));
        if kind == frame::BEGIN {
            self.peers[peer].assembly = Some(self.assemble_at(Place::Claimed(message)));
        } else {
            self.defer(Place::Claimed(message));
        }
        let waiting = Waiting { peer, handler, header: header.to_vec(), message };
        self.charge(peer, waiting.charge());
        self.actives.due.push_back(waiting);
        Ok(())
    }
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// The handler of a synchronous one always gets a claim, which the sender waits for.
    pub fn send_active(
        &mut self,
        mode: SendMode,
        id: PeerId,
        handler: u32,
        header: &[u8],
        buffer: P::Buffer,
        token: C::Token,
    ) -> Result<Started> {
        if header.len() > LONGEST_HEADER {
            return Err(Error::invalid(format_args!(
                "a header has at most {LONGEST_HEADER} bytes"
            )));
        }
        let key = Key::new(header.len() as u64, handler.into());
        self.start_send(id, key, Some(header.into()), buffer, mode, token)
    }

    #[inline(always)]
    pub fn has_active(&self) -> bool {
        !self.state.actives.due.is_empty()
    }

    /// The oldest message for which `find` has a handler. The others wait for [`Self::retry_unhandled`].
    pub fn next_active<H>(&mut self, find: impl Fn(&C, u32) -> Option<H>) -> Option<(H, Active)> {
        let state = &mut self.state;
        loop {
            let waiting = state.actives.due.pop_front()?;
            let Some(handler) = find(&state.completions, waiting.handler) else {
                state.actives.parked.push_back(waiting);
                continue;
            };
            state.refund(waiting.peer, waiting.charge());
            let Some((envelope, arrival)) = state.claimed.get_mut(waiting.message) else {
                continue;
            };
            let (envelope, charge) = (*envelope, arrival.charge(envelope.length));
            let mut payload = Err(waiting.message);
            if let Arrival { payload: Payload::Large(bytes), send: None } = arrival {
                payload = Ok(std::mem::take(bytes));
                state.claimed.take(waiting.message);
                state.refund(waiting.peer, charge);
            }
            return Some((handler, Active { envelope, header: waiting.header, payload }));
        }
    }

    /// There is a new handler.
    pub fn retry_unhandled(&mut self) {
        let actives = &mut self.state.actives;
        actives.parked.append(&mut actives.due);
        std::mem::swap(&mut actives.parked, &mut actives.due);
    }
}
