//! The kernels that combine two arrays on a GPU.

use super::context_state::ContextState;
use super::kernels::Function;
use crate::base::{Element, Error, Operator, RawSpan, Reduction, Result, Update};
use cudarc::driver::sys::CUstream;
use std::ops::Range;
use std::sync::Arc;

const THREADS_A_BLOCK: usize = 256;
/// This is enough to fill any GPU several times over.
const MOST_BLOCKS: usize = 8192;

/// The name and the PTX of the kernel for an operator and a type, if there is one.
fn source(update: Update) -> Option<(String, String)> {
    use {Element::*, Operator::*};
    let kind = match update.element() {
        Int32 => "s32",
        Uint32 => "u32",
        Int64 => "s64",
        Uint64 => "u64",
        Float32 => "f32",
        Float64 => "f64",
        _ => return None,
    };
    let (is_float, bits) = (kind.starts_with('f'), &kind[1..]);
    let apply = |instruction: &str, kind: &str| format!("{instruction}.{kind} %a, %a, %b;");
    // PTX's own minimum and maximum differ from the host's for NaN and for zeros.
    let select =
        |test| format!("setp.{test}.{kind} %takes_a, %a, %b; selp.b{bits} %a, %a, %b, %takes_a;");
    let (name, operation) = match update.operator() {
        Add => ("add", apply(if is_float { "add.rn" } else { "add" }, kind)),
        Multiply => ("mul", apply(if is_float { "mul.rn" } else { "mul.lo" }, kind)),
        Min => ("min", select("lt")),
        Max => ("max", select("gt")),
        And => ("and", apply("and", &format!("b{bits}"))),
        Or => ("or", apply("or", &format!("b{bits}"))),
        Xor => ("xor", apply("xor", &format!("b{bits}"))),
        _ => return None,
    };
    let name = format!("tagwire_{name}_{kind}");
    let text = (include_str!("combine.ptx").replace("{name}", &name))
        .replace("{bits}", bits)
        .replace("{bytes}", &update.element().size().to_string())
        .replace("{operation}", &operation);
    Some((name, text))
}

#[derive(Clone, Copy)]
pub struct Kernel {
    function: Function,
    /// The bytes of one element.
    pub size: usize,
}

impl Kernel {
    /// Combines the whole elements among `length` bytes at the first two addresses into the third.
    ///
    /// # Safety
    /// The kernel's context is current, and is the stream's. Its GPU can reach the three arrays,
    /// which are aligned, and last until the kernel is over.
    pub unsafe fn enqueue(self, stream: CUstream, arrays: [usize; 3], length: usize) -> Result<()> {
        let ([incoming, own, result], count) = (arrays, length / self.size);
        let shape = [count.div_ceil(THREADS_A_BLOCK).clamp(1, MOST_BLOCKS), THREADS_A_BLOCK];
        // SAFETY: these are the caller's promises.
        unsafe { self.function.launch(stream, shape, [incoming, own, result, count * self.size]) }
    }
}

/// What becomes of the bytes that are written to some device data. The arrays are addresses.
#[derive(Clone, Copy)]
pub struct Combining {
    pub kernel: Kernel,
    pub own: usize,
    pub result: usize,
}

impl Combining {
    /// Combines a range of the data with what is at the address `incoming`.
    ///
    /// # Safety
    /// As for [`Kernel::enqueue`].
    pub unsafe fn enqueue(
        self,
        stream: CUstream,
        incoming: usize,
        range: Range<usize>,
    ) -> Result<()> {
        let arrays = [incoming, self.own + range.start, self.result + range.start];
        // SAFETY: these are the caller's promises.
        unsafe { self.kernel.enqueue(stream, arrays, range.len()) }
    }
}

/// Two arrays in which each of some awkward values meets each other, and whose length fits no block.
fn samples(update: Update) -> [Vec<u8>; 2] {
    // The host computes in the program's floating-point mode, which may trap on an overflow or a NaN,
    // and may flush tiny numbers to zero. These values meet none of that.
    let floats = [0.0f64, -0.0, 1.0, -2.5, 0.1, 1e-15, 3e18, 7.0];
    let integers = [0, 1, -1, 0x5a5a, i64::MAX, i64::MIN, 1 << 31, 0x1234_5678_9abc_def1];
    let value = |index: usize| match update.element() {
        Element::Float32 => (floats[index] as f32).to_ne_bytes().to_vec(),
        Element::Float64 => floats[index].to_ne_bytes().to_vec(),
        Element::Int32 | Element::Uint32 => (integers[index] as i32).to_ne_bytes().to_vec(),
        _ => integers[index].to_ne_bytes().to_vec(),
    };
    [1, floats.len()].map(|step| (0..1001).flat_map(|at| value(at / step % floats.len())).collect())
}

/// Gives a kernel that is proven. The first call for each waits for the compiler and for the GPU.
pub fn proven(state: &Arc<ContextState>, update: Update) -> Result<Kernel> {
    let (name, text) = source(update).ok_or_else(|| {
        Error::invalid("a GPU combines only numbers of 32 or 64 bits, and by no logical operator")
    })?;
    let kernel = |function| Kernel { function, size: update.element().size() };
    Function::proven(state, &name, &text, |it| agrees(state, kernel(it), update)).map(kernel)
}

fn agrees(state: &Arc<ContextState>, kernel: Kernel, update: Update) -> Result<bool> {
    let [incoming, own] = samples(update);
    let length = own.len();
    // The element after the results must stay zero.
    let mut expected = vec![0; length + kernel.size];
    let results = &mut expected[..length];
    Reduction::new(update)?.combine(RawSpan::from(&incoming), (&own).into(), results.into());
    let mut pinned = state.pinned(3 * length + kernel.size)?;
    let given = [incoming, own, vec![0; expected.len()]].concat();
    pinned[..given.len()].copy_from_slice(&given);
    let arrays = [0, 1, 2].map(|index| pinned.as_mut_ptr() as usize + index * length);
    // SAFETY: `run` makes the context current, and the pinned memory outlasts its wait.
    state.run(|stream| unsafe { kernel.enqueue(stream, arrays, length) })?;
    Ok(pinned[2 * length..given.len()] == expected)
}
