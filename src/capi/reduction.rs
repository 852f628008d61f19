//! The collectives that combine.

use super::boundary::{known_flags, non_null, sized, slice};
use super::group::{memory, run, tagwire_group};
use super::queue::divert_to_queue;
use super::worker::tagwire_worker;
use crate::api::raw::{Collective, Parts, Record, Reduction, Slice, Status};
use crate::api::{Result, Update};
use std::ffi::c_void;

#[repr(u64)]
pub enum tagwire_reduction_flags {
    /// The order of `combine`'s operands matters, so they are taken in the order of their ranks.
    REDUCTION_NON_COMMUTATIVE = 1,
}

/// How a collective combines its members' elements. The struct is copied.
///
/// Every member gets the same bits, and so does every run with the same members in the same places.
#[repr(C)]
pub struct tagwire_reduction {
    /// sizeof this struct.
    pub size: u64,
    /// A tagwire_op that combines two values, and a tagwire_type that it suits.
    pub op: u32,
    pub r#type: u32,
    /// The caller's own associative operator, or null. With one, `op` and `type` are ignored. It replaces
    /// each of `count` elements of `right` by the element of `left` combined with it. It runs with the
    /// worker locked, on any thread that calls it, and must not call it.
    pub combine: Option<
        unsafe extern "C" fn(
            argument: *mut c_void,
            left: *const c_void,
            right: *mut c_void,
            count: u64,
        ),
    >,
    pub argument: *mut c_void,
    /// The bytes of one of `combine`'s elements.
    pub element_size: u64,
    /// Any of tagwire_reduction_flags.
    pub flags: u64,
}

/// # Safety
/// The pointer is null or readable for its stated size.
#[inline(always)]
pub(super) unsafe fn given(reduction: *const tagwire_reduction) -> Result<tagwire_reduction> {
    const FIRST_SIZE: u64 = 48;
    // SAFETY: the struct is readable for its stated size, and zeros are valid in each of its fields.
    unsafe { sized(non_null(reduction.cast_mut(), "reduction")?.as_ptr(), FIRST_SIZE, "reduction") }
}

/// Returns the reduction, and the bytes of `count` of its elements.
///
/// # Safety
/// The pointer is null or readable for its stated size, and its function is as the header says.
#[inline(always)]
unsafe fn described(reduction: *const tagwire_reduction, count: u64) -> Result<(Reduction, u64)> {
    // SAFETY: the struct is readable for its stated size, and its function may be called until the
    // collective completes.
    let reduction = unsafe {
        let given = given(reduction)?;
        known_flags(given.flags, tagwire_reduction_flags::REDUCTION_NON_COMMUTATIVE as u64)?;
        match given.combine {
            None => Reduction::new(Update::from_codes(given.op, given.r#type)?),
            Some(it) => {
                Reduction::user(it, given.argument, given.element_size as usize, given.flags == 0)
            }
        }
    }?;
    Ok((reduction, count.saturating_mul(reduction.size() as u64)))
}

/// Combines the members' arrays of `count` elements, element by element, into the root's `receive`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_reduce(
    worker: *mut tagwire_worker,
    group: tagwire_group,
    send: *const c_void,
    receive: *mut c_void,
    count: u64,
    reduction: *const tagwire_reduction,
    root: u64,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_reduce(worker, group, send, receive, count, reduction, root; request));
    // SAFETY: unless null, the worker is live, and the buffers and `request` last until completion.
    unsafe {
        run("tagwire_reduce", worker, group, request, |call| {
            let (reduction, length) = described(reduction, count)?;
            let receive = if call.is(root)? { memory(receive, length)? } else { Slice::EMPTY };
            Ok(Collective::reduce(memory(send, length)?, receive, reduction, root as usize))
        })
    }
}

/// Like tagwire_reduce, into every member's `receive`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_allreduce(
    worker: *mut tagwire_worker,
    group: tagwire_group,
    send: *const c_void,
    receive: *mut c_void,
    count: u64,
    reduction: *const tagwire_reduction,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_allreduce(worker, group, send, receive, count, reduction; request));
    // SAFETY: unless null, the worker is live, and the buffers and `request` last until completion.
    unsafe {
        run("tagwire_allreduce", worker, group, request, |_| {
            let (reduction, length) = described(reduction, count)?;
            Ok(Collective::allreduce(memory(send, length)?, memory(receive, length)?, reduction))
        })
    }
}

/// Combines arrays with a block of `count` elements for each member, and gives each its block of the
/// result. `receive` may be `send`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_reduce_scatter(
    worker: *mut tagwire_worker,
    group: tagwire_group,
    send: *const c_void,
    receive: *mut c_void,
    count: u64,
    reduction: *const tagwire_reduction,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_reduce_scatter(worker, group, send, receive, count, reduction; request));
    // SAFETY: unless null, the worker is live, and the buffers and `request` last until completion.
    unsafe {
        run("tagwire_reduce_scatter", worker, group, request, |call| {
            let (reduction, length) = described(reduction, count)?;
            Ok(Collective::reduce_scatter(
                call.even(send, length)?,
                memory(receive, length)?,
                reduction,
            ))
        })
    }
}

/// Like tagwire_reduce_scatter. `counts` has the elements of each member's block, and is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_reduce_scatterv(
    worker: *mut tagwire_worker,
    group: tagwire_group,
    send: *const c_void,
    receive: *mut c_void,
    counts: *const u64,
    reduction: *const tagwire_reduction,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_reduce_scatterv(worker, group, send, receive, counts, reduction; request));
    // SAFETY: unless null, the worker is live, `counts` is readable for the group's size, and the buffers
    // and `request` last until completion.
    unsafe {
        run("tagwire_reduce_scatterv", worker, group, request, |call| {
            let ((reduction, element), (rank, size)) =
                (described(reduction, 1)?, call.rank_and_size()?);
            let counts = slice(counts, size as u64, "counts")?;
            let lengths = counts.iter().map(|count| count.saturating_mul(element));
            let send = memory(send, lengths.clone().fold(0, u64::saturating_add))?;
            let send = Parts::split(send, lengths.map(|length| length as usize))?;
            Ok(Collective::reduce_scatter(
                send,
                memory(receive, counts[rank] * element)?,
                reduction,
            ))
        })
    }
}

/// Combines the arrays of the members up to and including this one into its `receive`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_scan(
    worker: *mut tagwire_worker,
    group: tagwire_group,
    send: *const c_void,
    receive: *mut c_void,
    count: u64,
    reduction: *const tagwire_reduction,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_scan(worker, group, send, receive, count, reduction; request));
    // SAFETY: unless null, the worker is live, and the buffers and `request` last until completion.
    unsafe {
        run("tagwire_scan", worker, group, request, |_| {
            let (reduction, length) = described(reduction, count)?;
            Ok(Collective::scan(memory(send, length)?, memory(receive, length)?, reduction))
        })
    }
}

/// Like tagwire_scan, without this member's own array. The first member's `receive` is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_exscan(
    worker: *mut tagwire_worker,
    group: tagwire_group,
    send: *const c_void,
    receive: *mut c_void,
    count: u64,
    reduction: *const tagwire_reduction,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_exscan(worker, group, send, receive, count, reduction; request));
    // SAFETY: unless null, the worker is live, and the buffers and `request` last until completion.
    unsafe {
        run("tagwire_exscan", worker, group, request, |call| {
            let (reduction, length) = described(reduction, count)?;
            let receive = if call.is(0)? { Slice::EMPTY } else { memory(receive, length)? };
            Ok(Collective::exscan(memory(send, length)?, receive, reduction))
        })
    }
}
