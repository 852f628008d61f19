//! Packing and unpacking data that fills every other block of its memory, a frame at a time.

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use std::hint::black_box;
use tagwire::Dimension;
use tagwire::internals::Buffer;
use tagwire::raw::{Data, Piece, Pieces, Strided};

const LENGTH: usize = 192 << 10;
const FRAME: usize = 16 << 10;

/// `describe` gets the start of `2 * LENGTH` bytes, which outlive its result, and a block size.
fn cases(
    criterion: &mut Criterion,
    name: &str,
    blocks: &[usize],
    describe: fn(*mut u8, usize) -> Data,
) {
    let (mut memory, mut frame) = (vec![1; 2 * LENGTH], vec![0; FRAME]);
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Bytes(LENGTH as u64));
    for &block in blocks {
        let mut data = describe(memory.as_mut_ptr(), block);
        let offsets = || (0..LENGTH).step_by(FRAME);
        group.bench_function(BenchmarkId::new("pack", block), |bencher| {
            bencher.iter(|| {
                offsets().for_each(|at| data.read(at, black_box(&mut frame).into()).unwrap())
            })
        });
        group.bench_function(BenchmarkId::new("unpack", block), |bencher| {
            bencher
                .iter(|| offsets().for_each(|at| data.write(at, black_box(&frame).into()).unwrap()))
        });
    }
}

fn strided(criterion: &mut Criterion) {
    cases(criterion, "strided", &[1, 4, 8, 24, 64, 512, 4096], |start, block| {
        let rows = Dimension { count: (LENGTH / block) as u64, stride: 2 * block as i64 };
        // SAFETY: the blocks lie within the memory.
        unsafe { Strided::new(start, block, &[rows]) }.unwrap().into()
    });
}

fn iovec(criterion: &mut Criterion) {
    cases(criterion, "iovec", &[8, 64, 512, 4096], |start, block| {
        let piece = |at| Piece { start: start.wrapping_add(at).cast(), length: block as u64 };
        let list: Vec<_> = (0..2 * LENGTH).step_by(2 * block).map(piece).collect();
        // SAFETY: the pieces lie within the memory.
        unsafe { Pieces::new(&list) }.unwrap().into()
    });
}

criterion_group!(benches, strided, iovec);
criterion_main!(benches);
