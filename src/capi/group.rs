//! Groups, and the collectives that only move data.

use super::boundary::{borrow, bytes, guard, invalid, non_null, peer, slice};
use super::endpoint::tagwire_endpoint;
use super::queue::divert_to_queue;
use super::worker::{start_with_any, tagwire_worker};
use crate::api::raw::{Collective, GroupId, Parts, Piece, Record, Slice, Status, Worker};
use crate::api::{Key, Result};
use std::ffi::c_void;

/// Workers that run collectives together. It is never zero.
///
/// All members start the same collectives in the same order, with the same root and reduction and with
/// lengths that match. A group runs them one after another, and none can be cancelled. With a null
/// `request` a collective's call waits until this member's part is over.
///
/// Buffers are contiguous host memory. One that only the root uses may be null on the others. A
/// member's `send` may be the very memory that its result, or its own block, goes to; no other buffers
/// may overlap.
///
/// A group fails for good once a member waits for one that is lost, or finds that another has started a
/// different collective. Every member's collectives then fail.
pub type tagwire_group = u64;

/// One call's group, with this member's place in it.
pub(super) struct Call<'a> {
    worker: &'a Worker,
    group: GroupId,
}

impl Call<'_> {
    #[inline(always)]
    pub fn rank_and_size(&self) -> Result<(usize, usize)> {
        self.worker.group_rank(self.group)
    }

    /// Whether this member has a rank.
    #[inline(always)]
    pub fn is(&self, rank: u64) -> Result<bool> {
        Ok(self.rank_and_size()?.0 as u64 == rank)
    }

    /// Takes a buffer with a block of `length` bytes for each member.
    ///
    /// # Safety
    /// As for [`memory`].
    #[inline(always)]
    pub unsafe fn whole(&self, buffer: *const c_void, length: u64) -> Result<Slice> {
        // SAFETY: the buffer has that many blocks.
        unsafe { memory(buffer, length.saturating_mul(self.rank_and_size()?.1 as u64)) }
    }

    /// # Safety
    /// As for [`Self::whole`].
    #[inline(always)]
    pub unsafe fn even(&self, buffer: *const c_void, length: u64) -> Result<Parts> {
        // SAFETY: the buffer has a block for each member.
        Ok(Parts::even(unsafe { self.whole(buffer, length) }?, length as usize))
    }

    /// # Safety
    /// The array is null or has a run for each member, which is as [`memory`] demands.
    unsafe fn list(&self, blocks: *const Piece, name: &str) -> Result<Parts> {
        // SAFETY: the array is readable for the group's size, and each run is the collective's.
        unsafe {
            let blocks = slice(blocks, self.rank_and_size()?.1 as u64, name)?;
            blocks
                .iter()
                .map(|it| memory(it.start, it.length))
                .collect::<Result<_>>()
                .map(Parts::list)
        }
    }
}

/// # Safety
/// As for [`Slice::new`], less what this checks.
#[inline(always)]
pub(super) unsafe fn memory(buffer: *const c_void, length: u64) -> Result<Slice> {
    // SAFETY: `bytes` checks the length and the null pointer, and the memory is the collective's.
    unsafe { bytes(buffer, length).map(|bytes| Slice::new(bytes.start(), length as usize)) }
}

#[inline(always)]
fn group_of(group: tagwire_group) -> Result<GroupId> {
    GroupId::from_bits(group).ok_or_else(|| invalid("`group` is zero"))
}

/// Runs the body of a collective's function.
///
/// # Safety
/// Unless null, the worker is live, and the request lasts until the collective completes.
#[inline(always)]
pub(super) unsafe fn run(
    function: &str,
    worker: *mut tagwire_worker,
    group: tagwire_group,
    request: *mut Record,
    describe: impl FnOnce(&Call) -> Result<Collective>,
) -> Status {
    // SAFETY: null pointers are refused, and the request is the collective's until it completes.
    unsafe {
        start_with_any(
            function,
            worker,
            request,
            #[inline(always)]
            |worker, record| {
                let group = group_of(group)?;
                let collective = describe(&Call { worker, group })?;
                match record {
                    None => worker.collective_blocking(group, collective).map(|()| Status::OK),
                    Some(record) => worker.collective(group, collective, record),
                }
            },
        )
    }
}

/// Makes a group of `count` workers, this one among them. A member's rank is its index in `members`.
///
/// Every member makes the group with the same workers in the same order, and the same `id`. Groups that
/// exist at once and have the same members need different ids, and the id of a group that has failed
/// cannot serve those members again. The call sends nothing: its collectives set the group up.
/// The group holds its endpoints, so the caller may close them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_group_create(
    worker: *mut tagwire_worker,
    members: *const tagwire_endpoint,
    count: u64,
    id: Key,
    group: *mut tagwire_group,
) -> Status {
    // SAFETY: unless null, the worker is live, `members` is readable, and `group` is writable.
    guard("tagwire_group_create", || unsafe {
        let (worker, out) = (&borrow(worker, "worker")?.0, non_null(group, "group")?);
        let members = slice(members, count, "members")?.iter().map(|&member| peer(member));
        out.write(worker.create_group(&members.collect::<Result<Vec<_>>>()?, id)?.bits());
        Ok(Status::OK)
    })
}

/// Gives up a group, without waiting for its other members. Its pending collectives go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_group_destroy(
    worker: *mut tagwire_worker,
    group: tagwire_group,
) -> Status {
    // SAFETY: unless null, the worker is live.
    guard("tagwire_group_destroy", || unsafe {
        borrow(worker, "worker")?.0.destroy_group(group_of(group)?).map(|()| Status::OK)
    })
}

/// Completes once every member has started it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_barrier(
    worker: *mut tagwire_worker,
    group: tagwire_group,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_barrier(worker, group; request));
    // SAFETY: unless null, the worker is live, and `request` lasts until completion.
    unsafe { run("tagwire_barrier", worker, group, request, |_| Ok(Collective::barrier())) }
}

/// Copies the root's buffer to every member's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_broadcast(
    worker: *mut tagwire_worker,
    group: tagwire_group,
    buffer: *mut c_void,
    length: u64,
    root: u64,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_broadcast(worker, group, buffer, length, root; request));
    // SAFETY: unless null, the worker is live, and `buffer` and `request` last until completion.
    unsafe {
        run("tagwire_broadcast", worker, group, request, |_| {
            Ok(Collective::broadcast(memory(buffer, length)?, root as usize))
        })
    }
}

/// Copies `length` bytes from each member to its block of the root's `receive`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_gather(
    worker: *mut tagwire_worker,
    group: tagwire_group,
    send: *const c_void,
    receive: *mut c_void,
    length: u64,
    root: u64,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_gather(worker, group, send, receive, length, root; request));
    // SAFETY: unless null, the worker is live, and the buffers and `request` last until completion.
    unsafe {
        run("tagwire_gather", worker, group, request, |call| {
            let receive = if call.is(root)? { call.whole(receive, length)? } else { Slice::EMPTY };
            Ok(Collective::gather(memory(send, length)?, receive, root as usize))
        })
    }
}

/// Like tagwire_gather, into the root's `blocks`, which has a run for each member and is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_gatherv(
    worker: *mut tagwire_worker,
    group: tagwire_group,
    send: *const c_void,
    length: u64,
    blocks: *const Piece,
    root: u64,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_gatherv(worker, group, send, length, blocks, root; request));
    // SAFETY: unless null, the worker is live, and the buffers and `request` last until completion.
    unsafe {
        run("tagwire_gatherv", worker, group, request, |call| {
            let blocks =
                if call.is(root)? { call.list(blocks, "blocks")? } else { Parts::list(Vec::new()) };
            Ok(Collective::gatherv(memory(send, length)?, blocks, root as usize))
        })
    }
}

/// Copies each block of `length` bytes of the root's `send` to its member.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_scatter(
    worker: *mut tagwire_worker,
    group: tagwire_group,
    send: *const c_void,
    receive: *mut c_void,
    length: u64,
    root: u64,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_scatter(worker, group, send, receive, length, root; request));
    // SAFETY: unless null, the worker is live, and the buffers and `request` last until completion.
    unsafe {
        run("tagwire_scatter", worker, group, request, |call| {
            let send = if call.is(root)? { call.whole(send, length)? } else { Slice::EMPTY };
            Ok(Collective::scatter(send, memory(receive, length)?, root as usize))
        })
    }
}

/// Like tagwire_scatter, from the root's `blocks`, which has a run for each member and is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_scatterv(
    worker: *mut tagwire_worker,
    group: tagwire_group,
    blocks: *const Piece,
    receive: *mut c_void,
    length: u64,
    root: u64,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_scatterv(worker, group, blocks, receive, length, root; request));
    // SAFETY: unless null, the worker is live, and the buffers and `request` last until completion.
    unsafe {
        run("tagwire_scatterv", worker, group, request, |call| {
            let blocks =
                if call.is(root)? { call.list(blocks, "blocks")? } else { Parts::list(Vec::new()) };
            Ok(Collective::scatterv(blocks, memory(receive, length)?, root as usize))
        })
    }
}

/// Copies `length` bytes from each member to its block of every member's `receive`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_allgather(
    worker: *mut tagwire_worker,
    group: tagwire_group,
    send: *const c_void,
    receive: *mut c_void,
    length: u64,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_allgather(worker, group, send, receive, length; request));
    // SAFETY: unless null, the worker is live, and the buffers and `request` last until completion.
    unsafe {
        run("tagwire_allgather", worker, group, request, |call| {
            Ok(Collective::allgather(memory(send, length)?, call.even(receive, length)?))
        })
    }
}

/// Like tagwire_allgather, into `blocks`, which has a run for each member and is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_allgatherv(
    worker: *mut tagwire_worker,
    group: tagwire_group,
    send: *const c_void,
    length: u64,
    blocks: *const Piece,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_allgatherv(worker, group, send, length, blocks; request));
    // SAFETY: unless null, the worker is live, and the buffers and `request` last until completion.
    unsafe {
        run("tagwire_allgatherv", worker, group, request, |call| {
            Ok(Collective::allgather(memory(send, length)?, call.list(blocks, "blocks")?))
        })
    }
}

/// Copies block `j` of member `i`'s `send` to block `i` of member `j`'s `receive`. Each block has
/// `length` bytes. The two buffers may be the same.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_alltoall(
    worker: *mut tagwire_worker,
    group: tagwire_group,
    send: *const c_void,
    receive: *mut c_void,
    length: u64,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_alltoall(worker, group, send, receive, length; request));
    // SAFETY: unless null, the worker is live, and the buffers and `request` last until completion.
    unsafe {
        run("tagwire_alltoall", worker, group, request, |call| {
            Ok(Collective::alltoall(call.even(send, length)?, call.even(receive, length)?))
        })
    }
}

/// Like tagwire_alltoall. Each array has a run for each member, and is copied. They may be the same.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_alltoallv(
    worker: *mut tagwire_worker,
    group: tagwire_group,
    send: *const Piece,
    receive: *const Piece,
    request: *mut Record,
) -> Status {
    divert_to_queue!(tagwire_alltoallv(worker, group, send, receive; request));
    // SAFETY: unless null, the worker is live, and the buffers and `request` last until completion.
    unsafe {
        run("tagwire_alltoallv", worker, group, request, |call| {
            Ok(Collective::alltoall(call.list(send, "send")?, call.list(receive, "receive")?))
        })
    }
}
