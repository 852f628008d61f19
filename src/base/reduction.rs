//! The arithmetic of collectives, on whole arrays.

use super::{Element, Error, Operator, RawSpan, RawSpanMut, Result, Update};
use std::ffi::c_void;

/// The caller's own operator. It replaces each of `count` elements of `right` by the element of `left`
/// combined with it.
pub type CombineFunction = unsafe extern "C" fn(
    argument: *mut c_void,
    left: *const c_void,
    right: *mut c_void,
    count: u64,
);

/// It takes the left operands, the right ones, the place of the results, and their length in bytes.
type VectorKernel = unsafe fn(*const u8, *const u8, *mut u8, usize);

#[derive(Clone, Copy)]
enum Kernel {
    Vector(VectorKernel),
    Compound(Update),
    User(CombineFunction, *mut c_void),
}

/// How a collective combines its members' elements. It must be the same on all of them.
#[derive(Clone, Copy)]
pub struct Reduction {
    kernel: Kernel,
    size: usize,
    is_commutative: bool,
    is_exact: bool,
}

// SAFETY: `Reduction::user` demands a function that any thread may call.
unsafe impl Send for Reduction {}

/// Combines `N` elements at a time, all of which are loaded before any is stored. The compiler then
/// uses vector instructions although the results may take the place of either operand.
///
/// # Safety
/// All three are valid for `length` bytes, and any bytes are a `T`.
#[inline(always)]
unsafe fn combine_arrays<T: Copy, const N: usize>(
    (left, right, out): (*const T, *const T, *mut T),
    length: usize,
    combine: impl Fn(T, T) -> T,
) {
    let (count, mut at) = (length / size_of::<T>(), 0);
    // SAFETY: each access is to elements below `count`, at any alignment.
    unsafe {
        while count - at >= N {
            let mut values = left.add(at).cast::<[T; N]>().read_unaligned();
            let others = right.add(at).cast::<[T; N]>().read_unaligned();
            for index in 0..N {
                values[index] = combine(values[index], others[index]);
            }
            out.add(at).cast::<[T; N]>().write_unaligned(values);
            at += N;
        }
        while at < count {
            let value = combine(left.add(at).read_unaligned(), right.add(at).read_unaligned());
            // The rest is too short to pay for a second vector loop.
            out.add(std::hint::black_box(at)).write_unaligned(value);
            at += 1;
        }
    }
}

/// Makes a kernel for the processor at hand from an expression on two elements.
macro_rules! kernel {
    ($type:ty, $combine:expr) => {{
        #[inline(always)]
        unsafe fn baseline(left: *const u8, right: *const u8, out: *mut u8, length: usize) {
            const N: usize = 128 / size_of::<$type>();
            let arrays = (left.cast(), right.cast(), out.cast());
            // SAFETY: a kernel gets three valid arrays, and the type is a plain number.
            unsafe { combine_arrays::<$type, N>(arrays, length, $combine) }
        }
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2")]
        unsafe fn avx2(left: *const u8, right: *const u8, out: *mut u8, length: usize) {
            // SAFETY: these are a kernel's arguments, unchanged.
            unsafe { baseline(left, right, out, length) }
        }
        #[cfg(target_arch = "x86_64")]
        let chosen: VectorKernel = if is_x86_feature_detected!("avx2") { avx2 } else { baseline };
        #[cfg(not(target_arch = "x86_64"))]
        let chosen: VectorKernel = baseline;
        chosen
    }};
}

/// As in Open MPI and MPICH, the right operand wins a tie of zeros, and where either is NaN.
macro_rules! extreme {
    ($type:ty, $operator:expr) => {
        match $operator {
            Operator::Min => kernel!($type, |a, b| if a < b { a } else { b }),
            _ => kernel!($type, |a, b| if a > b { a } else { b }),
        }
    };
}

/// Only a minimum and a maximum depend on whether an integer has a sign.
macro_rules! integer {
    ($type:ty, $signed:ty, $is_signed:expr, $operator:expr) => {
        match $operator {
            Operator::Add => kernel!($type, <$type>::wrapping_add),
            Operator::Multiply => kernel!($type, <$type>::wrapping_mul),
            Operator::And => kernel!($type, |a, b| a & b),
            Operator::Or => kernel!($type, |a, b| a | b),
            Operator::Xor => kernel!($type, |a, b| a ^ b),
            Operator::LogicalAnd => kernel!($type, |a, b| ((a != 0) & (b != 0)).into()),
            Operator::LogicalOr => kernel!($type, |a, b| (a | b != 0).into()),
            Operator::LogicalXor => kernel!($type, |a, b| ((a != 0) != (b != 0)).into()),
            other if $is_signed => extreme!($signed, other),
            other => extreme!($type, other),
        }
    };
}

macro_rules! float {
    ($type:ty, $operator:expr) => {
        match $operator {
            Operator::Add => kernel!($type, |a, b| a + b),
            Operator::Multiply => kernel!($type, |a, b| a * b),
            other => extreme!($type, other),
        }
    };
}

fn vector_kernel(element: Element, operator: Operator) -> Option<VectorKernel> {
    use {Element::*, Operator::Add};
    Some(match (element, operator) {
        (Int8 | Uint8, _) => integer!(u8, i8, element == Int8, operator),
        (Int16 | Uint16, _) => integer!(u16, i16, element == Int16, operator),
        (Int32 | Uint32, _) => integer!(u32, i32, element == Int32, operator),
        (Int64 | Uint64, _) => integer!(u64, i64, element == Int64, operator),
        (Float32, _) | (Complex64, Add) => float!(f32, operator),
        (Float64, _) | (Complex128, Add) => float!(f64, operator),
        _ => return None,
    })
}

impl Reduction {
    /// Takes any operator that combines two values, on a type that it suits.
    #[inline(always)]
    pub fn new(update: Update) -> Result<Self> {
        use {Element::*, Operator::*};
        let (element, operator) = (update.element(), update.operator());
        if matches!(operator, Swap | Read | CompareSwap) {
            return Err(Error::invalid("a reduction cannot swap, read or compare"));
        }
        let kernel =
            vector_kernel(element, operator).map_or(Kernel::Compound(update), Kernel::Vector);
        let is_exact =
            matches!(element, Int8 | Int16 | Int32 | Int64 | Uint8 | Uint16 | Uint32 | Uint64);
        Ok(Self { kernel, size: element.size(), is_commutative: true, is_exact })
    }

    /// Takes the caller's operator on elements of `size` bytes. It must be associative. Unless it is
    /// commutative, the members' elements are combined in the order of their ranks.
    ///
    /// # Safety
    /// Until the collective completes, any thread may call the function with this argument and two
    /// arrays of such elements. It runs with the worker locked, and must not call it.
    pub unsafe fn user(
        function: CombineFunction,
        argument: *mut c_void,
        size: usize,
        is_commutative: bool,
    ) -> Result<Self> {
        if size == 0 {
            return Err(Error::invalid("an element of a reduction cannot be empty"));
        }
        Ok(Self { kernel: Kernel::User(function, argument), size, is_commutative, is_exact: false })
    }

    /// Returns the bytes of one element.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether any order of the operands gives the same bits.
    pub(crate) fn is_exact(&self) -> bool {
        self.is_exact
    }

    #[inline(always)]
    pub fn is_commutative(&self) -> bool {
        self.is_commutative
    }

    /// Combines two arrays of one length. `out` is one of the two, or apart from both.
    #[inline(always)]
    pub(crate) fn combine(&self, left: RawSpan, right: RawSpan, out: RawSpanMut) {
        assert!(left.len() == out.len() && right.len() == out.len());
        match self.kernel {
            // SAFETY: the spans are valid and equally long, and the kernel suits this processor.
            Kernel::Vector(kernel) => unsafe {
                kernel(left.as_ptr(), right.as_ptr(), out.as_mut_ptr(), out.len())
            },
            _ => self.combine_slowly(left, right, out),
        }
    }

    /// Like [`Self::combine`], where `out` has the right operands.
    #[inline(always)]
    pub(crate) fn combine_into(&self, left: RawSpan, out: RawSpanMut) {
        // SAFETY: the span is valid for reading too, and raw spans may overlap.
        self.combine(left, unsafe { RawSpan::new(out.as_mut_ptr(), out.len()) }, out);
    }

    #[inline(never)]
    fn combine_slowly(self, left: RawSpan, right: RawSpan, mut out: RawSpanMut) {
        let length = out.len();
        match self.kernel {
            Kernel::Compound(update) => {
                let (mut element, mut operand) = ([0; Element::WIDEST], [0; Element::WIDEST]);
                let (element, operand) = (&mut element[..self.size], &mut operand[..self.size]);
                for at in (0..length).step_by(self.size) {
                    right.part(at..at + self.size).copy_to(&mut *element);
                    left.part(at..at + self.size).copy_to(&mut *operand);
                    update.combine_compound(element, operand);
                    RawSpan::from(&*element).copy_to(out.part(at..at + self.size));
                }
            }
            Kernel::User(function, argument) if length > 0 => {
                // The function overwrites its right operands, so left ones in that place move away.
                let mut moved = Vec::<u128>::new();
                let mut left = left;
                if left.as_ptr() == out.as_mut_ptr() {
                    moved.resize(length.div_ceil(size_of::<u128>()), 0);
                    let bytes = &mut zerocopy::IntoBytes::as_mut_bytes(&mut *moved)[..length];
                    left.copy_to(&mut *bytes);
                    left = RawSpan::from(&*bytes);
                }
                if right.as_ptr() != out.as_mut_ptr() {
                    right.copy_to(out.part(0..length));
                }
                let count = (length / self.size) as u64;
                // SAFETY: both arrays have `count` elements, which is all that `user` demands.
                unsafe { function(argument, left.as_ptr().cast(), out.as_mut_ptr().cast(), count) }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
impl Reduction {
    /// Returns an operator whose order matters. An element is so many maps `x -> a x + b`, each a pair of
    /// 32-bit integers, and they are composed.
    pub fn composition(maps: usize) -> Self {
        unsafe extern "C" fn compose(
            maps: *mut c_void,
            left: *const c_void,
            right: *mut c_void,
            count: u64,
        ) {
            for index in 0..maps.addr() * count as usize {
                // SAFETY: both arrays have `count` elements of that many pairs.
                unsafe {
                    let ([a, b], place) =
                        (*left.cast::<[u32; 2]>().add(index), right.cast::<[u32; 2]>().add(index));
                    let [c, d] = *place;
                    *place = [a.wrapping_mul(c), a.wrapping_mul(d).wrapping_add(b)];
                }
            }
        }
        // SAFETY: the function takes arrays of such elements, and its argument is only a number.
        unsafe { Self::user(compose, std::ptr::without_provenance_mut(maps), 8 * maps, false) }
            .unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kernel_agrees_with_the_arithmetic_of_atomics() {
        let updates = (0..13).flat_map(|op| (0..18).map(move |it| Update::from_codes(op, it)));
        let mut checked = 0;
        for update in updates.flatten() {
            let Ok(reduction) = Reduction::new(update) else { continue };
            for count in [0, 1, 5, 128, 131] {
                // These bytes have zeros and both signs, and make no NaN in any type.
                let bytes =
                    |step| (0..=count * reduction.size).map(move |at| at * step % 251 / 8 % 7);
                let [left, right] = [37, 91].map(|step| {
                    bytes(step).map(|it| [0, 0, 0, 1, 0x3d, 0x40, 0xbe][it]).collect::<Vec<u8>>()
                });
                let (left, right) = (&left[1..], &right[1..]);
                let mut expected = left.to_vec();
                update.apply(&mut expected, right);
                let mut out = vec![0; left.len()];
                reduction.combine(left.into(), right.into(), (&mut out).into());
                // A long double has bytes that are no part of its value, and a tie may take either's.
                if update.element() != Element::LongDoubleIndex {
                    assert_eq!(out, expected, "{update:?} on {count}");
                }
            }
            checked += 1;
        }
        assert_eq!(checked, 8 * 10 + 2 * 4 + 2 * 2 + 6 * 2);
    }
}
