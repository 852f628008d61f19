//! Takes the provider's completions, puts each peer's frames in order, and returns their credits.
//!
//! A receive's slot is held only while the worker consumes its frame. Any frame that must wait is
//! copied, so the receives cannot run out, and the credits bound the copies.

use super::sends::HEADER_BYTES;
use super::slots::{Purpose, SlotId};
use super::state::{Arrival, Connection, Engine, Payload, has_reached};
use super::table::{AGAIN, Completion, Opcode, Status};
use crate::base::PeerId;
use crate::wire::frame::Head;
use crate::wire::ofi::{ACK, BUFFER_BYTES, FLUSH, FRAME, Header, PROBE, PROBED, TRIAL, WINDOW};
use std::mem::MaybeUninit;
use zerocopy::FromBytes;

/// Who takes completions. Only the worker consumes frames at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Worker,
    Other,
}

impl Connection {
    #[inline(always)]
    fn acknowledge(&mut self, count: u32) -> Result<(), &'static str> {
        let outbound = &mut self.outbound;
        if !has_reached(outbound.sent, count) {
            return Err("an acknowledgement of frames that were never sent");
        } else if has_reached(count, outbound.acknowledged) {
            outbound.acknowledged = count;
            outbound.flushed.take_if(|flushed| has_reached(count, *flushed));
        }
        Ok(())
    }
}

impl Engine {
    /// Lets the provider make progress, takes a batch of completions, and returns whether anything
    /// happened.
    #[inline(always)]
    pub fn progress(&mut self, caller: Caller) -> bool {
        self.post_receives();
        let mut room = MaybeUninit::uninit();
        let completions = match self.endpoint.poll(&mut room) {
            Ok(completions) => completions,
            Err(status) => return self.fail_endpoint("its completion queue", status),
        };
        completions.iter().for_each(|completion| self.complete(completion, caller));
        (!self.backlog.is_empty() && self.post_backlog()) | !completions.is_empty()
    }

    #[inline(always)]
    pub fn post_receives(&mut self) {
        while let Some(&slot) = self.unposted.last() {
            let receive = self.slots.all[slot].operation(Opcode::Receive, BUFFER_BYTES);
            // SAFETY: nothing reads the slot until its completion.
            match unsafe { self.endpoint.post(&receive) } {
                Ok(()) => _ = self.unposted.pop(),
                Err(AGAIN) => return,
                Err(status) => {
                    self.fail_endpoint("a receive", status);
                    return;
                }
            }
        }
    }

    #[cold]
    fn fail_endpoint(&mut self, what: &str, status: Status) -> bool {
        let was_open = !self.endpoint.is_closed();
        if was_open {
            self.shut(&format!("{what} has failed: {}", self.endpoint.table.explain(status)));
        }
        was_open
    }

    #[inline(always)]
    fn complete(&mut self, &Completion { context, length, status }: &Completion, caller: Caller) {
        if context == 0 {
            return;
        }
        // SAFETY: every operation is posted with a slot's context.
        let slot = unsafe { self.slots.with_context(context) };
        let purpose = self.slots.all[slot].purpose;
        let (Purpose::Send(peer) | Purpose::Control(peer) | Purpose::Part { peer, .. }) = purpose
        else {
            // A receive fails for a message that is too long or cut off, whose sender is unknown.
            if status != 0 || !self.receive(slot, length.min(BUFFER_BYTES), caller) {
                self.unposted.push(slot);
            }
            return;
        };
        if let Some(connection) = self.connections.get(peer) {
            connection.outbound.posted -= 1;
            self.posted -= 1;
        }
        match purpose {
            Purpose::Part { request, destination, .. } => {
                self.complete_part(peer, request, destination.map(|run| (slot, run)), status == 0);
            }
            _ if status != 0 => self.fail_send(peer, status),
            _ => {}
        }
        self.slots.give_back(slot);
    }

    /// Takes a message, and returns whether an arrival has kept its slot.
    #[inline(always)]
    fn receive(&mut self, slot: SlotId, length: usize, caller: Caller) -> bool {
        // SAFETY: the completion gave the buffer back, and it is not posted again before this returns.
        let bytes = unsafe { std::slice::from_raw_parts(self.slots.all[slot].buffer(), length) };
        let Ok((header, payload)) = Header::ref_from_prefix(bytes) else { return false };
        let connection = self.connections.0.get(header.token.index.get() as usize);
        // Anyone on the fabric can send to the endpoint, and so can a peer that was lost.
        let Some(peer) = connection
            .filter(|it| it.token == header.token && it.address.is_some())
            .map(|it| it.peer)
        else {
            return false;
        };
        let slot = (caller == Caller::Worker).then_some(slot);
        self.take_message(peer, header, payload, slot).unwrap_or_else(|what| {
            self.reject(peer, what);
            false
        })
    }

    /// The frame may stay in `slot`, if there is one, and the result says whether it has.
    #[inline(always)]
    fn take_message(
        &mut self,
        peer: PeerId,
        header: &Header,
        payload: &[u8],
        slot: Option<SlotId>,
    ) -> Result<bool, &'static str> {
        let Some(connection) = self.connections.get(peer) else { return Ok(false) };
        if has_reached(header.consumed.get(), connection.outbound.credited) {
            connection.acknowledge(header.consumed.get())?;
            connection.outbound.credited = header.consumed.get();
        }
        if header.class != FRAME {
            return self.take_control(peer, header, payload.len()).map(|()| false);
        }
        let (inbound, sequence) = (&mut connection.inbound, header.sequence.get());
        let head = Head { kind: header.kind, words: header.words.map(u64::from) };
        if inbound.is_rejected {
            return Ok(false);
        } else if sequence.wrapping_sub(inbound.consumed) >= WINDOW {
            return Err("a frame for which it had no credit");
        } else if sequence != inbound.arrived {
            let is_new = has_reached(sequence, inbound.arrived)
                && inbound.early.insert(sequence, (head, payload.into())).is_none();
            return if is_new { Ok(false) } else { Err("a frame twice") };
        }
        let (start, length) = (payload.as_ptr() as usize, payload.len());
        let mut next = Some(match slot {
            Some(slot) => (head, Payload::InSlot { slot, start, length }),
            None => (head, Payload::Copied(payload.into())),
        });
        while let Some((head, payload)) = next {
            self.arrivals.push_back(Arrival { peer, head, payload });
            inbound.arrived = inbound.arrived.wrapping_add(1);
            let early = inbound.early.remove(&inbound.arrived);
            next = early.map(|(head, bytes)| (head, Payload::Copied(bytes)));
        }
        if inbound.awaited.is_some() {
            self.answer_flush(peer);
        }
        Ok(slot.is_some())
    }

    #[cold]
    fn take_control(
        &mut self,
        peer: PeerId,
        header: &Header,
        length: usize,
    ) -> Result<(), &'static str> {
        let Some(connection) = self.connections.get(peer) else { return Ok(()) };
        let argument = header.words[0].get();
        match header.class {
            TRIAL => connection.inbound.has_trial = HEADER_BYTES + length == BUFFER_BYTES,
            ACK => connection.acknowledge(argument as u32)?,
            PROBE => {
                let arrived = connection.inbound.arrived;
                self.send_control(peer, PROBED, arrived.into());
            }
            PROBED => {
                let has_advanced = !has_reached(connection.outbound.acknowledged, argument as u32);
                connection.acknowledge(argument as u32)?;
                self.end_probe(peer, has_advanced);
            }
            FLUSH => {
                let (count, awaited) = (argument as u32, &mut connection.inbound.awaited);
                *awaited = awaited.filter(|&later| has_reached(later, count)).or(Some(count));
                self.answer_flush(peer);
            }
            class => self.take_lease_message(peer, class, argument)?,
        }
        Ok(())
    }

    fn answer_flush(&mut self, peer: PeerId) {
        if let Some(Connection { inbound, .. }) = self.connections.get(peer)
            && let arrived = inbound.arrived
            && inbound.awaited.take_if(|count| has_reached(arrived, *count)).is_some()
        {
            self.send_control(peer, ACK, arrived.into());
        }
    }

    /// Notes that the worker has done with a frame. Its slot is posted again by the next progress,
    /// so that a reply can leave first.
    #[inline(always)]
    pub fn consume(&mut self, Arrival { peer, payload, .. }: Arrival) {
        if let Payload::InSlot { slot, .. } = payload {
            self.unposted.push(slot);
        }
        let Some(Connection { inbound, .. }) = self.connections.get(peer) else { return };
        inbound.consumed = inbound.consumed.wrapping_add(1);
        if inbound.consumed.wrapping_sub(inbound.told) >= WINDOW / 2 {
            inbound.told = inbound.consumed;
            let arrived = inbound.arrived;
            self.send_control(peer, ACK, arrived.into());
        }
    }
}
