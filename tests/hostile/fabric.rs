//! A real worker, and an impostor that wires up libfabric with it, fails over, and sends on both.
//!
//! Whatever it sends, the worker completes every request once it leaves. The only address that the
//! provider is ever given is the impostor's own, on loopback.

use super::impostor::{self, Impostor, take_turn, until, worker};
use super::scene::{Length, actions};
use arbitrary::Arbitrary;
use std::mem::MaybeUninit;
use std::net::TcpListener;
use tagwire::internals::address::Address;
use tagwire::internals::ofi::{self, BUFFER_BYTES, Header, Offer, OfiEntry, OfiRkey, Token};
use tagwire::internals::ofi_endpoint::Endpoint;
use tagwire::internals::ofi_table::{AGAIN, Opcode, Operation};
use tagwire::internals::rkey::Rkey;
use tagwire::internals::wireup::{ADDRESS, FAILOVER, MESSAGE, REPLAY, ReplayHeader};
use tagwire::internals::{Head, frame, ofi_plugin};
use tagwire::{Request, Selector, Worker};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// The provider keeps this much for itself in front of each operation's bytes.
const CONTEXT_BYTES: usize = 64;
const LONGEST_PAYLOAD: usize = BUFFER_BYTES - size_of::<Header>();

#[derive(Arbitrary, Debug)]
enum Action {
    Send {
        length: Length,
        is_synchronous: bool,
    },
    Receive(Length),
    /// Answers the steps of a wire-up as a true peer would.
    WireUp,
    /// A frame in its turn.
    Frame(Frame),
    /// A frame or a control message, whose numbers are so far from the true ones.
    Message {
        class: u8,
        sequence: i16,
        consumed: i8,
        frame: Frame,
    },
    /// A long message that the worker is to read with this key.
    Ready {
        length: Length,
        address: Word,
        key: Word,
        region: Word,
        is_readable: u8,
    },
    Step {
        step: u8,
        has_failed: bool,
        length: u8,
    },
    Failover {
        acknowledged: Word,
        why: Vec<u8>,
    },
    Replay {
        number: Word,
        frame: Frame,
        missing: u8,
    },
    /// A frame on the auxiliary connection.
    Auxiliary(Frame),
}

#[derive(Arbitrary, Debug)]
enum Frame {
    Eager(Length),
    Any { kind: u8, words: [Word; 2], body: Vec<Word>, missing: u8 },
}

#[derive(Arbitrary, Clone, Copy, Debug)]
enum Word {
    Zero,
    Small(u8),
    /// Counting back among those that the worker has sent, which has its handles.
    Heard(u8),
    Negative(u8),
    Any(u64),
}

struct Peer {
    auxiliary: Impostor,
    endpoint: Endpoint,
    provider: [u8; 64],
    /// The provider may use these until the endpoint, which is dropped first, is closed.
    buffers: Vec<Vec<u8>>,
    /// The worker's place in the address vector, and its token.
    victim: Option<(u64, Token)>,
    sent: u32,
    heard: Vec<u64>,
}

impl Peer {
    fn new(auxiliary: Impostor) -> Self {
        let domains = ofi_plugin::table().unwrap().domains(None).unwrap();
        let domain = domains.iter().find(|it| ofi_plugin::text(&it.name) == "lo").unwrap();
        let endpoint = Endpoint::open(domain, false).unwrap();
        assert!(!endpoint.limits.needs_descriptors);
        let (buffers, victim, sent) = Default::default();
        let mut peer = Self {
            auxiliary,
            endpoint,
            provider: domain.provider,
            buffers,
            victim,
            sent,
            heard: vec![1],
        };
        (0..16).for_each(|_| _ = peer.post(Opcode::Receive, 0, &[0; BUFFER_BYTES]));
        peer
    }

    /// Returns false if the provider has no room yet.
    fn post(&mut self, opcode: Opcode, peer: u64, bytes: &[u8]) -> bool {
        let mut buffer = [&[0; CONTEXT_BYTES], bytes].concat();
        let context = buffer.as_mut_ptr() as usize;
        let (start, length) = (context + CONTEXT_BYTES, bytes.len());
        let operation = Operation { context, start, length, peer, opcode, ..Operation::default() };
        // SAFETY: the buffer is kept until the endpoint is closed, and `insert` gave the peer's number.
        let posted = unsafe { self.endpoint.post(&operation) };
        self.buffers.extend(posted.ok().map(|()| buffer));
        posted != Err(AGAIN)
    }

    /// Lets the provider work, and notes the first words of what has come.
    fn poll(&mut self) {
        let mut room = MaybeUninit::uninit();
        for done in self.endpoint.poll(&mut room).unwrap_or_default() {
            let Some(buffer) = self.buffers.iter().find(|it| it.as_ptr() as usize == done.context)
            else {
                continue;
            };
            if let Ok((header, rest)) = Header::read_from_prefix(&buffer[CONTEXT_BYTES..]) {
                self.heard.extend(header.words.map(u64::from));
                self.heard.extend(rest.first_chunk().map(|&it| u64::from_le_bytes(it)));
            }
        }
    }

    fn word(&self, word: Word) -> u64 {
        match word {
            Word::Zero => 0,
            Word::Small(number) => number.into(),
            Word::Heard(back) => {
                self.heard[self.heard.len() - 1 - usize::from(back) % self.heard.len()]
            }
            Word::Negative(number) => !u64::from(number),
            Word::Any(number) => number,
        }
    }

    /// It is never of a wire-up, so no address is made up.
    fn frame(&self, frame: Frame) -> (Head, Vec<u8>) {
        match frame {
            Frame::Eager(length) => (
                Head { kind: frame::EAGER, words: [0; 2] },
                vec![1; length.get().min(LONGEST_PAYLOAD)],
            ),
            Frame::Any { kind, words, body, missing } => {
                let mut payload: Vec<_> =
                    body.into_iter().flat_map(|it| self.word(it).to_le_bytes()).collect();
                payload.truncate(
                    payload.len().saturating_sub(usize::from(missing % 8)).min(LONGEST_PAYLOAD),
                );
                (
                    Head {
                        kind: (kind % 32) | (kind & frame::ACTIVE),
                        words: words.map(|it| self.word(it)),
                    },
                    payload,
                )
            }
        }
    }

    fn send(&mut self, victim: &Worker, mut header: Header, (head, payload): (Head, Vec<u8>)) {
        let Some((place, token)) = self.victim else { return };
        (header.token, header.kind, header.words) = (token, head.kind, head.words.map(Into::into));
        let bytes = [header.as_bytes(), &payload].concat();
        // The provider must connect first, which it never does once the worker has closed its endpoint.
        for _ in 0..2000 {
            if self.post(Opcode::Send, place, &bytes) {
                break;
            }
            self.poll();
            take_turn(victim);
        }
    }

    fn send_in_turn(&mut self, victim: &Worker, frame: (Head, Vec<u8>)) {
        let header = Header { sequence: self.sent.into(), ..Header::new_zeroed() };
        self.sent += 1;
        self.send(victim, header, frame);
    }

    fn offer(&self) -> Vec<u8> {
        let offer = Offer { token: Token::default(), provider: self.provider };
        [offer.as_bytes(), self.endpoint.address()].concat()
    }

    fn wire_up(&mut self, victim: &Worker) {
        for (head, payload) in self.auxiliary.frames() {
            let mut answer = Vec::new();
            match head {
                Head { kind: MESSAGE, words: [ofi::OFFER, 0] } => {
                    let (offer, address) = Offer::read_from_prefix(&payload).unwrap();
                    self.victim = Some((self.endpoint.insert(address).unwrap(), offer.token));
                    (self.sent, answer) = (0, self.offer());
                }
                Head { kind: MESSAGE, words: [ofi::INSERTED, 0] } => {
                    let header = Header { class: ofi::TRIAL, ..Header::new_zeroed() };
                    self.send(victim, header, (head, vec![0; LONGEST_PAYLOAD]));
                }
                Head { kind: MESSAGE, .. } => {}
                _ => {
                    self.heard.extend(head.words);
                    continue;
                }
            }
            self.auxiliary.send(head, &answer, false);
        }
    }

    fn act(&mut self, victim: &Worker, action: Action) {
        let (head, payload) = match action {
            Action::Send { .. } | Action::Receive(_) => return,
            Action::WireUp => return self.wire_up(victim),
            Action::Frame(frame) => return self.send_in_turn(victim, self.frame(frame)),
            Action::Message { class, sequence, consumed, frame } => {
                let header = Header {
                    class: class % (ofi::RELEASE + 2),
                    sequence: self.sent.wrapping_add_signed((sequence % 300).into()).into(),
                    consumed: (i32::from(consumed / 32) as u32).into(),
                    ..Header::new_zeroed()
                };
                return self.send(victim, header, self.frame(frame));
            }
            Action::Ready { length, address, key, region, is_readable } => {
                let [address, key, region] = [address, key, region].map(|it| self.word(it).into());
                let length = (length.get() as u64).into();
                let body = OfiRkey { address, length, key, region, is_readable, is_writable: 0 };
                let rts =
                    frame::Rts { send: 0x1_0000_0001.into(), length, ..FromZeros::new_zeroed() };
                let payload =
                    [rts.as_bytes(), Rkey::new(ofi::RKEY_KIND, &body).as_bytes()].concat();
                return self
                    .send_in_turn(victim, (Head { kind: frame::RTS, words: [0; 2] }, payload));
            }
            Action::Step { step, has_failed, length } => {
                let mut payload = self.offer();
                // The address is whole or missing.
                if usize::from(length) <= size_of::<Offer>() {
                    payload.truncate(length.into());
                }
                (Head { kind: MESSAGE, words: [u64::from(step % 5), has_failed.into()] }, payload)
            }
            Action::Failover { acknowledged, why } => {
                (Head { kind: FAILOVER, words: [self.word(acknowledged), 0] }, why)
            }
            Action::Replay { number, frame, missing } => {
                let (Head { kind, words }, payload) = self.frame(frame);
                let header = ReplayHeader { number: self.word(number).into(), kind };
                let mut payload = [header.as_bytes(), &payload].concat();
                payload.truncate(payload.len().saturating_sub(missing.saturating_sub(240).into()));
                (Head { kind: REPLAY, words }, payload)
            }
            Action::Auxiliary(frame) => self.frame(frame),
        };
        self.auxiliary.send(head, &payload, false);
    }
}

pub fn play(input: &[u8]) {
    let Some((&start, input)) = input.split_first() else { return };
    let (victim, port) = (worker("ofi,tcp"), TcpListener::bind("127.0.0.1:0").unwrap());
    let to = Address::decode(victim.address()).unwrap();
    let mut own = impostor::address(&to, 0, &port);
    own.add(&OfiEntry { providers: u8::MAX });
    let mut peer = Peer::new(Impostor::connect(own.identity, &to, &victim));
    peer.auxiliary.send(Head { kind: ADDRESS, words: [0; 2] }, &own.encode(), false);
    let endpoint = victim.connect(&own.encode()).unwrap();
    // Most inputs begin on a path that works, and the others in the middle of the wire-up.
    until(&victim, || {
        peer.poll();
        peer.wire_up(&victim);
        match start % 4 {
            3 => peer.victim.map(drop),
            _ => endpoint.path().unwrap().starts_with("ofi").then_some(()),
        }
    });

    let (id, mut requests) = (endpoint.id(), Vec::new());
    for action in actions(input) {
        match action {
            Action::Send { length, is_synchronous: false } => {
                requests.push(victim.start_send(id, 0, vec![0; length.get()]));
            }
            Action::Send { length, .. } => {
                requests.push(victim.start_send_synchronous(id, 0, vec![0; length.get()]));
            }
            Action::Receive(length) => {
                requests
                    .push(victim.start_receive(Selector::key(0).from(id), vec![0; length.get()]));
            }
            other => peer.act(&victim, other),
        }
        for _ in 0..2 {
            peer.poll();
            take_turn(&victim);
        }
    }
    // Otherwise the worker waits for seconds, so few inputs leave without a word.
    if start < 240 {
        let release = Head { kind: 0, words: [ofi::ALL_MEMORY, 0] };
        peer.send(
            &victim,
            Header { class: ofi::RELEASE, ..Header::new_zeroed() },
            (release, vec![]),
        );
        peer.poll();
        take_turn(&victim);
    }
    drop(peer);
    until(&victim, || requests.iter().all(Request::is_complete).then_some(()));
}
