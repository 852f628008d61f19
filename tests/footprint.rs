//! The heap that a real worker holds for each peer, and the work of using a few peers among many.

mod common;

use common::*;
use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use tagwire::internals::address::{Address, Identity};
use tagwire::internals::entries::{FileAddress, ShmEntry, TcpEntry};
use tagwire::internals::verbs::VerbsEntry;
use tagwire::*;

const RANKS: usize = 100_000;
const MOST_UNUSED_BYTES: i64 = 256;

/// The tests take turns, since one counts the whole process's descriptors.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn bytes_each(count: usize, work: impl FnOnce()) -> i64 {
    allocation_counter::measure(work).bytes_current / count as i64
}

fn noise(seed: impl Hash) -> [u8; 16] {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    let low = hasher.finish();
    low.hash(&mut hasher);
    (u128::from(hasher.finish()) << 64 | u128::from(low)).to_le_bytes()
}

/// The address of a rank in a job of 128 to a host. It is never connected to.
fn address_of(rank: usize) -> Vec<u8> {
    let (host, pid) = (rank as u32 / 128, u32::from(noise(rank)[0]) * 9973 + rank as u32);
    let name = format!("rank {rank} (pid {pid})");
    let identity = Identity::new(noise((rank, "id")), noise((rank, "secret")), &name).unwrap();
    let mut address = Address::of_caller(identity);
    address.place.host = noise((host, "host"));
    address.place.network = 4_026_531_840.into();
    address.place.user = 1000.into();
    let pid_namespace = 4_026_531_836.into();
    let file = FileAddress { pid_namespace, pid: pid.into(), descriptor: 23.into() };
    address.add(&ShmEntry::new(Some(rank as u32 / 16 % 8), None, file));
    let interface = u128::from_le_bytes(noise((host, "card"))) >> 64;
    let places: [IpAddr; 3] = [
        Ipv4Addr::from(0x7f01_0000 + host).into(),
        Ipv4Addr::from(0x7f02_0000 + host).into(),
        Ipv6Addr::from(0x2001_0db8 << 96 | interface).into(),
    ];
    for place in places {
        let [low, high, ..] = noise((rank, place));
        address.add(&TcpEntry::new((place, u16::from_le_bytes([low, high])).into(), 100_000));
    }
    address.add(&VerbsEntry { has_infiniband: 1, has_ethernet: 0 });
    address.encode()
}

/// Also returns the bytes that the worker took for these endpoints.
fn open_unused(worker: &Worker, count: usize) -> (Vec<Endpoint>, i64) {
    let mut endpoints = Vec::with_capacity(count);
    let open = |rank| worker.connect(&address_of(rank)).unwrap();
    let bytes = bytes_each(1, || endpoints.extend((0..count).map(open)));
    (endpoints, bytes)
}

fn send(from: &Worker, endpoint: &Endpoint, to: &Worker, length: usize) {
    let send = from.start_send(endpoint.id(), 1, vec![0u8; length]);
    let receive = to.start_receive(Selector::key(1), vec![0u8; length]);
    drive(&[from, to], || send.is_complete() && receive.is_complete());
    receive.finish().unwrap().result.unwrap();
}

/// Questions, flushes and groups leave an endpoint unused.
#[test]
fn an_endpoint_that_is_not_used_takes_little() {
    let _alone = alone();
    let worker = worker(&[("devices", "lo")]);
    let (endpoints, opened) = open_unused(&worker, RANKS);
    let asked = bytes_each(1, || {
        let own = worker.connect(worker.address()).unwrap();
        let members: Vec<_> = endpoints.iter().chain([&own]).map(Endpoint::id).collect();
        assert_eq!(worker.group(&members, 1).unwrap().rank(), RANKS);
        for (rank, endpoint) in endpoints.iter().enumerate().step_by(10) {
            assert_eq!(worker.connect(&address_of(rank)).unwrap().id(), endpoint.id());
            assert_eq!(endpoint.path().unwrap(), "not connected yet");
            assert_eq!(worker.traffic(endpoint.id()).unwrap(), Traffic::default());
            worker.fence(Some(endpoint.id())).unwrap();
            worker.flush(Some(endpoint.id()), LIMIT).unwrap();
        }
        worker.flush(None, LIMIT).unwrap();
        worker.progress().unwrap();
    });
    let [each, in_all] = [opened, opened + asked].map(|bytes| bytes / RANKS as i64);
    let length = address_of(0).len();
    println!(
        "an unused endpoint takes {each} bytes for an address of {length}, {in_all} in a group"
    );
    assert!((1..MOST_UNUSED_BYTES).contains(&in_all));
}

/// What the process has open. A thread's `eventfd` or `epoll` belongs to no peer, and is left out.
fn descriptors() -> BTreeSet<(PathBuf, PathBuf)> {
    let paths = std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let open = paths.filter_map(|path| Some((path.read_link().ok()?, path)));
    open.filter(|(target, _)| !target.starts_with("/proc"))
        .filter(|(target, _)| !target.to_string_lossy().starts_with("anon_inode"))
        .collect()
}

/// What both ends take for a first message each way, between a worker and each of a few peers.
#[derive(Debug)]
struct Wireup {
    descriptors: usize,
    allocations: u64,
    /// This is the heap that they keep, with that of the unused endpoints.
    bytes: i64,
}

fn wire_up(transport: &str, used: usize, unused: usize) -> Wireup {
    let hub = worker(&[("transports", "shm,tcp"), ("devices", "lo")]);
    let settings = [("transports", transport), ("devices", "lo")];
    let peers: Vec<_> = (0..used).map(|_| worker(&settings)).collect();
    let (_unused, bytes) = open_unused(&hub, unused);
    let (before, mut endpoints) = (descriptors(), Vec::with_capacity(used));
    let heap = allocation_counter::measure(|| {
        for (number, peer) in peers.iter().enumerate() {
            let [out, back] = [hub.connect(peer.address()), peer.connect(hub.address())];
            let [out, back] = [out.unwrap(), back.unwrap()];
            // Half of the endpoints are first used by the hub, and half by the peer's contact.
            let mut ways = [(&hub, &out, peer), (peer, &back, &hub)];
            ways.rotate_left(number % 2);
            ways.into_iter().for_each(|(from, endpoint, to)| send(from, endpoint, to, 8));
            assert!(out.path().unwrap().starts_with(transport));
            endpoints.push([out, back]);
        }
    });
    Wireup {
        descriptors: descriptors().difference(&before).count(),
        allocations: heap.count_total,
        bytes: bytes + heap.bytes_current,
    }
}

/// The used peers are opened last, so they have the highest indices.
#[test]
fn unused_endpoints_add_no_work_to_a_wire_up() {
    const USED: usize = 16;
    let _alone = alone();
    for transport in ["shm", "tcp"] {
        let [few, many] = [0, RANKS].map(|unused| wire_up(transport, USED, unused));
        let each = (many.bytes - few.bytes) / RANKS as i64;
        println!("{USED} {transport} peers alone: {few:?}\n    among {RANKS} unused: {many:?}");
        println!("    an unused endpoint then takes {each} bytes");
        assert_eq!(many.descriptors, few.descriptors);
        // The number of polls varies, and some of them allocate.
        assert!(many.allocations < few.allocations * 3 / 2);
        assert!((1..MOST_UNUSED_BYTES).contains(&each));
    }
}

/// After a message of each protocol, each way.
#[test]
fn a_connection_takes_little() {
    const PEERS: usize = 64;
    let _alone = alone();
    for (transport, most) in [("shm", 6000), ("tcp", 9000)] {
        let settings = [("transports", transport), ("devices", "lo")];
        let (hub, peers) = (worker(&settings), [(); PEERS].map(|()| worker(&settings)));
        let mut endpoints = Vec::with_capacity(2 * PEERS);
        let each = bytes_each(2 * PEERS, || {
            for (from, to) in peers.iter().flat_map(|peer| [(&hub, peer), (peer, &hub)]) {
                let endpoint = from.connect(to.address()).unwrap();
                for length in LENGTHS {
                    send(from, &endpoint, to, length);
                }
                endpoints.push(endpoint);
            }
        });
        println!("each end of a {transport} connection takes {each} bytes");
        assert!((1..most).contains(&each));
    }
}
