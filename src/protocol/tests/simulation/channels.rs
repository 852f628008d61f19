//! Active messages and streams: each arrives whole, once, and in the order sent.

use super::{Job, UNTOUCHED, payload};
use crate::base::ErrorKind;
use crate::protocol::am::ActiveMessage;
use crate::protocol::{Delivery, OperationId, SendMode};
use crate::wire::frame::LONGEST_AM_HEADER;
use std::collections::BTreeMap;

/// Its handler's number is its own.
struct Sent {
    from: usize,
    to: usize,
    mode: SendMode,
    header: usize,
    length: usize,
    has_arrived: bool,
    /// The receive of a payload that came after its handler ran.
    receive: Option<usize>,
}

#[derive(Default)]
struct Stream {
    sends: Vec<usize>,
    receives: Vec<(usize, Option<OperationId>)>,
}

/// The pairs are of a sender and a receiver.
#[derive(Default)]
pub struct Channels {
    active: BTreeMap<usize, Sent>,
    last_handled: BTreeMap<(usize, usize), usize>,
    streams: BTreeMap<(usize, usize), Stream>,
}

fn delivery_of(handler: usize) -> Delivery {
    [Delivery::AsArrived, Delivery::EagerWhole, Delivery::Whole][handler % 3]
}

impl Job {
    fn send_active(&mut self, from: usize, to: usize) {
        let (number, length) = (self.next_number(), self.any_length());
        let longest = self.dice().pick(&[0, 40, 40, 5000, LONGEST_AM_HEADER]);
        let header = self.dice().pick(&[longest, self.dice().below(1 + longest)]);
        let mode = self.dice().pick(&[SendMode::Standard, SendMode::Eager, SendMode::Synchronous]);
        let memory = self.memory(payload(number, length).into(), self.any_layout());
        let (peer, bytes) = (self.network.endpoint(from, to), payload(!number, header));
        let started =
            self.network.node(from).send_active(mode, peer, number as u32, bytes, memory, number);
        self.note(number, started);
        let sent = Sent { from, to, mode, header, length, has_arrived: false, receive: None };
        self.channels.active.insert(number, sent);
    }

    /// False where no message waits.
    fn handle_active(&mut self, node: usize) -> bool {
        let next = self
            .network
            .node(node)
            .next_active(|handler| Some((handler as usize, delivery_of(handler as usize))));
        let Some((number, ActiveMessage { envelope, header, payload: data })) = next else {
            return false;
        };
        let from = self.network.node(node).node_of(envelope.peer);
        let earlier = self.channels.last_handled.insert((from, node), number);
        assert!(earlier < Some(number), "{number} was overtaken, or came twice");
        let receive = match data {
            Ok(bytes) => {
                assert!(bytes == payload(number, envelope.length), "{number} was garbled");
                None
            }
            Err(message) => {
                let memory = self.memory(vec![UNTOUCHED; envelope.length], self.any_layout());
                let receive = memory.block;
                self.note(receive, self.network.node(node).mrecv(message, memory, receive));
                Some(receive)
            }
        };
        let sent = self.channels.active.get_mut(&number).expect("it was sent");
        assert_eq!((sent.from, sent.to, sent.length), (from, node, envelope.length));
        assert_eq!(header, payload(!number, sent.header));
        match (delivery_of(number), sent.mode) {
            (Delivery::Whole, _) | (Delivery::EagerWhole, SendMode::Eager) => {
                assert_eq!(receive, None)
            }
            (_, SendMode::Synchronous) => assert_ne!(receive, None),
            _ => {}
        }
        sent.has_arrived = true;
        sent.receive = receive;
        true
    }

    fn send_stream(&mut self, from: usize, to: usize) {
        let (number, peer) = (self.next_number(), self.network.endpoint(from, to));
        let memory = self.memory(payload(number, self.any_length()).into(), self.any_layout());
        let started = self.network.node(from).send_stream(peer, memory, number);
        if self.note(number, started).is_some() {
            self.channels.streams.entry((from, to)).or_default().sends.push(number);
        } else {
            assert!(self.is_explained(number, from, Some(to)));
        }
    }

    fn read_stream(&mut self, from: usize, to: usize, length: usize) {
        let (number, peer) = (self.next_number(), self.network.endpoint(to, from));
        let (memory, fully) =
            (self.memory(vec![UNTOUCHED; length], self.any_layout()), self.dice().percent(30));
        let started = self.network.node(to).receive_stream(peer, memory, fully, number);
        let receive = (number, self.note(number, started));
        self.channels.streams.entry((from, to)).or_default().receives.push(receive);
    }

    pub(super) fn use_channels(&mut self, node: usize) {
        let peer = self.any_peer(node);
        match self.dice().below(4) {
            0 => self.send_active(node, peer),
            1 => drop(self.handle_active(node)),
            2 => self.send_stream(node, peer),
            _ => self.read_stream(peer, node, self.any_length()),
        }
    }

    /// Returns whether any active message had its turn.
    pub(super) fn empty_channels(&mut self, node: usize) -> bool {
        let had_active = self.network.node(node).has_active();
        while self.handle_active(node) {}
        let peers = self.network.node(node).state.peers.ids();
        for peer in peers {
            let engine = self.network.node(node);
            let (from, length) = (engine.node_of(peer), engine.stream_length(peer));
            drop(engine);
            if length > 0 {
                self.read_stream(from, node, length);
            }
        }
        had_active
    }

    pub(super) fn cancel_starved_stream_receives(&self) {
        for (&(_, to), stream) in &self.channels.streams {
            let ids = stream.receives.iter().filter_map(|receive| receive.1);
            ids.for_each(|operation_id| self.network.node(to).cancel(operation_id));
        }
    }

    fn check_stream(&self, (from, to): (usize, usize), stream: &Stream) {
        let (mut sent, mut sure, mut read) = (Vec::new(), 0, Vec::new());
        for &number in &stream.sends {
            assert!(self.is_explained(number, from, Some(to)), "{:?}", self.error(number));
            sent.extend_from_slice(&self.bytes(number));
            sure = if self.error(number).is_none() { sent.len() } else { sure };
        }
        // A dead worker's device may not have written what it took.
        for &(number, _) in stream.receives.iter().take_while(|it| !self.abandoned.contains(&it.0))
        {
            let is_starved = self.error(number) == Some(ErrorKind::Cancelled);
            assert!(is_starved || self.is_explained(number, to, Some(from)));
            let length = self.network.outcome(number).expect("it completed").length;
            read.extend_from_slice(&self.bytes(number)[..length]);
        }
        assert!(sent.starts_with(&read), "the stream from {from} to {to} was garbled");
        assert!(read.len() >= sure || self.is_severed(from, to), "a stream lost its end");
    }

    pub(super) fn check_channels(&self) {
        for (&number, sent) in &self.channels.active {
            assert!(self.is_explained(number, sent.from, Some(sent.to)));
            let is_whole = sent.receive.is_none_or(|receive| {
                assert!(self.is_explained(receive, sent.to, Some(sent.from)));
                let is_whole = self.error(receive).is_none();
                assert!(!is_whole || *self.bytes(receive) == *payload(number, sent.length));
                is_whole
            });
            let is_owed = self.error(number).is_none() && !self.is_severed(sent.from, sent.to);
            assert!(!is_owed || sent.has_arrived && is_whole, "{number} was lost");
        }
        self.channels.streams.iter().for_each(|(&pair, stream)| self.check_stream(pair, stream));
    }
}
