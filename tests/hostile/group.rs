//! A real worker in a group whose other members are impostors.
//!
//! Whatever they send, each of its collectives ends once they leave.

use super::impostor::{self, Impostor, take_turn, until, worker};
use super::scene::{Length, actions};
use arbitrary::Arbitrary;
use std::net::TcpListener;
use tagwire::internals::address::Address;
use tagwire::internals::group::{Context, HANDLER, Locality, MessageHeader};
use tagwire::internals::hello::{SegmentKey, SegmentPacket};
use tagwire::internals::{Head, frame};
use tagwire::{Arrays, Collective, Group, Operator, Request};
use zerocopy::{FromBytes, IntoBytes};

const HEADER_BYTES: usize = size_of::<MessageHeader>();

#[derive(Arbitrary, Debug)]
enum Action {
    Start {
        kind: u8,
        root: u8,
        length: Length,
    },
    /// A message with the true header.
    Data {
        from: u8,
        payload: Payload,
    },
    /// The members' localities, which the set-up waits for first. There is one for each impostor.
    Locate([Place; 3]),
    Forge {
        from: u8,
        kind: u8,
        header: Header,
        payload: Payload,
    },
    /// An answer to a long message. Its words count back among those that the worker has sent.
    Answer {
        from: u8,
        kind: u8,
        words: [u8; 2],
        payload: Payload,
    },
    /// A segment's file comes over the worker's socket.
    Offer {
        from: u8,
        key: Key,
    },
}

#[derive(Arbitrary, Debug)]
struct Header {
    is_of_another_group: bool,
    sender: u8,
    failure: u8,
    culprit: u32,
    missing: u8,
}

#[derive(Arbitrary, Debug)]
enum Payload {
    Zeros(u8),
    Filler(Length),
    Places(Vec<Place>),
    Key(Key),
    Bytes(Vec<u8>),
}

#[derive(Arbitrary, Clone, Copy, Debug)]
struct Place {
    /// Half of the values stand for the worker's own host.
    host: u8,
    node: u32,
    cache: u32,
    is_enrolled: u8,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
struct Key {
    is_of_sender: bool,
    pages: u8,
    offset: Option<u64>,
    length: u64,
    descriptor: u8,
}

struct Member {
    rank: u32,
    address: Address,
    impostor: Impostor,
}

/// What the impostors have learnt from the worker's frames.
#[derive(Default)]
struct Heard {
    context: Context,
    host: Option<u64>,
    words: Vec<u64>,
}

impl Heard {
    fn note(&mut self, head: Head, payload: &[u8]) {
        self.words.extend(head.words);
        let mut rest = payload;
        if head.words[1] == HANDLER
            && let Ok((header, data)) = MessageHeader::read_from_prefix(payload)
        {
            (self.context, rest) = (header.context, data);
        }
        self.words.extend(rest.first_chunk().map(|&it| u64::from_le_bytes(it)));
        self.host = self.host.or(Locality::read_from_bytes(rest).ok().map(|it| it.host.get()));
    }

    fn word(&self, back: u8) -> u64 {
        self.words.iter().rev().nth(back.into()).copied().unwrap_or(back.into())
    }

    fn bytes(&self, from: &Member, payload: Payload) -> Vec<u8> {
        let locality = |Place { host, node, cache, is_enrolled }| {
            let host = self.host.filter(|_| host % 2 == 0).unwrap_or(u64::from(host / 2));
            Locality { host: host.into(), node: node.into(), cache: cache.into(), is_enrolled }
        };
        match payload {
            Payload::Zeros(length) => vec![0; length.into()],
            Payload::Filler(length) => vec![1; length.get().min(16_000)],
            Payload::Places(places) => {
                places.into_iter().map(locality).collect::<Vec<_>>().as_bytes().into()
            }
            Payload::Key(key) => from.key(key).as_bytes().into(),
            Payload::Bytes(bytes) => bytes,
        }
    }
}

impl Member {
    fn key(&self, key: Key) -> SegmentKey {
        SegmentKey {
            file: if key.is_of_sender { self.address.identity.id } else { [1; 16] },
            offset: key.offset.unwrap_or(u64::from(key.pages) << 12).into(),
            length: key.length.into(),
            descriptor: u32::from(key.descriptor).into(),
        }
    }

    fn send(&mut self, kind: u8, header: &[u8], payload: &[u8]) {
        let head = Head { kind: frame::ACTIVE + kind, words: [header.len() as u64, HANDLER] };
        self.impostor.send(head, &[header, payload].concat(), false);
    }

    fn send_data(&mut self, heard: &Heard, payload: Payload) {
        let (sender, culprit) = (self.rank.into(), 0.into());
        let header = MessageHeader { context: heard.context, sender, failure: 0, culprit };
        self.send(frame::EAGER, header.as_bytes(), &heard.bytes(self, payload));
    }
}

fn start(group: &Group, kind: u8, root: usize, length: usize) -> Request<Arrays<f32>> {
    let (operator, counts, all) = (Operator::Add, None, length * group.size());
    let (collective, input, output) = match kind % 10 {
        0 => (Collective::Allreduce { operator }, length, length),
        1 => (Collective::Barrier, 0, 0),
        2 => (Collective::Broadcast { root }, 0, length),
        3 => (Collective::Gather { root, counts }, length, all),
        4 => (Collective::Scatter { root, counts }, all, length),
        5 => (Collective::Allgather { counts }, length, all),
        6 => (Collective::Alltoall { counts: None }, all, all),
        7 => (Collective::Reduce { operator, root }, length, length),
        8 => (Collective::ReduceScatter { operator, counts }, all, length),
        _ => (Collective::Scan { operator }, length, length),
    };
    group.start(collective, vec![1.0; input], vec![0.0; output])
}

pub fn play(transport: &'static str, input: &[u8]) {
    let Some((&[size, rank], input)) = input.split_first_chunk() else { return };
    let (size, victim) = (2 + size % 3, worker(transport));
    let (rank, port) = (rank % size, TcpListener::bind("127.0.0.1:0").unwrap());
    let to = Address::decode(victim.address()).unwrap();
    let (mut members, mut endpoints) = (Vec::new(), Vec::new());
    for other in 0..size {
        if other == rank {
            endpoints.push(victim.connect(victim.address()).unwrap());
            continue;
        }
        let address = impostor::address(&to, other.into(), &port);
        let impostor = Impostor::connect(address.identity, &to, &victim);
        let endpoint = victim.connect(&address.encode()).unwrap();
        until(&victim, || endpoint.path().unwrap().starts_with(transport).then_some(()));
        endpoints.push(endpoint);
        members.push(Member { rank: other.into(), address, impostor });
    }
    let peers: Vec<_> = endpoints.iter().map(|endpoint| endpoint.id()).collect();
    let (group, mut heard) = (victim.group(&peers, 1).unwrap(), Heard::default());
    // A sum of floats starts the set-up, whose first message gives the group's context away.
    let mut requests = vec![start(&group, 0, 0, 1)];
    until(&victim, || {
        members
            .iter_mut()
            .flat_map(|it| it.impostor.frames())
            .for_each(|it| heard.note(it.0, &it.1));
        heard.host
    });

    for action in actions(input) {
        let count = members.len();
        let pick = |from: u8| usize::from(from) % count;
        match action {
            Action::Start { kind, root, length } => {
                requests.push(start(&group, kind, (root % size).into(), length.get() / 32));
            }
            Action::Data { from, payload } => members[pick(from)].send_data(&heard, payload),
            Action::Locate(places) => {
                for (member, place) in members.iter_mut().zip(places) {
                    member.send_data(&heard, Payload::Places(vec![place]));
                }
            }
            // Most of these end the connection or the group, so few are sent.
            Action::Forge { from, kind, header, payload } if kind >= 192 => {
                let forged = MessageHeader {
                    context: if header.is_of_another_group {
                        [header.sender; 16]
                    } else {
                        heard.context
                    },
                    sender: u32::from(header.sender).into(),
                    failure: header.failure,
                    culprit: header.culprit.into(),
                };
                let length = HEADER_BYTES - usize::from(header.missing.saturating_sub(240));
                let kinds = [frame::EAGER, frame::SYNCHRONOUS, frame::FIRST, frame::RTS];
                let member = &mut members[pick(from)];
                let payload = heard.bytes(member, payload);
                member.send(kinds[usize::from(kind) % 4], &forged.as_bytes()[..length], &payload);
            }
            Action::Answer { from, kind, words, payload } if kind >= 192 => {
                let head = Head {
                    kind: kind % (frame::UNMATCHED + 1),
                    words: words.map(|it| heard.word(it)),
                };
                let member = &mut members[pick(from)];
                member.impostor.send(head, &heard.bytes(member, payload), false);
            }
            Action::Offer { from, key } if transport == "shm" => {
                let member = &mut members[pick(from)];
                let packet =
                    SegmentPacket { sender: member.address.identity.id, key: member.key(key) };
                member.impostor.send_raw(packet.as_bytes());
            }
            _ => {}
        }
        take_turn(&victim);
        members
            .iter_mut()
            .flat_map(|it| it.impostor.frames())
            .for_each(|it| heard.note(it.0, &it.1));
    }
    drop(members);
    until(&victim, || requests.iter().all(Request::is_complete).then_some(()));
}
