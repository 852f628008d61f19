//! Atomics and accumulates.

mod common;

use common::*;
use std::time::Duration;
use tagwire::Element::*;
use tagwire::Operator::*;
use tagwire::*;

const ELEMENTS: [Element; 10] =
    [Int8, Int16, Int32, Int64, Uint8, Uint16, Uint32, Uint64, Float32, Float64];
const ARITHMETIC: [Operator; 6] = [Add, Multiply, Min, Max, Swap, Read];
const BITWISE: [Operator; 6] = [And, Or, Xor, LogicalAnd, LogicalOr, LogicalXor];

/// All that can be applied to an array.
fn updates() -> impl Iterator<Item = Update> {
    ELEMENTS.into_iter().flat_map(|element| {
        let bitwise = BITWISE.into_iter().filter(move |_| !element.is_float());
        ARITHMETIC.into_iter().chain(bitwise).map(move |operator| update(operator, element))
    })
}

/// What an update makes of an array, by the language's own arithmetic.
fn combined(update: Update, old: &[u8], operands: &[u8]) -> Vec<u8> {
    macro_rules! each {
        ($type:ty, |$a:ident, $b:ident| $($operator:pat => $value:expr),*) => {{
            let values = |bytes: &[u8]| -> Vec<$type> {
                let value = |bytes: &[u8]| <$type>::from_ne_bytes(bytes.try_into().unwrap());
                bytes.chunks(size_of::<$type>()).map(value).collect()
            };
            let combine = |($a, $b): ($type, $type)| match update.operator() {
                Min => $a.min($b),
                Max => $a.max($b),
                Swap => $b,
                Read => $a,
                $($operator => $value,)*
                other => unreachable!("{other:?}"),
            };
            let pairs = values(old).into_iter().zip(values(operands));
            pairs.map(combine).flat_map(<$type>::to_ne_bytes).collect()
        }};
    }
    macro_rules! integer {
        ($type:ty) => {
            each!($type, |a, b| Add => a.wrapping_add(b), Multiply => a.wrapping_mul(b),
                And => a & b, Or => a | b, Xor => a ^ b,
                LogicalAnd => (a != 0 && b != 0).into(),
                LogicalOr => (a != 0 || b != 0).into(),
                LogicalXor => ((a == 0) ^ (b == 0)).into())
        };
    }
    match update.element() {
        Int8 => integer!(i8),
        Int16 => integer!(i16),
        Int32 => integer!(i32),
        Int64 => integer!(i64),
        Uint8 => integer!(u8),
        Uint16 => integer!(u16),
        Uint32 => integer!(u32),
        Uint64 => integer!(u64),
        Float32 => each!(f32, |a, b| Add => a + b, Multiply => a * b),
        Float64 => each!(f64, |a, b| Add => a + b, Multiply => a * b),
        compound => unreachable!("{compound:?}"),
    }
}

const SAMPLES: usize = 6;

/// Arrays of old values and of operands, which begin with every pair of some telling values.
fn arrays(element: Element, count: usize) -> [Vec<u8>; 2] {
    let (size, floats) = (element.size(), [0.0, 1.0, -2.5, 0.1, 3e37, -7e-3]);
    let top = 1u64 << (8 * size - 1);
    let sample = |index: usize| match element {
        Float32 => u64::from((floats[index] as f32).to_bits()),
        Float64 => f64::to_bits(floats[index]),
        _ => [0, 1, u64::MAX, top, top - 1, 0x1234_5678_9abc_def6][index],
    };
    [1, SAMPLES].map(|period| {
        let values = (0..count).map(|index| sample(index / period % SAMPLES));
        values.flat_map(|bits| bits.to_le_bytes().into_iter().take(size)).collect()
    })
}

fn bits(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

fn guarded(offset: usize, bytes: &[u8]) -> Vec<u8> {
    [&vec![0xaa; offset], bytes, &[0xaa; 8]].concat()
}

/// All of a region that has these bytes at a location, and a filler elsewhere.
fn laid_out(region: &Region, at: Location, bytes: &[u8]) -> Vec<u8> {
    let mut all = vec![0xaa; region.length()];
    offsets(at, bytes.len()).into_iter().zip(bytes).for_each(|(at, &it)| all[at] = it);
    all
}

#[test]
fn each_operator_on_each_array() {
    on_each_link(|link| {
        let (region, remote) = link.expose(1000);
        for update in updates() {
            // Where it starts and ends within a word, the elements there are dealt with apart.
            let [old, operands] = arrays(update.element(), 2 * SAMPLES * SAMPLES + 2);
            let new = combined(update, &old, &operands);
            for (offset, fetches) in [update.element().size(), 3]
                .into_iter()
                .flat_map(|offset| [(offset, false), (offset, true)])
            {
                let (at, expected) = (remote.at(offset as u64), guarded(offset, &new));
                region.write(0, &guarded(offset, &old)).unwrap();
                let request = match fetches {
                    true => link.origin.start_fetch_accumulate(at, update, operands.clone()),
                    false if update.operator() == Read => continue,
                    false => link.origin.start_accumulate(at, update, operands.clone()),
                };
                let data = link.complete(request).unwrap();
                assert_eq!(&data, if fetches { &old } else { &operands }, "{update:?} at {offset}");
                let found = region.read(0, expected.len()).unwrap();
                assert_eq!(found, expected, "{update:?} at {offset}");
            }
        }
    });
}

#[test]
fn each_operator_on_each_element() {
    on_each_link(|link| {
        let (region, remote) = link.expose(32);
        for update in updates() {
            let size = update.element().size();
            let [olds, operands] = arrays(update.element(), SAMPLES * SAMPLES);
            let pairs = olds.chunks(size).zip(operands.chunks(size)).skip(2).step_by(7);
            for ((old, operand), offset) in pairs.zip([8, 7].into_iter().cycle()) {
                region.write(0, &guarded(offset, old)).unwrap();
                let found =
                    link.origin.fetch_update(&remote, offset as u64, update, bits(operand), 0);
                assert_eq!(found, Ok(bits(old)), "{update:?}");
                let expected = guarded(offset, &combined(update, old, operand));
                assert_eq!(region.read(0, expected.len()).unwrap(), expected, "{update:?}");
            }
        }
    });
}

#[test]
fn compare_and_swap_looks_at_every_bit_of_its_element_and_no_other() {
    on_each_link(|link| {
        let (region, remote) = link.expose(32);
        for (element, offset) in ELEMENTS.into_iter().flat_map(|it| [(it, 8), (it, 7)]) {
            // As a float it is no number, and so would not be equal to itself.
            let (size, swap) = (element.size(), update(CompareSwap, element));
            let (old, new) = (vec![0xff; size], pattern(size));
            region.write(0, &guarded(offset, &old)).unwrap();
            for (difference, left) in [(1, &old), (1 << (8 * size - 1), &old), (0, &new)] {
                let (operand, expected) = (bits(&new), bits(&old) ^ difference);
                let found =
                    link.origin.fetch_update(&remote, offset as u64, swap, operand, expected);
                assert_eq!(found, Ok(bits(&old)), "{element:?}");
                assert_eq!(region.read(0, offset + size + 8).unwrap(), guarded(offset, left));
            }
        }
    });
}

#[test]
fn long_and_scattered_arrays_are_updated_once_each() {
    const COUNT: usize = 12_000;
    on_each_link(|link| {
        for (element, offset) in [(Uint8, 0), (Int16, 2), (Float32, 1), (Float64, 8), (Int64, 5)] {
            let (size, add) = (element.size(), update(Add, element));
            let (step, length) = (size as i64, COUNT * size);
            let (region, remote) = link.expose(2 * length + 8);
            let span = |index| Span { offset: 6 * step * index, length: 3 * size as u64 };
            let spans: Vec<_> = (0..COUNT as i64 / 3).rev().map(span).collect();
            let dimensions = &[dimension(40, 2 * step), dimension(COUNT / 40, 80 * step)];
            let [old, operands] = arrays(element, COUNT);
            let once = combined(add, &old, &operands);
            for shape in [
                Shape::Contiguous,
                Shape::Spans(&spans),
                Shape::Strided { block: size, dimensions },
            ] {
                let at = remote.shaped(offset, shape);
                region.write(0, &laid_out(&region, at, &old)).unwrap();
                link.origin.start_accumulate(at, add, tape(operands.clone(), usize::MAX));
                let second = link.origin.start_fetch_accumulate(at, add, operands.clone());
                assert!(link.complete(second).unwrap() == once, "{element:?}");
                let twice = combined(add, &once, &operands);
                assert!(contents(&region) == laid_out(&region, at, &twice), "{element:?}");
            }
        }
    });
}

#[test]
fn compound_elements_are_updated_whole_however_runs_divide_them() {
    const COUNT: i32 = 3000;
    fn array(element: impl Fn(i32) -> Vec<u8>) -> Vec<u8> {
        (0..COUNT).flat_map(element).collect()
    }
    let mut cases = Vec::new();
    macro_rules! pairs {
        ($($element:ident: $value:ty),*) => {$(
            let pair = |(value, index): (i32, i32)| {
                [&(value as $value).to_ne_bytes()[..], &index.to_ne_bytes()].concat()
            };
            let (old, given) = (|i| (i % 3 - 1, i % 5), |i| (i % 7 - 3, 2));
            let flip = |(value, index): (i32, i32)| (-value, index);
            let least = array(|i| pair(old(i).min(given(i))));
            let most = array(|i| pair(flip(flip(old(i)).min(flip(given(i))))));
            let (old, given) = (array(|i| pair(old(i))), array(|i| pair(given(i))));
            for (op, new) in [(Min, &least), (Max, &most), (Swap, &given), (Read, &old)] {
                cases.push((update(op, $element), old.clone(), given.clone(), new.clone()));
            }
        )*};
    }
    pairs!(Int16Index: i16, Int32Index: i32, Int64Index: i64, Float32Index: f32, Float64Index: f64);
    macro_rules! complex {
        ($($element:ident: $part:ty),*) => {$(
            let of = |parts: fn(i32) -> [i32; 2]| {
                array(|i| parts(i).map(|part| (part as $part).to_ne_bytes()).concat())
            };
            for (op, new) in [(Add, of(|i| [i + 3, 7])), (Multiply, of(|i| [3 * i - 10, 5 * i + 6]))] {
                cases.push((update(op, $element), of(|i| [i, 2]), of(|_| [3, 5]), new));
            }
        )*};
    }
    complex!(Complex64: f32, Complex128: f64);

    on_each_link(move |link| {
        for (update, old, given, new) in &cases {
            let (length, size) = (old.len(), update.element().size());
            let (region, remote) = link.expose(2 * length + 8);
            let bytes = &[dimension(length, 2)];
            let padded = &[dimension(COUNT as usize, size as i64 + 4)];
            let span = |index| Span { offset: 6 * index, length: 5 };
            let spans: Vec<_> = (0..length as i64 / 5).map(span).collect();
            for shape in [
                Shape::Contiguous,
                Shape::Spans(&spans),
                Shape::Strided { block: size, dimensions: padded },
                Shape::Strided { block: 1, dimensions: bytes },
            ] {
                let at = remote.shaped(3, shape);
                region.write(0, &laid_out(&region, at, old)).unwrap();
                let request = link.origin.start_fetch_accumulate(at, *update, given.clone());
                assert!(link.complete(request).unwrap() == *old, "{update:?}");
                assert!(contents(&region) == laid_out(&region, at, new), "{update:?}");
            }
            let error = link.origin.fetch_update(&remote, 0, *update, 0, 0).unwrap_err();
            assert!(error.to_string().contains("accumulates alone"), "{error}");
        }
    });
    for (operator, element) in [(Min, Complex64), (Add, Int32Index), (CompareSwap, Int32Index)] {
        assert!(Update::new(operator, element).is_err());
    }
}

#[test]
fn updates_of_an_element_keep_their_order() {
    on_each_link(|link| {
        let (region, remote) = link.expose(32);
        // The misaligned neighbour makes this go by request, where the rest goes by stores.
        let spans = [0, 9].map(|offset| Span { offset, length: 8 });
        let (both, mut expected) = (remote.shaped(0, Shape::Spans(&spans)), 0u64);
        for round in 0..200u64 {
            link.origin.start_accumulate(both, update(Add, Uint64), round.to_ne_bytes().repeat(2));
            let three = 3u64.to_ne_bytes().to_vec();
            link.origin.start_accumulate(remote.at(0), update(Multiply, Uint64), three);
            expected = expected.wrapping_add(round).wrapping_mul(3);
            if round % 10 == 0 {
                let read = link.origin.fetch_update(&remote, 0, update(Read, Uint64), 0, 0);
                assert_eq!(read, Ok(expected));
            }
        }
        link.flush().unwrap();
        assert_eq!(word(&region, 0), expected);
    });
}

#[test]
fn senseless_updates_are_refused() {
    for (operator, element) in BITWISE.into_iter().flat_map(|it| [(it, Float32), (it, Float64)]) {
        assert_eq!(kind(Update::new(operator, element)), ErrorKind::InvalidArgument);
    }
    on_each_link(|link| {
        let (region, remote) = link.expose(16);
        let halves = [0, 8].map(|offset| Span { offset, length: 2 });
        for (at, operator, length) in [
            (remote.at(0), Add, 7),
            (remote.shaped(0, Shape::Spans(&halves)), Add, 4),
            (remote.at(0), CompareSwap, 8),
            (remote.at(0), Read, 4),
        ] {
            let request =
                link.origin.start_accumulate(at, update(operator, Int32), vec![1; length]);
            assert_eq!(kind(link.complete(request)), ErrorKind::InvalidArgument);
        }
        let past = link.origin.fetch_update(&remote, 9, update(Swap, Uint64), 1, 0);
        assert_eq!(kind(past), ErrorKind::OutOfBounds);
        assert_eq!(contents(&region), [0; 16]);
    });
}

const ROUNDS: u64 = 300;
const ARRAY: usize = 512;
/// A counter, a misaligned one, one that grows by compare-and-swap, and an array of floats.
const PLACES: [u64; 4] = [0, 9, 24, 32];

/// Gives the tickets that it drew from the first two counters.
fn contend(origin: &Worker, remote: &Remote) -> [Vec<u64>; 2] {
    let (mut tickets, ones) = ([vec![], vec![]], 1f32.to_ne_bytes().repeat(ARRAY));
    let fetch = |offset, operator, operand, expected| {
        origin.fetch_update(remote, offset, update(operator, Uint64), operand, expected).unwrap()
    };
    for _ in 0..ROUNDS {
        origin.start_accumulate(remote.at(PLACES[3]), update(Add, Float32), ones.clone());
        for (drawn, offset) in tickets.iter_mut().zip(PLACES) {
            drawn.push(fetch(offset, Add, 1, 0));
        }
        // Each failure means that another has succeeded.
        let mut seen = 0;
        assert!((0..=4 * ROUNDS).any(|_| {
            let found = fetch(PLACES[2], CompareSwap, seen + 1, seen);
            std::mem::replace(&mut seen, found) == found
        }));
    }
    origin.flush(None, Duration::MAX).unwrap();
    tickets
}

#[test]
fn origins_on_every_path_at_once_lose_no_update() {
    limited(|| {
        for memory in MEMORIES {
            let target = worker(&[("devices", "lo")]);
            let region = memory.expose(&target, PLACES[3] as usize + 4 * ARRAY);
            let (key, address) = (region.key(Rights::ATOMIC).unwrap(), target.address());
            let peer = |transports| worker(&[("transports", transports), ("devices", "lo")]);
            let origins = [target.clone(), peer("shm"), peer("shm,cma"), peer("tcp")];
            let drawn = std::thread::scope(|scope| {
                let run = |origin: &Worker| {
                    let endpoint = origin.connect(address).unwrap();
                    contend(origin, &endpoint.open(&key).unwrap())
                };
                let threads = origins.each_ref().map(|origin| scope.spawn(move || run(origin)));
                threads.map(|thread| thread.join().unwrap())
            });
            let total = 4 * ROUNDS;
            for counter in 0..2 {
                let mut tickets: Vec<_> = drawn.iter().flat_map(|it| it[counter].clone()).collect();
                tickets.sort();
                assert!(tickets.into_iter().eq(0..total), "counter {counter} in {memory:?} memory");
            }
            assert!(PLACES[..3].iter().all(|&offset| word(&region, offset as usize) == total));
            let sums = region.read(PLACES[3] as usize, 4 * ARRAY).unwrap();
            assert!(sums == (total as f32).to_ne_bytes().repeat(ARRAY));
        }
    });
}

#[test]
fn a_short_record_is_swapped_as_a_whole() {
    limited(|| {
        let link = Link::new(Path::Shm, Memory::Registered, "auto");
        let (region, remote) = link.expose(64);
        let itself = link.target.connect(link.target.address()).unwrap();
        let own = itself.open(&region.key(Rights::ALL).unwrap()).unwrap();
        let swap = Update::new(Swap, Uint8).unwrap();
        let is_whole = |worker: &Worker, remote: &Remote, byte: u8| {
            let request = worker.start_fetch_accumulate(remote.at(1), swap, vec![byte; 60]);
            let old = request.finish().unwrap().data;
            old.iter().all(|&other| other == old[0])
        };
        std::thread::scope(|scope| {
            let peer = scope.spawn(|| (0..3000).all(|_| is_whole(&link.origin, &remote, 1)));
            while !peer.is_finished() {
                assert!(is_whole(&link.target, &own, 2));
            }
            assert!(peer.join().unwrap());
        });
    });
}
