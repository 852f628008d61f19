//! The loops that pack and unpack equal blocks. Each knows how to copy a block before it starts.

use crate::base::copy::copy;
use std::ptr::copy_nonoverlapping;

/// `rows` rows of `count` blocks of `size` bytes, which follow one another at `packed`.
pub struct Grid {
    pub place: *mut u8,
    pub packed: *mut u8,
    pub size: usize,
    pub count: usize,
    pub rows: usize,
    /// The distance between two blocks of a row, and between two rows.
    pub strides: [isize; 2],
}

impl Grid {
    /// # Safety
    /// Both sides hold all the blocks. The packed side is writable if `PACK`, and otherwise the other.
    #[inline(always)]
    pub unsafe fn transfer<const PACK: bool>(&self) {
        // SAFETY: each loop gets a size that it can take, and the caller's promise covers the blocks.
        unsafe {
            match self.size {
                1 => self.exact::<PACK, 1>(),
                2 => self.exact::<PACK, 2>(),
                4 => self.exact::<PACK, 4>(),
                8 => self.exact::<PACK, 8>(),
                16 => self.exact::<PACK, 16>(),
                3 => self.ends::<PACK, 2>(),
                5..8 => self.ends::<PACK, 4>(),
                9..16 => self.ends::<PACK, 8>(),
                17..=32 => self.ends::<PACK, 16>(),
                33..=64 => self.ends::<PACK, 32>(),
                65..=128 => self.ends::<PACK, 64>(),
                size => self.each::<PACK>(size, |from, to| copy(from, to, size)),
            }
        }
    }

    /// Calls `copy` with each block's source and destination.
    #[inline(always)]
    fn each<const PACK: bool>(&self, size: usize, copy: impl Fn(*const u8, *mut u8)) {
        let Self { place: mut row, mut packed, count, rows, strides: [stride, row_stride], .. } =
            *self;
        for _ in 0..rows {
            let mut place = row;
            for _ in 0..count {
                if PACK {
                    copy(place, packed)
                } else {
                    copy(packed, place)
                }
                (place, packed) = (place.wrapping_offset(stride), packed.wrapping_add(size));
            }
            row = row.wrapping_offset(row_stride);
        }
    }

    /// # Safety
    /// As for [`Self::transfer`], and a block has from `N` to twice as many bytes.
    #[inline(never)]
    unsafe fn ends<const PACK: bool, const N: usize>(&self) {
        let last = self.size - N;
        // SAFETY: both ends lie within the block.
        self.each::<PACK>(self.size, |from, to| unsafe {
            copy_nonoverlapping(from, to, N);
            copy_nonoverlapping(from.add(last), to.add(last), N);
        })
    }

    /// Moves four blocks at a time, which on the packed side takes fewer and wider moves.
    ///
    /// # Safety
    /// As for [`Self::transfer`], and a block has `N` bytes.
    #[inline(never)]
    unsafe fn exact<const PACK: bool, const N: usize>(&self) {
        let Self { place: mut row, packed, count, rows, strides: [stride, row_stride], .. } = *self;
        let mut packed = packed.cast::<[u8; N]>();
        // SAFETY: these are the grid's blocks, and bytes need no alignment.
        unsafe {
            for _ in 0..rows {
                let mut place = row.cast::<[u8; N]>();
                for _ in 0..count / 4 {
                    let (places, four) = (
                        [0, 1, 2, 3].map(|at| place.byte_offset(at * stride)),
                        packed.cast::<[[u8; N]; 4]>(),
                    );
                    if PACK {
                        four.write(places.map(|place| place.read()));
                    } else {
                        places
                            .into_iter()
                            .zip(four.read())
                            .for_each(|(place, block)| place.write(block));
                    }
                    (place, packed) =
                        (place.wrapping_byte_offset(stride.wrapping_mul(4)), packed.add(4));
                }
                for _ in 0..count % 4 {
                    if PACK {
                        packed.write(place.read())
                    } else {
                        place.write(packed.read())
                    }
                    (place, packed) = (place.wrapping_byte_offset(stride), packed.add(1));
                }
                row = row.wrapping_offset(row_stride);
            }
        }
    }
}
