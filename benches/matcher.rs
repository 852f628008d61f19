//! Filling each matching queue to a depth and emptying it again.

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use std::hint::black_box;
use tagwire::internals::{Posted, Unexpected};
use tagwire::{Envelope, Key, PeerId, Selector};

const DEPTHS: [u64; 6] = [1, 8, 64, 512, 1024, 8192];

/// Calls `round` with a selector for each message, and the order in which to match them.
fn cases(criterion: &mut Criterion, name: &str, mut round: impl FnMut(&[Selector], &[usize])) {
    let mut group = criterion.benchmark_group(name);
    for (case, reversed, wildcard) in
        [("in order", false, false), ("reversed", true, false), ("wildcard", true, true)]
    {
        for depth in DEPTHS {
            let selector = |tag| match wildcard {
                true => Selector::key(tag).masked(Key::new(0, !0)),
                false => Selector::key(tag).from(peer()),
            };
            let selectors: Vec<_> = (0..depth).map(selector).collect();
            let mut order: Vec<_> = (0..depth as usize).collect();
            if reversed {
                order.reverse();
            }
            group.throughput(Throughput::Elements(depth));
            group.bench_function(BenchmarkId::new(case, depth), |bencher| {
                bencher.iter(|| round(black_box(&selectors), &order))
            });
        }
    }
}

fn peer() -> PeerId {
    PeerId::from_bits(1 << 32).unwrap()
}

fn posted(criterion: &mut Criterion) {
    let mut queue = Posted::default();
    cases(criterion, "posted", |selectors, order| {
        for (number, selector) in selectors.iter().enumerate() {
            queue.push(selector, number);
        }
        for &number in order {
            assert_eq!(queue.take_match(selectors[number].key, peer()), Some(number));
        }
    });
}

fn unexpected(criterion: &mut Criterion) {
    let mut queue = Unexpected::default();
    cases(criterion, "unexpected", |selectors, order| {
        for (number, selector) in selectors.iter().enumerate() {
            queue.push(Envelope::new(selector.key, peer(), 8), number);
        }
        for &number in order {
            let slot = queue.find(&selectors[number]).unwrap();
            assert_eq!(queue.remove(slot).message, number);
        }
    });
}

criterion_group!(benches, posted, unexpected);
criterion_main!(benches);
