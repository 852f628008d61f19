//! One record into a ring and out again on the same thread, so with no cache line crossing.

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use std::hint::black_box;
use tagwire::internals::ring::{LONGEST_PAYLOAD, OVERHEAD, Payload, Reader, Writer};
use tagwire::internals::{Head, Mapping};

fn ring(criterion: &mut Criterion) {
    let mapping = Mapping::anonymous((64 << 10) + OVERHEAD).unwrap();
    let mut writer = Writer::new(mapping.clone(), 64 << 10).unwrap();
    let mut reader = Reader::adopt(mapping).unwrap();
    let mut group = criterion.benchmark_group("ring");
    for length in [0, 8, 32, 33, 256, 1024, LONGEST_PAYLOAD] {
        let (from, mut into) = (vec![1; length], vec![0; length]);
        group.throughput(Throughput::Elements(1));
        group.bench_function(BenchmarkId::from_parameter(length), |bencher| {
            bencher.iter(|| {
                let written = writer.write(length, |payload: &mut [u8]| {
                    payload.copy_from_slice(black_box(&from));
                    Some(Head { kind: 1, words: [2, 3] })
                });
                assert!(written && reader.is_ready());
                let (head, Payload::Here(payload), size) = reader.peek() else {
                    panic!("the payload is not in the record")
                };
                payload.copy_to(black_box(&mut into));
                if reader.advance(size) {
                    reader.publish();
                }
                head
            })
        });
    }
}

criterion_group!(benches, ring);
criterion_main!(benches);
