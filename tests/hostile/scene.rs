//! A real worker among three impostors: a peer, an origin of accesses, and the peer's service.
//!
//! Whatever they send, the worker keeps to its buffers, and completes every request once they leave.

use super::impostor::{self, Impostor, take_turn, until, worker};
use arbitrary::{Arbitrary, Unstructured};
use std::net::TcpListener;
use std::time::Duration;
use tagwire::internals::address::Address;
use tagwire::internals::packed_rkey::PackedRkey;
use tagwire::internals::{Head, frame, rma};
use tagwire::*;

const MOST_ACTIONS: usize = 100;
const REGION_BYTES: usize = 100_000;
const SEALED: u8 = 0x5e;

#[derive(Arbitrary, Clone, Copy, Debug)]
enum Role {
    Peer,
    Origin,
    Service,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
enum Word {
    Zero,
    Small(u8),
    /// Counting back among those that the worker has sent, which has its handles.
    Heard(u8),
    Length(Length),
    Pass(u8),
    Negative(u8),
    Any(u64),
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Length(u8);

impl Length {
    pub fn get(self) -> usize {
        [0, 8, 1, 32, 1000, 4096, 20_000, REGION_BYTES, 300_000][usize::from(self.0) % 9]
    }
}

#[derive(Arbitrary, Debug)]
enum Action {
    Frame { from: Role, kind: u8, words: [Word; 2], body: Vec<Word>, tail: Tail },
    Send { key: u8, length: Length, is_synchronous: bool },
    Receive { key: u8, length: Length },
    Access { kind: u8, length: Length },
    Stream { is_sent: bool, length: Length },
    Listen(Role),
    Cancel(u8),
    Bytes { from: Role, bytes: Vec<u8> },
    Scribble { from: Role, segment: u8, line: u16, within: u8, bytes: Vec<u8> },
}

#[derive(Arbitrary, Debug)]
enum Tail {
    None,
    Bytes(Vec<u8>),
    Filler { length: Length, in_parts: bool },
}

/// The impostors, by role, and what the worker knows them by.
struct Cast {
    impostors: [Impostor; 3],
    remote: Remote,
    peer: Endpoint,
}

struct Scene {
    /// Once one is cut off, all come back under new names.
    cast: Option<Cast>,
    casts: u8,
    heard: [Vec<u64>; 3],
    requests: Vec<Request<Vec<u8>>>,
    /// The last may only be read.
    regions: [Region; 3],
    keys: [PackedRkey; 3],
    /// An impostor has written the worker's own doorbell or mailbox, and may so have silenced others.
    is_deafened: bool,
    victim: Worker,
    transport: &'static str,
    /// Where the impostors' addresses lead.
    port: TcpListener,
}

impl Scene {
    fn new(transport: &'static str) -> Self {
        let victim = worker(transport);
        victim.set_handler(0, |_, _| ()).unwrap();
        let regions = [
            victim.register(vec![0; REGION_BYTES], Rights::ALL).unwrap(),
            victim.allocate(REGION_BYTES, Rights::ALL).unwrap(),
            victim.register(vec![SEALED; REGION_BYTES], Rights::ALL).unwrap(),
        ];
        let key = |index: usize, rights| PackedRkey::decode(&regions[index].key(rights).unwrap());
        let keys = [key(0, Rights::ALL), key(1, Rights::ALL), key(2, Rights::READ)];
        let keys = keys.map(Result::unwrap);

        Self {
            cast: None,
            casts: 0,
            heard: [(); 3].map(|()| vec![1]),
            requests: Vec::new(),
            regions,
            keys,
            is_deafened: false,
            victim,
            transport,
            port: TcpListener::bind("127.0.0.1:0").unwrap(),
        }
    }

    fn new_cast(&mut self) -> Cast {
        self.casts += 1;
        let (victim, own) = (&self.victim, Address::decode(self.victim.address()).unwrap());
        let address = |role: Role| {
            impostor::address(&own, u16::from(self.casts) << 8 | role as u16, &self.port)
        };
        let impostors =
            [(Role::Peer, &own), (Role::Origin, &self.keys[0].service), (Role::Service, &own)]
                .map(|(role, to)| Impostor::connect(address(role).identity, to, victim));
        let [peer, _service] = [Role::Peer, Role::Service].map(|role| {
            let endpoint = victim.connect(&address(role).encode()).unwrap();
            until(victim, || endpoint.path().unwrap().starts_with(self.transport).then_some(()));
            endpoint
        });
        let (owner, length) = (address(Role::Peer).identity.id, 1 << 20);
        let forged = PackedRkey { owner, length, service: address(Role::Service), ..self.keys[0] };
        Cast { impostors, remote: peer.open(&forged.encode()).unwrap(), peer }
    }

    fn word(&self, role: Role, word: Word) -> u64 {
        let heard = &self.heard[role as usize];
        match word {
            Word::Zero => 0,
            Word::Small(number) => number.into(),
            Word::Heard(back) => heard[heard.len() - 1 - usize::from(back) % heard.len()],
            Word::Length(length) => length.get() as u64,
            Word::Pass(index) => self.keys[usize::from(index) % 3].rkey,
            Word::Negative(number) => !u64::from(number),
            Word::Any(number) => number,
        }
    }

    fn frame(
        &self,
        from: Role,
        kind: u8,
        words: [Word; 2],
        body: &[Word],
        tail: &Tail,
    ) -> (Head, Vec<u8>) {
        let kind = match from {
            _ if kind >= 64 => kind,
            Role::Peer => frame::EAGER + kind % frame::UNMATCHED,
            Role::Origin => rma::PUT + kind % 10,
            Role::Service => rma::ACK + kind % 6,
        };
        let mut payload: Vec<_> =
            body.iter().flat_map(|&word| self.word(from, word).to_le_bytes()).collect();
        match tail {
            Tail::None => {}
            Tail::Bytes(bytes) => payload.extend(bytes),
            Tail::Filler { length, .. } => payload.resize(payload.len() + length.get(), 1),
        }
        (Head { kind, words: words.map(|word| self.word(from, word)) }, payload)
    }

    fn access(&self, remote: &Remote, kind: u8, data: Vec<u8>) -> Request<Vec<u8>> {
        let (victim, at) = (&self.victim, remote.at(0));
        let add = Update::new(Operator::Add, Element::Uint8).unwrap();
        match kind % 5 {
            0 => victim.start_get(at, data),
            1 => victim.start_put(at, data, None),
            2 => victim.start_fetch_accumulate(at, add, data),
            3 => victim.start_accumulate(at, add, data),
            _ => victim.start_put(at, data, Some(remote.signal(0, Operator::Add, 1))),
        }
    }

    fn act(&mut self, cast: &mut Cast, action: Action) {
        let (victim, peer, data) = (&self.victim, cast.peer.id(), |it: Length| vec![0; it.get()]);
        let request = match action {
            Action::Send { key, length, is_synchronous: false } => {
                victim.start_send(peer, u64::from(key), data(length))
            }
            Action::Send { key, length, .. } => {
                victim.start_send_synchronous(peer, u64::from(key), data(length))
            }
            Action::Receive { key, length } => {
                let selector = Selector::key(u64::from(key)).masked(u64::from(key / 4).into());
                victim.start_receive(selector.from(peer), data(length))
            }
            Action::Access { kind, length } => self.access(&cast.remote, kind, data(length)),
            Action::Stream { is_sent: true, length } => {
                victim.start_send_stream(peer, data(length))
            }
            Action::Stream { length, .. } => victim.start_receive_stream(peer, data(length), true),
            Action::Cancel(back) => {
                return drop(self.requests.iter().rev().nth(back.into()).map(Request::cancel));
            }
            Action::Frame { from, kind, words, body, tail } => {
                let (head, payload) = self.frame(from, kind, words, &body, &tail);
                let in_parts = matches!(tail, Tail::Filler { in_parts: true, .. });
                return cast.impostors[from as usize].send(head, &payload, in_parts);
            }
            Action::Listen(role) => {
                return self.heard[role as usize].extend(cast.impostors[role as usize].listen());
            }
            Action::Bytes { from, bytes } => return cast.impostors[from as usize].send_raw(&bytes),
            Action::Scribble { from, segment, line, within, bytes } => {
                self.is_deafened |= segment % 4 == 3;
                let line = if line % 2 == 0 { line / 2 % 64 } else { line / 2 };
                let offset = usize::from(line) * 64 + usize::from(within % 64);
                return cast.impostors[from as usize].scribble(segment.into(), offset, &bytes);
            }
        };
        self.requests.push(request);
    }

    fn finish(mut self) {
        self.cast = None;
        until(&self.victim, || self.requests.iter().all(Request::is_complete).then_some(()));
        assert!(self.regions[2].read(0, REGION_BYTES).unwrap() == [SEALED; REGION_BYTES]);
        if self.is_deafened {
            return;
        }
        let honest = worker(self.transport);
        let [to, from] = [(&honest, &self.victim), (&self.victim, &honest)]
            .map(|(one, other)| one.connect(other.address()).unwrap());
        let receive = self.victim.start_receive(Selector::key(1).from(from.id()), vec![0; 2]);
        let _send = honest.start_send(to.id(), 1, b"hi".to_vec());
        until(&honest, || receive.wait(Duration::ZERO).unwrap().then_some(()));
        assert_eq!(receive.finish().unwrap().data, b"hi");
    }
}

#[cfg(test)]
pub fn cut_off_the_peer_alone(transport: &'static str) {
    let mut scene = Scene::new(transport);
    let mut cast = scene.new_cast();
    cast.impostors[Role::Peer as usize].send(Head { kind: 99, words: [0; 2] }, &[], false);
    until(&scene.victim, || cast.impostors[Role::Service as usize].is_cut_off().then_some(()));
    scene.finish();
}

/// The input as a list of actions.
pub fn actions<'a, T: Arbitrary<'a>>(input: &'a [u8]) -> impl Iterator<Item = T> {
    let mut choices = Unstructured::new(input);
    std::iter::from_fn(move || choices.arbitrary().ok().filter(|_| !choices.is_empty()))
        .take(MOST_ACTIONS)
}

pub fn play(transport: &'static str, input: &[u8]) {
    let mut scene = Scene::new(transport);
    for action in actions(input) {
        if scene.is_deafened && scene.cast.is_none() {
            break;
        }
        let mut cast = scene.cast.take().unwrap_or_else(|| scene.new_cast());
        scene.act(&mut cast, action);
        take_turn(&scene.victim);
        scene.cast = Some(cast).filter(|cast| !cast.impostors.iter().any(Impostor::is_cut_off));
    }
    scene.finish();
}
