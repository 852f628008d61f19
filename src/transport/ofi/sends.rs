//! Sends frames and control messages, and keeps those that the provider has no room for.

use super::slots::{Purpose, SlotId};
use super::state::{Connection, Engine, has_reached};
use super::table::{AGAIN, Opcode, Operation, Status};
use crate::base::PeerId;
use crate::transport::Fill;
use crate::wire::frame::Head;
use crate::wire::ofi::{ALL_MEMORY, BUFFER_BYTES, FLUSH, FRAME, Header, RELEASE, REVOKE};
use crate::wire::ofi::{TRIAL, WINDOW};
use zerocopy::IntoBytes;

pub const HEADER_BYTES: usize = size_of::<Header>();
pub const LONGEST_PAYLOAD: usize = BUFFER_BYTES - HEADER_BYTES;
/// One peer's frames and RMA may hold so many slots.
pub const MOST_SLOTS: usize = 64;

impl Connection {
    /// Every message returns the credits that are due.
    #[inline(always)]
    fn next_header(&mut self, class: u8, Head { kind, words }: Head) -> Header {
        self.inbound.told = self.inbound.consumed;
        Header {
            words: words.map(Into::into),
            token: self.their_token,
            sequence: self.outbound.sent.into(),
            consumed: self.inbound.consumed.into(),
            kind,
            class,
            reserved: [0; 2],
        }
    }
}

impl Engine {
    #[inline(always)]
    pub fn has_room(&mut self, peer: PeerId, length: usize) -> bool {
        let Some(connection) = self.connections.get(peer).filter(|it| it.is_up()) else {
            return false;
        };
        let (outbound, more) = (&connection.outbound, length / LONGEST_PAYLOAD);
        outbound.sent.wrapping_sub(outbound.credited) as usize + more < WINDOW as usize
            && outbound.posted + outbound.unsent.len() + more < MOST_SLOTS
            && self.slots.has_spare(&mut self.endpoint)
    }

    #[inline(always)]
    pub fn send_frame(&mut self, peer: PeerId, length: usize, fill: Fill) -> Option<()> {
        if length > LONGEST_PAYLOAD || !self.has_room(peer, 0) {
            return None;
        }
        let connection = self.connections.get(peer)?;
        let slot = self.slots.take(&mut self.endpoint, Purpose::Send(peer))?;
        let (buffer, length) = (self.slots.all[slot].buffer(), HEADER_BYTES + length);
        // SAFETY: the slot was spare, so the provider does not have its buffer, which is long enough.
        let bytes = unsafe { std::slice::from_raw_parts_mut(buffer, length) };
        let (front, payload) = bytes.split_at_mut(HEADER_BYTES);
        let Some(head) = fill(payload) else {
            self.slots.give_back(slot);
            return None;
        };
        front.copy_from_slice(connection.next_header(FRAME, head).as_bytes());
        connection.outbound.sent = connection.outbound.sent.wrapping_add(1);
        if !connection.outbound.unsent.is_empty() || !self.post_message(peer, slot, length) {
            self.connections.get(peer)?.outbound.unsent.push_back((slot, length));
            self.enlist(peer);
        }
        Some(())
    }

    /// Returns false if the provider has no room, and the slot is then still the caller's.
    #[inline(always)]
    fn post_message(&mut self, peer: PeerId, slot: SlotId, length: usize) -> bool {
        let Some(Connection { address: Some(address), outbound, .. }) = self.connections.get(peer)
        else {
            return false;
        };
        let is_injected = length as u64 <= self.endpoint.limits.longest_inject
            && matches!(self.slots.all[slot].purpose, Purpose::Send(_));
        let opcode = if is_injected { Opcode::Inject } else { Opcode::Send };
        let send = Operation { peer: *address, ..self.slots.all[slot].operation(opcode, length) };
        // SAFETY: the slot is not given back before the completion, unless its bytes are injected.
        match unsafe { self.endpoint.post(&send) } {
            Ok(()) if is_injected => self.slots.give_back(slot),
            Ok(()) => (outbound.posted, self.posted) = (outbound.posted + 1, self.posted + 1),
            Err(AGAIN) => return false,
            Err(status) => {
                self.slots.give_back(slot);
                self.fail_send(peer, status);
            }
        }
        true
    }

    /// A message that the provider gives up on is lost, and so is its connection.
    #[cold]
    pub fn fail_send(&mut self, peer: PeerId, status: Status) {
        let why = format!("a send has failed: {}", self.endpoint.table.explain(status));
        self.break_connection(peer, &why);
    }

    pub fn send_control(&mut self, peer: PeerId, class: u8, argument: u64) {
        if let Some(connection) = self.connections.get(peer).filter(|it| !it.origin.has_released) {
            connection.origin.has_released = (class, argument) == (RELEASE, ALL_MEMORY);
            connection.outbound.controls.push_back((class, argument));
            self.post_waiting(peer);
        }
    }

    fn enlist(&mut self, peer: PeerId) {
        if let Some(connection) = self.connections.get(peer)
            && !std::mem::replace(&mut connection.is_listed, true)
        {
            self.backlog.push(peer);
        }
    }

    /// Gives the next control message a slot, behind the messages that have one.
    fn stage_control(&mut self, peer: PeerId) -> Option<()> {
        let connection = self.connections.get(peer)?;
        let &(class, argument) = connection.outbound.controls.front()?;
        // The peer of an ending may never let a send complete, and the ending needs no word of a loss.
        let is_of_ending = matches!((class, argument), (REVOKE | RELEASE, ALL_MEMORY));
        let purpose = if is_of_ending { Purpose::Send(peer) } else { Purpose::Control(peer) };
        let slot = self.slots.take(&mut self.endpoint, purpose)?;
        let length = if class == TRIAL { BUFFER_BYTES } else { HEADER_BYTES };
        // SAFETY: the slot was spare, so the provider does not have its buffer, which is long enough.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(self.slots.all[slot].buffer(), length) };
        let (front, padding) = bytes.split_at_mut(HEADER_BYTES);
        let header = connection.next_header(class, Head { kind: 0, words: [argument, 0] });
        front.copy_from_slice(header.as_bytes());
        padding.fill(0);
        connection.outbound.controls.pop_front();
        connection.outbound.unsent.push_back((slot, length));
        Some(())
    }

    /// Posts a connection's messages and RMA as far as there is room, and returns whether any went.
    pub fn post_waiting(&mut self, peer: PeerId) -> bool {
        let mut worked = false;
        while let Some(connection) = self.connections.get(peer) {
            match connection.outbound.unsent.pop_front() {
                Some((slot, length)) if self.post_message(peer, slot, length) => worked = true,
                None if self.stage_control(peer).is_some() => {}
                refused => {
                    if let Some((connection, message)) = self.connections.get(peer).zip(refused) {
                        connection.outbound.unsent.push_front(message);
                    }
                    break;
                }
            }
        }
        while self.post_part(peer).is_some() {
            worked = true;
        }
        if let Some(Connection { outbound, origin, .. }) = self.connections.get(peer)
            && outbound.unsent.len() + outbound.controls.len() + origin.waiting.len() > 0
        {
            self.enlist(peer);
        }
        worked
    }

    #[cold]
    pub fn post_backlog(&mut self) -> bool {
        let mut worked = false;
        for peer in std::mem::take(&mut self.backlog) {
            if let Some(connection) = self.connections.get(peer) {
                connection.is_listed = false;
                worked |= self.post_waiting(peer);
            }
        }
        worked
    }

    /// Whether the peer's process has the first `count` frames. If not, it is asked to tell when.
    pub fn is_acknowledged(&mut self, peer: PeerId, count: Option<u32>) -> bool {
        let connection = self.connections.get(peer).filter(|it| it.is_up());
        let Some(Connection { outbound, .. }) = connection else { return true };
        let count = count.unwrap_or(outbound.sent);
        if has_reached(outbound.acknowledged, count) {
            return true;
        }
        // One question is under way at a time, so that a peer who does not answer gets no more.
        if outbound.flushed.is_none() {
            outbound.flushed = Some(count);
            self.send_control(peer, FLUSH, count.into());
        }
        false
    }
}
