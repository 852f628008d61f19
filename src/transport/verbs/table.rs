//! What the plugin hands to the library. Both are built from this file.
//!
//! A function that gives an `Errno` gives zero on success. A card is one port of a device, with a
//! protection domain, a completion queue and a shared receive queue of its own.

use std::ffi::{c_char, c_void};

/// Changes with anything here.
pub const VERSION: u32 = 1;

pub type Errno = i32;
pub type Handle = *mut c_void;

/// Bits of access, as libibverbs has them.
pub const LOCAL_WRITE: u32 = 1;
pub const REMOTE_WRITE: u32 = 2;
pub const REMOTE_READ: u32 = 4;
pub const REMOTE_ATOMIC: u32 = 8;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Limits {
    pub completions: u32,
    pub receives: u32,
    pub longest_message: u32,
    pub lid: u16,
    /// 128 bytes times two to this power.
    pub mtu: u8,
    /// The reads and atomics that one pair may have under way, in either direction.
    pub reads: u8,
    pub has_atomics: bool,
    /// Whether its atomics are atomic with the processors' too.
    pub has_global_atomics: bool,
    pub needs_global_route: bool,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Keys {
    pub local: u32,
    pub remote: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Slice {
    pub address: u64,
    pub length: u32,
    pub key: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Verb {
    #[default]
    Send,
    Read,
    Write,
    Add,
    CompareSwap,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Work {
    pub id: u64,
    pub local: Slice,
    pub remote_address: u64,
    /// What is added, or what is expected and what replaces it.
    pub operands: [u64; 2],
    pub remote_key: u32,
    pub verb: Verb,
    pub is_signalled: bool,
    pub is_inline: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Ending {
    #[default]
    Done,
    /// The peer's card refused its key, or work before it failed. It was not carried out.
    Denied,
    Failed,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Completion {
    pub id: u64,
    pub pair: u32,
    /// Of a receive that is done.
    pub length: u32,
    pub status: u32,
    pub ending: Ending,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct PairPlan {
    pub depth: u32,
    /// Asked for, and then granted.
    pub longest_inline: u32,
    /// What the peer may do through it.
    pub access: u32,
    /// Set when it is made.
    pub number: u32,
    pub partition_index: u16,
}

/// The way from a pair to its peer.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Path {
    pub gid: [u8; 16],
    pub pair: u32,
    pub first_sent: u32,
    pub first_received: u32,
    pub lid: u16,
    pub mtu: u8,
    pub reads: u8,
    pub gid_index: u8,
    pub service_level: u8,
    pub traffic_class: u8,
    pub is_global: bool,
}

#[repr(C)]
pub struct Table {
    pub version: u32,
    pub open: unsafe extern "C" fn(*const c_char, u8, &mut Limits, &mut Handle) -> Errno,
    /// Makes the queues, with so many completions and receives. The descriptor stays the card's.
    pub equip: unsafe extern "C" fn(Handle, u32, u32, &mut i32) -> Errno,
    /// After its pairs and registrations.
    pub close: unsafe extern "C" fn(Handle),
    /// A start, a length, and the address by which work names that start.
    pub register: unsafe extern "C" fn(Handle, u64, u64, u64, u32, &mut Keys, &mut Handle) -> Errno,
    pub deregister: unsafe extern "C" fn(Handle),
    /// Each receive's id is its address.
    pub receive: unsafe extern "C" fn(Handle, *const Slice, usize) -> Errno,
    /// Gives how many, or a negative number.
    pub poll: unsafe extern "C" fn(Handle, *mut Completion, usize) -> i32,
    /// Has the next completion make the descriptor readable.
    pub arm: unsafe extern "C" fn(Handle) -> Errno,
    pub create_pair: unsafe extern "C" fn(Handle, &mut PairPlan, &mut Handle) -> Errno,
    pub connect: unsafe extern "C" fn(Handle, &Path) -> Errno,
    pub post: unsafe extern "C" fn(Handle, &Work) -> Errno,
    /// Stops a pair, so that its work completes unfinished.
    pub halt: unsafe extern "C" fn(Handle),
    pub destroy_pair: unsafe extern "C" fn(Handle),
    pub status_text: unsafe extern "C" fn(u32) -> *const c_char,
}

/// The most that `receive` and `poll` take at a time.
pub const BATCH: usize = 16;
