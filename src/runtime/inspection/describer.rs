//! What an MPI around a worker knows of its waits and keys, and the worker does not.

use crate::base::{Key, Selector};
use crate::runtime::request::Record;
use std::ffi::{c_char, c_void};

/// What a thread waits for, as far as the wait itself knows.
#[derive(Clone, Copy)]
pub enum Awaited {
    Unknown,
    Request(*const Record),
    Probe(Selector),
    /// It is a C caller's function and its argument.
    Predicate(unsafe extern "C" fn(*mut c_void) -> i32, *mut c_void),
}

#[allow(non_camel_case_types, reason = "these are the C names, less their prefix")]
#[repr(u64)]
pub enum KeyFlags {
    /// The mask accepts any tag.
    KEY_ANY_TAG = 1,
    /// The tag is none of the program's.
    KEY_INTERNAL = 2,
}

/// What a key means to the program. It starts as zeros.
#[repr(C)]
pub struct KeyName {
    /// Its name, with a zero at the end.
    pub communicator: [c_char; 80],
    /// It tells communicators apart, and is the same on all ranks of one.
    pub context: u64,
    pub tag: i64,
    /// How many ranks may send on it, which `member_rank` gives. Zero if that is not known.
    pub ranks: u64,
    /// Any of tagwire_key_flags.
    pub flags: u64,
}

#[allow(non_camel_case_types, reason = "these are the C names, less their prefix")]
#[repr(u64)]
pub enum WaitFlags {
    /// Only a rank of this job can end the thread's wait. No other thread may call the worker, and
    /// nothing that the worker does not know of can complete what it waits for.
    WAIT_ON_RANKS = 1,
    /// The wait ends with any one of the requests.
    WAIT_FOR_ANY = 2,
    /// The thread makes progress calls until every rank has this flag, and then the job ends.
    WAIT_FOR_END = 4,
}

/// A lock of one rank's part of a window.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct LockDescription {
    /// sizeof this struct.
    pub size: u64,
    /// Its name, with a zero at the end.
    pub window: [c_char; 80],
    /// It tells windows apart, and is the same on all ranks of one.
    pub context: u64,
    /// These are ranks of the job, or -1. A thread that waits may know the holder.
    pub target: i64,
    pub holder: i64,
    /// When this thread began to wait for it, on CLOCK_MONOTONIC. Zero if the rank holds it.
    pub awaited_since_ns: u64,
    /// One or zero.
    pub is_exclusive: u64,
}

/// Takes what a describer says. It lasts for one call of the describer's.
#[derive(Default)]
pub struct Description {
    pub(super) requests: Vec<*const Record>,
    pub(super) locks: Vec<LockDescription>,
    pub(super) flags: u64,
}

impl Description {
    /// Says that the thread waits for this request, which is never read.
    pub fn add_request(&mut self, request: *const Record) {
        self.requests.push(request);
    }

    pub fn add_lock(&mut self, lock: LockDescription) {
        self.locks.push(lock);
    }

    pub(super) fn has(&self, flag: WaitFlags) -> bool {
        self.flags & flag as u64 != 0
    }

    pub(super) fn awaited_lock(&self) -> Option<&LockDescription> {
        self.locks.iter().find(|lock| lock.awaited_since_ns != 0)
    }
}

/// Tells `tagwire status` what the program calls its keys and what it waits for. Each function may be
/// null, and gets `argument` first. They run in the worker's waits and progress calls, with the worker
/// unlocked, and on several threads at once if it is thread-safe. Only `open_rank` may call it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Describer {
    /// sizeof this struct.
    pub size: u64,
    pub argument: *mut c_void,
    /// Names a message's key, a receive's key and mask, or a group's id. It answers whether it has.
    pub name_key: Option<
        unsafe extern "C" fn(argument: *mut c_void, key: Key, mask: Key, name: *mut KeyName) -> i32,
    >,
    /// Gives the rank in the job of a member of the group or communicator with this key, or -1.
    pub member_rank:
        Option<unsafe extern "C" fn(argument: *mut c_void, id: Key, member: u64) -> i64>,
    /// Adds the requests and the lock that this thread waits for, and gives any of tagwire_wait_flags.
    /// In tagwire_worker_wait it gets that call's `done` and its argument, and otherwise nulls. It
    /// runs about once a second.
    pub describe_wait: Option<
        unsafe extern "C" fn(
            argument: *mut c_void,
            done: Option<unsafe extern "C" fn(argument: *mut c_void) -> i32>,
            done_argument: *mut c_void,
            description: *mut Description,
        ) -> u64,
    >,
    /// Adds the locks that the rank holds.
    pub describe_locks:
        Option<unsafe extern "C" fn(argument: *mut c_void, description: *mut Description)>,
    /// Gives an endpoint to a rank's worker that has this function too, or zero. One worker of each
    /// rank may have it. If all have, rank zero logs the diagnosis once they are provably deadlocked.
    pub open_rank: Option<unsafe extern "C" fn(argument: *mut c_void, rank: u32) -> u64>,
    /// This process's rank, and how many the job has. They are needed with `open_rank`.
    pub rank: u32,
    pub ranks: u32,
}

// SAFETY: whoever sets a describer promises that each thread of the worker may call it.
unsafe impl Send for Describer {}
// SAFETY: as above.
unsafe impl Sync for Describer {}

pub(super) fn text_of(name: &[c_char]) -> String {
    let bytes: Vec<_> =
        name.iter().take_while(|&&byte| byte != 0).map(|&byte| byte as u8).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

impl Describer {
    pub(super) fn name(&self, key: Key, mask: Key) -> Option<KeyName> {
        let mut name = KeyName { communicator: [0; 80], context: 0, tag: 0, ranks: 0, flags: 0 };
        // SAFETY: the function takes its argument, and the name is writable.
        (unsafe { self.name_key?(self.argument, key, mask, &mut name) } != 0).then_some(name)
    }

    pub(super) fn rank_of(&self, id: Key, member: usize) -> Option<u32> {
        // SAFETY: the function takes its argument.
        unsafe { self.member_rank?(self.argument, id, member as u64) }.try_into().ok()
    }

    pub(super) fn add_wait(&self, awaited: Awaited, description: &mut Description) {
        let (done, argument) = match awaited {
            Awaited::Predicate(done, argument) => (Some(done), argument),
            _ => (None, std::ptr::null_mut()),
        };
        if let Some(describe) = self.describe_wait {
            // SAFETY: the function takes its argument, and this thread is in that wait.
            description.flags = unsafe { describe(self.argument, done, argument, description) };
        }
    }

    pub(super) fn add_locks(&self, description: &mut Description) {
        // SAFETY: the function takes its argument.
        self.describe_locks.inspect(|describe| unsafe { describe(self.argument, description) });
    }

    pub(super) fn endpoint_of(&self, rank: u32) -> u64 {
        // SAFETY: the function takes its argument.
        self.open_rank.map_or(0, |open| unsafe { open(self.argument, rank) })
    }
}
