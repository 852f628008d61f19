//! A peer that speaks wire format 1 over TCP. It uses numbers, not the library's names for them.

use super::common::{LIMIT, pattern, worker};
use siphasher::sip128::SipHasher24;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;
use tagwire::internals::address::Address;
use tagwire::internals::key::RegionKey;
use tagwire::*;

struct Old {
    socket: TcpStream,
    unread: Vec<u8>,
    worker: Worker,
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn word(bytes: &[u8], index: usize) -> u64 {
    u64::from_le_bytes(bytes[8 * index..][..8].try_into().unwrap())
}

fn new_worker() -> Worker {
    worker(&[("transports", "tcp"), ("devices", "lo")])
}

/// Makes progress until `step` gives something.
fn until<T>(worker: &Worker, mut step: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + LIMIT;
    loop {
        if let Some(found) = step() {
            return found;
        }
        assert!(Instant::now() < deadline, "the worker hangs");
        worker.progress().unwrap();
    }
}

impl Old {
    fn connect(worker: Worker, to: &Address) -> Self {
        let proof = |signed: &[u8], previous: &[u8]| {
            let hasher = SipHasher24::new_with_key(&to.identity.secret);
            hasher.hash(&[signed, previous].concat()).as_bytes()
        };
        let greeting = |step: u8, previous: &[u8]| {
            let front = [&b"TWtc"[..], &[1, 0, 116, 0, step, 0, 0, 0]].concat();
            let signed = [&front[..], &[1; 16], &[0; 48], &[7; 16], &[0; 8]].concat();
            [&signed[..], &proof(&signed, previous)].concat()
        };
        let mut socket = TcpStream::connect(to.tcp[0].address).unwrap();
        socket.set_nodelay(true).and(socket.set_nonblocking(true)).unwrap();
        socket.write_all(&greeting(1, &[0; 16])).unwrap();
        let mut answer = [0; 116];
        until(&worker, || socket.read_exact(&mut answer).ok());
        assert_eq!(answer[..12], greeting(2, &[])[..12]);
        assert_eq!(answer[100..], proof(&answer[..100], &[7; 16]));
        socket.write_all(&greeting(3, &answer[76..92])).unwrap();
        Self { socket, unread: Vec::new(), worker }
    }

    /// Also gives the worker's name for it.
    fn greet() -> (Self, PeerId) {
        let worker = new_worker();
        let mut old = Self::connect(worker.clone(), &Address::decode(worker.address()).unwrap());
        old.say(1, [0, 0], b"");
        (old, worker.receive(Selector::key(0), &mut [], LIMIT).unwrap().peer)
    }

    fn say(&mut self, kind: u8, head: [u64; 2], payload: &[u8]) {
        let length = (payload.len() as u32).to_le_bytes();
        let frame = [&[kind, 0, 0, 0], &length[..], &words(&head), payload].concat();
        self.socket.write_all(&frame).unwrap();
    }

    /// The next frame's kind, words and payload.
    fn hear(&mut self) -> (u8, [u64; 2], Vec<u8>) {
        let Self { socket, unread, worker } = self;
        until(worker, || {
            _ = socket.read_to_end(unread);
            let length = 24 + (word(unread.get(..24)?, 0) >> 32) as usize;
            unread.get(..length)?;
            let frame: Vec<_> = unread.drain(..length).collect();
            Some((frame[0], [word(&frame, 1), word(&frame, 2)], frame[24..].into()))
        })
    }

    /// The payloads of so many bytes of frames with this kind and first word.
    fn gather(&mut self, kind: u8, first: u64, length: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        while bytes.len() < length {
            let (heard, head, payload) = self.hear();
            assert_eq!((heard, head), (kind, [first, 0]));
            bytes.extend(payload);
        }
        bytes
    }

    /// A standard send's key and data, by whichever protocol it comes.
    fn receive(&mut self) -> ([u64; 2], Vec<u8>) {
        let (kind, key, payload) = self.hear();
        let bytes = match kind {
            1 => payload,
            3 => self.gather(4, 0, word(&payload, 0) as usize),
            5 => {
                let (send, length) = (word(&payload, 0), word(&payload, 1));
                self.say(6, [send, 83], &[words(&[length, 0]), vec![0; 4]].concat());
                self.gather(7, 83, length as usize)
            }
            _ => panic!("a message opens with a frame of kind {kind}"),
        };
        (key, bytes)
    }
}

fn data(request: Request<Vec<u8>>) -> Vec<u8> {
    assert!(request.wait(LIMIT).unwrap());
    let completion = request.finish().unwrap();
    completion.result.unwrap();
    completion.data
}

#[test]
fn its_messages_arrive() {
    let (mut old, peer) = Old::greet();
    let worker = old.worker.clone();
    let post = || worker.start_receive(Selector::key(Key::new(5, 6)), vec![0; 4]);

    old.say(1, [5, 6], b"tiny");
    assert_eq!(data(post()), b"tiny");

    old.say(2, [5, 6], &[&words(&[77])[..], b"sync"].concat());
    assert_eq!(data(post()), b"sync");
    assert_eq!(old.hear(), (10, [77, 0], vec![]));

    old.say(3, [5, 6], &words(&[4]));
    old.say(4, [0, 0], b"pa");
    old.say(4, [0, 0], b"rt");
    assert_eq!(data(post()), b"part");

    old.say(5, [5, 6], &words(&[79, 4, 0]));
    old.say(11, [79, 0], b"");
    assert_eq!(old.hear(), (12, [79, 0], vec![]));

    let receive = post();
    old.say(5, [5, 6], &words(&[81, 4, 0]));
    let (kind, [send, handle], accept) = old.hear();
    assert_eq!((kind, send, accept.len(), word(&accept, 0)), (6, 81, 20, 4));
    old.say(7, [handle, 0], b"long");
    assert_eq!(data(receive), b"long");

    old.say(14, [0, 0], b"flow");
    assert_eq!(data(worker.start_receive_stream(peer, vec![0; 4], true)), b"flow");

    let (tell, told) = std::sync::mpsc::channel();
    worker.set_handler(9, move |_, message| tell.send(message).unwrap()).unwrap();
    old.say(0x81, [4, 9], b"headbody");
    let ActiveMessage { header, payload, .. } = until(&worker, || told.try_recv().ok());
    assert!(header == b"head" && matches!(payload, Payload::Bytes(bytes) if bytes == b"body"));
}

#[test]
fn it_understands_what_is_sent() {
    let (mut old, peer) = Old::greet();
    let (worker, key) = (old.worker.clone(), Key::new(5, 6));

    for length in [4, 30_000, 2 << 20] {
        let send = worker.start_send(peer, key, pattern(length));
        assert!(old.receive() == ([5, 6], data(send)), "{length} bytes");
    }

    let send = worker.start_send_synchronous(peer, key, b"sync".to_vec());
    let (kind, head, payload) = old.hear();
    assert_eq!((kind, head, &payload[8..]), (2, [5, 6], &b"sync"[..]));
    old.say(10, [word(&payload, 0), 0], b"");
    data(send);

    data(worker.start_send_active(peer, 9, b"head", b"body".to_vec()));
    assert_eq!(old.hear(), (0x81, [4, 9], b"headbody".into()));

    data(worker.start_send_stream(peer, b"flow".to_vec()));
    assert_eq!(old.hear(), (14, [0, 0], b"flow".into()));
}

#[test]
fn its_accesses_are_served() {
    let worker = new_worker();
    let region = worker.register(vec![0; 16], Rights::ALL).unwrap();
    let RegionKey { pass, service, .. } =
        RegionKey::decode(&region.key(Rights::ALL).unwrap()).unwrap();
    let mut old = Old::connect(worker, &service);
    let mut answer_to = |frames: &[(u8, [u64; 2], &[u8])]| {
        frames.iter().for_each(|&(kind, head, payload)| old.say(kind, head, payload));
        let (kind, [request, _], payload) = old.hear();
        (kind, request, payload)
    };

    assert_eq!(answer_to(&[(32, [pass, 8], &[40])]), (48, 1, vec![]));
    let rows = words(&[0, 1, 2, 3]);
    assert_eq!(answer_to(&[(33, [pass, 0], &rows), (34, [0, 0], b"ab")]), (48, 2, vec![]));
    assert_eq!(answer_to(&[(35, [pass, 0], &words(&[4]))]), (49, 3, b"a\0\0b".into()));
    let fetch_and_add = [&[0, 7, 1, 0, 0, 0, 1, 0], &words(&[2])[..]].concat();
    assert_eq!(answer_to(&[(36, [pass, 8], &fetch_and_add)]), (49, 4, words(&[40])));
    let out_of_bounds = [words(&[pass, 0]), vec![2]].concat();
    assert_eq!(answer_to(&[(32, [pass, 16], &[1])]), (51, 5, out_of_bounds));
    assert_eq!(region.read(8, 8).unwrap(), words(&[42]));
}
