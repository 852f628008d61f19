//! Puts, gets, signals, fences and flushes, and the accesses that are refused.

mod common;

use common::*;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};
use tagwire::*;

const PEERS: [Path; 3] = [Path::Shm, Path::Cma, Path::Tcp];
/// Long enough for a waiting worker to fall asleep.
const DOZE: Duration = Duration::from_millis(40);

#[test]
fn every_length_arrives_and_nothing_beside_it_changes() {
    // Around a frame, a piece, a direct copy, and the longest request.
    let edges = [3, 6, 12, 13, 14, 15, 16, 18].map(|power| 1usize << power);
    let mut lengths: Vec<_> = edges.iter().flat_map(|&edge| edge - 1..=edge + 1).collect();
    lengths.extend([0, 1, 2 << 20, (2 << 20) + 1, 4 << 20, (4 << 20) + 1]);
    let source = pattern(5 << 20);
    on_each_link(move |link| {
        let (region, remote) = link.expose(source.len());
        for (round, &length) in lengths.iter().enumerate() {
            let data = &source[round..][..length];
            let expected = [&[0xaa; 3], data, &region.read(3 + length, 8).unwrap()].concat();
            region.write(0, &[0xaa; 3]).unwrap();
            link.put(remote.at(3), data.to_vec()).unwrap();
            assert!(region.read(0, expected.len()).unwrap() == expected, "a put of {length}");
            assert!(link.get(remote.at(3), vec![0; length]).unwrap() == data, "a get of {length}");
        }
    });
}

/// Puts and gets through one layout. `wrap` lays bytes out in it, and `unwrap` undoes that.
fn round_trip<D: Layout>(
    (link, region, at): (&Link, &Region, Location),
    length: usize,
    wrap: impl Fn(Vec<u8>) -> D,
    unwrap: impl Fn(D) -> Vec<u8>,
) {
    let (data, mut expected) = (pattern(length), vec![0; region.length()]);
    region.write(0, &expected).unwrap();
    offsets(at, length).into_iter().zip(&data).for_each(|(offset, &byte)| expected[offset] = byte);
    link.put(at, wrap(data.clone())).unwrap();
    let what = std::any::type_name::<D>();
    assert!(contents(region) == expected, "a put of {length} bytes from {what}");
    let fetched = unwrap(link.get(at, wrap(vec![0; length])).unwrap());
    assert!(fetched == data, "a get of {length} bytes into {what}");
}

fn in_pieces(bytes: Vec<u8>) -> Vec<Vec<u8>> {
    bytes.chunks(1001).flat_map(|piece| [piece.to_vec(), Vec::new()]).collect()
}

fn with_gaps(bytes: Vec<u8>) -> Strided {
    let spread = bytes.chunks(6).flat_map(|block| [block, &[0xee]].concat()).collect();
    Strided::new(spread, 0, 6, &[dimension(bytes.len() / 6, 7)]).unwrap()
}

fn without_gaps(data: Strided) -> Vec<u8> {
    assert!(data.bytes().chunks(7).all(|block| block[6] == 0xee));
    data.bytes().chunks(7).flat_map(|block| &block[..6]).copied().collect()
}

#[test]
fn each_layout_meets_each_shape() {
    on_each_link(|link| {
        for (block, count) in [(5, 2), (3, 500), (9000, 2)] {
            let (length, step) = (6 * block * count, block as i64 + 2);
            let row = step * count as i64 + 1;
            let (region, remote) = link.expose(6 * row as usize + 8);
            let span = |index: i64| Span { offset: -index * step, length: block as u64 };
            let mut spans: Vec<_> = (0..6 * count as i64).map(span).collect();
            spans.insert(1, Span { offset: 1 << 40, length: 0 });
            let levels = [dimension(count, step), dimension(3, -row), dimension(2, 3 * row)];
            let joined = [dimension(count, block as i64), dimension(1, -1), dimension(6, row)];
            for at in [
                remote.at(5),
                remote.shaped((6 * count as i64 * step - step) as u64, Shape::Spans(&spans)),
                remote.shaped(2 * row as u64, Shape::Strided { block, dimensions: &levels }),
                remote.shaped(1, Shape::Strided { block, dimensions: &joined }),
            ] {
                let place = (&link, &region, at);
                round_trip(place, length, |bytes| bytes, |bytes| bytes);
                round_trip(place, length, in_pieces, |pieces| pieces.concat());
                round_trip(place, length, with_gaps, without_gaps);
                round_trip(place, length, |bytes| tape(bytes, usize::MAX), |it| it.packer.bytes);
            }
        }
    });
}

#[test]
fn more_accesses_than_may_be_awaited_all_complete() {
    on_each_link(|link| {
        let (data, (region, remote)) = (pattern(1000 * 100), link.expose(1000 * 100));
        for (index, part) in data.chunks(100).enumerate() {
            link.origin.start_put(remote.at(100 * index as u64), part.to_vec(), None);
        }
        link.flush().unwrap();
        assert!(contents(&region) == data);
        let get = |index: u64| link.origin.start_get(remote.at(100 * index), vec![0u8; 100]);
        let gets: Vec<_> = (0..1000).map(get).collect();
        link.flush().unwrap();
        assert!(gets.into_iter().flat_map(|get| get.finish().unwrap().data).eq(data));
    });
}

#[test]
fn a_pointer_is_given_where_memory_is_mapped() {
    on_each_link(|link| {
        let (region, remote) = link.expose(100);
        let RemoteInfo { address, length, rights, .. } = remote.info().unwrap();
        assert_eq!((address, length, rights), (region.as_ptr() as u64, 100, Rights::ALL));
        assert!(link.memory == Memory::Registered || address % 4096 == 0);
        let pointer = remote.pointer(Duration::MAX).unwrap();
        assert_eq!(pointer.is_some(), link.is_mapped());
        if let Some(pointer) = pointer {
            region.write(0, &[3]).unwrap();
            // SAFETY: both bytes are in the region, and nothing else uses it now.
            unsafe { pointer.add(99).write(pointer.read() + 4) };
            assert_eq!(region.read(99, 1).unwrap(), [7]);
        }
    });
}

fn copied(link: &Link) -> [u64; 2] {
    let counters = link.origin.counters().unwrap();
    [counters.bytes_written, counters.bytes_read]
}

#[test]
fn direct_copies_happen_only_where_they_should() {
    limited(|| {
        for (path, memory) in PEERS.into_iter().flat_map(|path| MEMORIES.map(|it| (path, it))) {
            let link = Link::new(path, memory, "always");
            let (_region, remote) = link.expose(3 * LARGE);
            link.put(remote.at(0), vec![1; 3 * LARGE]).unwrap();
            link.get(remote.at(1), vec![0; LARGE]).unwrap();
            let is_direct = (path, memory) == (Path::Cma, Memory::Registered);
            for (copied, length) in copied(&link).into_iter().zip([3 * LARGE, LARGE]) {
                // The target copies half of it, unless it is known to be away.
                let expected = if is_direct { length / 2..=length } else { 0..=0 };
                assert!(expected.contains(&(copied as usize)), "{copied} of {length}");
            }
        }
    });
}

#[test]
fn a_target_that_is_away_is_reached_by_direct_copies() {
    limited(|| {
        let link = Link::new(Path::Cma, Memory::Registered, "auto");
        let (region, remote) = link.expose(LARGE);
        let is_direct = (0..2000).any(|round| {
            let data = link.put(remote.at(0), vec![round as u8; LARGE]).unwrap();
            assert!(link.get(remote.at(0), vec![0; LARGE]).unwrap() == data);
            assert!(contents(&region) == data);
            !copied(&link).contains(&0)
        });
        assert!(is_direct, "{:?} bytes were written and read", copied(&link));
    });
}

#[test]
fn a_signal_follows_all_of_its_data() {
    on_each_link(|link| {
        for flag_memory in MEMORIES {
            let (region, remote) = link.expose(LARGE);
            let flag = flag_memory.expose(&link.target, 16);
            let flag_remote = link.open(&flag, Rights::ATOMIC);
            for (round, length) in (1..).zip([0].into_iter().chain(LENGTHS)) {
                let data = vec![round as u8; length];
                std::thread::scope(|scope| {
                    scope.spawn(|| {
                        assert!(flag.wait_for_signal(8, Duration::MAX, |it| it == round).unwrap());
                        let tail = length.saturating_sub(1)..length;
                        assert_eq!(region.read(tail.start, tail.len()).unwrap(), data[tail]);
                        assert!(region.read(0, length).unwrap() == data);
                    });
                    let signal = Some(flag_remote.signal(8, Operator::Add, 1));
                    link.complete(link.origin.start_put(remote.at(0), data.clone(), signal))
                        .unwrap();
                });
            }
        }
    });
}

#[test]
fn a_signal_wakes_a_sleeping_target() {
    on_each_link(|link| {
        let (region, remote) = link.expose(16);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                assert!(region.wait_for_signal(0, Duration::MAX, |count| count == 2).unwrap());
                assert_eq!(region.read(8, 8).unwrap(), [2; 8]);
            });
            // The target falls asleep again after the first.
            for round in 1..=2 {
                std::thread::sleep(DOZE);
                let signal = Some(remote.signal(0, Operator::Swap, round.into()));
                link.complete(link.origin.start_put(remote.at(8), vec![round; 8], signal)).unwrap();
            }
        });
    });
}

#[test]
fn a_bad_signal_stops_its_put() {
    on_each_link(|link| {
        let (region, remote) = link.expose(16);
        let no_atomics = link.open(&region, Rights::WRITE);
        for (signal, expected) in [
            (remote.signal(9, Operator::Add, 1), ErrorKind::OutOfBounds),
            (no_atomics.signal(8, Operator::Add, 1), ErrorKind::Forbidden),
            (remote.signal(8, Operator::Read, 1), ErrorKind::InvalidArgument),
            (remote.signal(8, Operator::CompareSwap, 1), ErrorKind::InvalidArgument),
        ] {
            let put = link.origin.start_put(remote.at(0), vec![1; 8], Some(signal));
            assert_eq!(kind(link.complete(put)), expected);
        }
        if link.path != Path::Own {
            let (_region, foreign) = link_to_a_third(&link).expose(8);
            let signal = Some(foreign.signal(0, Operator::Add, 1));
            let put = link.origin.start_put(remote.at(0), vec![1; 8], signal);
            assert!(link.complete(put).unwrap_err().to_string().contains("another owner"));
        }
        assert_eq!(contents(&region), [0; 16]);
    });
}

/// From the same origin to a new target.
fn link_to_a_third(link: &Link) -> Link {
    let (origin, target) = (link.origin.clone(), worker(&[("devices", "lo")]));
    Link { to: origin.connect(target.address()).unwrap(), origin, target, ..*link }
}

#[test]
fn a_fence_orders_accesses_that_go_different_ways() {
    const LENGTH: usize = 100_000;
    on_each_link(|link| {
        let (origin, (region, remote)) = (&link.origin, link.expose(LENGTH + 2));
        for round in 0..20u8 {
            let fence = || origin.fence((round % 2 == 0).then(|| link.to.id())).unwrap();
            // Packed data is never copied directly, and misaligned elements are never mapped.
            origin.start_put(remote.at(1), tape(vec![round; LENGTH], usize::MAX), None);
            fence();
            let add = update(Operator::Add, Element::Uint16);
            origin.start_accumulate(remote.at(1), add, vec![1; LENGTH]);
            fence();
            let plain = origin.start_get(remote.at(1), vec![0; LENGTH]);
            let packed = origin.start_get(remote.at(1), tape(vec![0; LENGTH], usize::MAX));
            fence();
            link.put(remote.at(1), vec![!round; LENGTH]).unwrap();
            assert!(plain.finish().unwrap().data == [round + 1; LENGTH]);
            assert!(packed.finish().unwrap().data.packer.bytes == [round + 1; LENGTH]);
            assert!(region.read(1, LENGTH).unwrap() == [!round; LENGTH]);
        }
    });
}

#[test]
fn a_flush_of_the_worker_covers_every_target() {
    limited(|| {
        for (path, memory) in PEERS.into_iter().flat_map(|path| MEMORIES.map(|it| (path, it))) {
            let first = Link::new(path, memory, "auto");
            first.origin.flush(None, Duration::ZERO).unwrap();
            let links = [link_to_a_third(&first), link_to_a_third(&first), first];
            let (origin, data) = (&links[0].origin, pattern(LARGE));
            let exposed = links.each_ref().map(|link| link.expose(LARGE));
            for (_, remote) in &exposed {
                origin.start_put(remote.at(0), data.clone(), None);
            }
            origin.flush(None, Duration::MAX).unwrap();
            assert!(exposed.iter().all(|(region, _)| contents(region) == data));
        }
    });
}

/// How a put, a get and an update of `length` bytes fail.
fn errors(link: &Link, at: Location, length: usize) -> [Option<Error>; 3] {
    let xor = update(Operator::Xor, Element::Uint8);
    [
        link.put(at, vec![1; length]).err(),
        link.get(at, vec![1; length]).err(),
        link.complete(link.origin.start_accumulate(at, xor, vec![1; length])).err(),
    ]
}

#[track_caller]
fn assert_refused(link: &Link, at: Location, length: usize, expected: ErrorKind, text: &str) {
    for error in errors(link, at, length) {
        let error = error.expect("it is refused");
        assert!(error.kind() == expected && error.to_string().contains(text), "{error:?}");
    }
}

#[test]
fn an_access_out_of_bounds_changes_nothing() {
    on_each_link(|link| {
        let (region, remote) = link.expose(100);
        let refused =
            |at: Location, length| assert_refused(&link, at, length, ErrorKind::OutOfBounds, "100");
        for (offset, length) in [(0, 101), (99, 2), (100, 1), (1 << 63, 8), (u64::MAX, 2)] {
            refused(remote.at(offset), length);
        }
        for last in [-11, 89, i64::MIN, i64::MAX] {
            let spans = [0, last].map(|offset| Span { offset, length: 2 });
            refused(remote.shaped(10, Shape::Spans(&spans)), 4);
            let dimensions = &[dimension(2, last)];
            let put =
                link.put(remote.shaped(10, Shape::Strided { block: 2, dimensions }), vec![1; 4]);
            assert_eq!(kind(put), ErrorKind::OutOfBounds);
        }
        let uneven = Shape::Spans(&[Span { offset: 0, length: 3 }]);
        assert_refused(&link, remote.shaped(0, uneven), 4, ErrorKind::InvalidArgument, "3 bytes");
        let deep = Shape::Strided { block: 1, dimensions: &[dimension(1, 1); 5] };
        assert_refused(&link, remote.shaped(0, deep), 1, ErrorKind::InvalidArgument, "dimensions");
        assert_eq!(contents(&region), [0; 100]);
        assert_eq!(errors(&link, remote.at(99), 1), [None, None, None]);

        let (_empty, remote) = link.expose(0);
        assert_eq!(errors(&link, remote.at(0), 0), [None, None, None]);
        assert_refused(&link, remote.at(0), 1, ErrorKind::OutOfBounds, "has 0");
    });
}

#[test]
fn a_key_allows_exactly_its_rights() {
    on_each_link(|link| {
        let region = link.memory.expose(&link.target, 8);
        for rights in (1..8).filter_map(Rights::from_bits) {
            region.write(0, &[4; 8]).unwrap();
            let remote = link.open(&region, rights);
            let needs = [Rights::WRITE, Rights::READ, Rights::ATOMIC];
            for (error, needed) in errors(&link, remote.at(0), 8).into_iter().zip(needs) {
                let lacks = format!("lacks the {needed} right");
                let error = error.map(|error| (error.kind(), error.to_string().contains(&lacks)));
                assert_eq!(
                    error,
                    (!rights.contains(needed)).then_some((ErrorKind::Forbidden, true))
                );
            }
            let put = if rights.contains(Rights::WRITE) { 1 } else { 4 };
            assert_eq!(contents(&region), [put ^ u8::from(rights.contains(Rights::ATOMIC)); 8]);
        }
        let readable = link.target.register(vec![0; 8], Rights::READ).unwrap();
        assert_eq!(kind(readable.key(Rights::READ | Rights::WRITE)), ErrorKind::Forbidden);
    });
}

#[test]
fn a_stale_key_never_reaches_the_region_in_its_place() {
    on_each_link(|link| {
        for (is_used, length) in [(false, 8), (true, 8), (false, LARGE), (true, LARGE)] {
            let (region, first) = link.expose(length);
            let remotes = [first, link.open(&region, Rights::ALL), link.open(&region, Rights::ALL)];
            for remote in remotes.iter().filter(|_| is_used) {
                link.get(remote.at(0), vec![0; 8]).unwrap();
            }
            let (key, bytes) = (region.key(Rights::ALL).unwrap(), region.into_bytes().unwrap());
            let successor = link.target.register(bytes, Rights::ALL).unwrap();
            let flag = link.open(&successor, Rights::ATOMIC);
            let signal = Some(flag.signal(0, Operator::Add, 1));
            let put = link.origin.start_put(remotes[0].at(0), vec![1; length], signal);
            assert_eq!(kind(link.complete(put)), ErrorKind::StaleKey);
            assert_refused(&link, remotes[1].at(0), length, ErrorKind::StaleKey, "stale");
            assert_eq!(kind(remotes[2].pointer(Duration::MAX)), ErrorKind::StaleKey);

            let got = link.to.open(&key).and_then(|it| link.get(it.at(0), vec![0; length]));
            assert_eq!(kind(got), ErrorKind::StaleKey);
            let add = update(Operator::Add, Element::Uint64);
            let old = link.to.open(&key).and_then(|it| link.origin.fetch_update(&it, 0, add, 1, 0));
            assert_eq!(kind(old), ErrorKind::StaleKey);
            link.flush().unwrap();
            assert!(contents(&successor) == vec![0; length]);
        }
    });
}

/// Ends a region in mid-transfer. It keeps the memory, and a copy of what was in it then.
struct Saboteur {
    region: Option<Region>,
    remains: [Vec<u8>; 2],
}

impl Saboteur {
    fn strike(&mut self) -> bool {
        if let Some(bytes) = self.region.take().map(|region| region.into_bytes().unwrap()) {
            self.remains = [bytes.clone(), bytes];
        }
        true
    }
}

impl Packer for Saboteur {
    fn pack(&mut self, offset: usize, into: &mut [u8]) -> bool {
        into.fill(1 + (offset / LARGE) as u8);
        offset < LARGE / 2 || self.strike()
    }

    fn unpack(&mut self, _: usize, _: &[u8]) -> bool {
        self.strike()
    }
}

#[test]
fn a_region_that_ends_in_mid_transfer_fails_the_access() {
    // The same bytes over and over: more than the way between the two can hold.
    const REPEATS: usize = 64;
    limited(|| {
        for (path, is_put) in PEERS.into_iter().flat_map(|path| [(path, true), (path, false)]) {
            let link = Link::new(path, Memory::Registered, "auto");
            let ((region, remote), (flag, flag_remote)) = (link.expose(LARGE), link.expose(8));
            let dimensions = &[dimension(REPEATS, 0)];
            let at = remote.shaped(0, Shape::Strided { block: LARGE, dimensions });
            let packer = Saboteur { region: Some(region), remains: Default::default() };
            let data = Packed { length: REPEATS * LARGE, packer };
            let signal = Some(flag_remote.signal(0, Operator::Add, 1));
            let request = match is_put {
                true => link.origin.start_put(at, data, signal),
                false => link.origin.start_get(at, data),
            };
            let Completion { data, result, .. } = request.finish().unwrap();
            assert_eq!(kind(result.and(link.flush())), ErrorKind::StaleKey);
            assert!(data.packer.remains[0] == data.packer.remains[1]);
            assert_eq!(word(&flag, 0), 0);
            link.put(flag_remote.at(0), vec![1; 8]).unwrap();
        }
    });
}

#[test]
fn a_damaged_or_foreign_key_is_refused() {
    on_each_link(|link| {
        let (region, _) = link.expose(8);
        let key = region.key(Rights::READ).unwrap();
        for at in 0..key.len() {
            let mut damaged = key.clone();
            damaged[at] ^= 1 << (at % 8);
            assert_eq!(kind(link.to.open(&damaged)), ErrorKind::InvalidArgument);
            assert_eq!(kind(link.to.open(&key[..at])), ErrorKind::InvalidArgument);
        }
        assert_eq!(kind(link.to.open(link.target.address())), ErrorKind::InvalidArgument);
        let foreign = link.memory.expose(&worker(&[("devices", "lo")]), 8);
        let error = link.to.open(&foreign.key(Rights::ALL).unwrap()).unwrap_err();
        assert!(error.to_string().contains("another worker"), "{error}");
        let padded = link.to.open(&[key, vec![0xff; 100]].concat()).unwrap();
        link.get(padded.at(0), vec![0; 8]).unwrap();
    });
}

#[test]
fn a_failing_callback_fails_its_access_alone() {
    on_each_link(|link| {
        let (region, remote) = link.expose(8 + LARGE);
        for (length, fail_at) in LENGTHS.into_iter().flat_map(|it| [(it, 0), (it, it - 1)]) {
            let (faulty, at) = (|| tape(vec![1; length], fail_at), remote.at(8));
            let signal = Some(remote.signal(0, Operator::Add, 1));
            let requests = [
                link.origin.start_put(at, faulty(), signal),
                link.origin.start_get(at, faulty()),
                link.origin.start_accumulate(at, update(Operator::Or, Element::Uint8), faulty()),
            ];
            let next = link.origin.start_get(remote.at(0), vec![1; 8]);
            for request in requests {
                assert_eq!(kind(request.finish().unwrap().result), ErrorKind::Packing);
            }
            assert_eq!(link.complete(next).unwrap(), [0; 8]);
            // Nothing that the callback did not give may arrive.
            let written = region.read(8, length).unwrap();
            assert!(written.iter().all(|&byte| byte <= 1) && written[length - 1] == 0);
            assert_eq!(word(&region, 0), 0);
        }
    });
}

#[test]
fn accesses_outlast_their_remote() {
    on_each_link(|link| {
        let (data, (region, remote)) = (pattern(LARGE), link.expose(8 + LARGE));
        let flag = link.open(&region, Rights::ATOMIC);
        let (at, signal) = (remote.at(8), flag.signal(0, Operator::Add, 5));
        link.origin.start_put(at, data.clone(), Some(signal));
        link.origin.fence(None).unwrap();
        let get = link.origin.start_get(at, vec![0; LARGE]);
        drop((remote, flag));
        assert_refused(&link, at, 1, ErrorKind::InvalidArgument, "closed");
        assert!(link.complete(get).unwrap() == data);
        assert_eq!(word(&region, 0), 5);
    });
}

#[test]
fn each_access_completes_once_when_a_worker_is_dropped() {
    const COUNT: usize = 12;
    for drops_origin in [true, false] {
        on_each_link(move |link| {
            let ((region, remote), (report, reports)) = (link.expose(LARGE), channel());
            let Link { origin, target, path, .. } = link;
            for index in 0..COUNT {
                let (report, at, data) = (report.clone(), remote.at(0), vec![1u8; LARGE]);
                let request = match index % 2 {
                    0 => origin.start_put(at, data, None),
                    _ => origin.start_get(at, data),
                };
                request.on_completion(move |_, done| report.send(done.result.err()).unwrap());
            }
            drop(report);
            let allowed = if drops_origin {
                drop((origin, remote));
                [ErrorKind::Cancelled; 3]
            } else {
                drop((region, target));
                let _ = origin.flush(None, Duration::MAX);
                assert!(origin.start_get(remote.at(0), vec![0]).finish().unwrap().result.is_err());
                origin.progress().unwrap();
                [ErrorKind::StaleKey, ErrorKind::PeerLost, ErrorKind::Unreachable]
            };
            let errors: Vec<_> = reports.try_iter().collect();
            assert_eq!(errors.len(), COUNT);
            for error in errors.into_iter().flatten() {
                assert!(allowed.contains(&error.kind()) && path != Path::Own, "{error}");
            }
        });
    }
}

#[test]
fn a_put_that_completed_survives_its_origin() {
    on_each_link(|link| {
        let (region, remote) = link.expose(8 + 8 * LARGE);
        let Link { origin, target: _target, .. } = link;
        for (index, part) in vec![7; 8 * LARGE].chunks(LARGE / 8).enumerate() {
            let at = remote.at((8 + index * part.len()) as u64);
            let signal = Some(remote.signal(0, Operator::Add, 1));
            origin.start_put(at, part.to_vec(), signal).finish().unwrap().result.unwrap();
        }
        drop((origin, remote));
        let deadline = Instant::now() + LIMIT / 4;
        while word(&region, 0) < 64 {
            assert!(Instant::now() < deadline, "only {} of 64 puts arrived", word(&region, 0));
            std::thread::sleep(Duration::from_millis(1));
        }
        assert!(region.read(8, 8 * LARGE).unwrap() == vec![7; 8 * LARGE]);
    });
}

#[test]
fn a_disconnect_finishes_accesses_and_allows_no_more() {
    on_each_link(|link| {
        if link.path == Path::Own {
            return;
        }
        let (data, (region, remote)) = (pattern(LARGE), link.expose(LARGE));
        let put = link.origin.start_put(remote.at(0), data.clone(), None);
        assert!(attended(&link.target, || link.to.disconnect(Duration::MAX)).unwrap());
        assert!(contents(&region) == data);
        put.finish().unwrap().result.unwrap();
        assert_refused(&link, remote.at(0), 8, ErrorKind::Closed, "closed");
        assert_eq!(kind(link.to.open(&region.key(Rights::ALL).unwrap())), ErrorKind::Closed);
        assert!(contents(&region) == data);
    });
}

#[test]
fn a_remote_of_another_worker_is_refused() {
    let [one, other] = [(); 2].map(|()| Link::new(Path::Shm, Memory::Allocated, "auto"));
    let ((_region, foreign), (region, _remote)) = (one.expose(8), other.expose(8));
    let refused = other.put(foreign.at(0), vec![1; 8]).unwrap_err();
    assert_eq!((refused.kind(), word(&region, 0)), (ErrorKind::InvalidArgument, 0));
}

/// Writes the region that it is being unpacked from.
struct Meddler(std::sync::Arc<Region>);

impl Packer for Meddler {
    fn pack(&mut self, _: usize, _: &mut [u8]) -> bool {
        false
    }

    fn unpack(&mut self, _: usize, _: &[u8]) -> bool {
        self.0.write(0, &[1]).is_err_and(|error| error.kind() == ErrorKind::InvalidArgument)
    }
}

#[test]
fn a_packer_cannot_change_the_bytes_that_it_is_lent() {
    let link = Link::new(Path::Own, Memory::Registered, "auto");
    let (region, remote) = link.expose(8);
    let packer = Meddler(region.into());
    let done = link.get(remote.at(0), Packed { length: 8, packer }).unwrap();
    assert_eq!(word(&done.packer.0, 0), 0);
}
