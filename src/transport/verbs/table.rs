//! What the plugin hands to the library. Both are built from this file.
//!
//! A function that gives an `Errno` gives zero on success. An HCA is one port of a device, with a
//! protection domain, a completion queue and a shared receive queue of its own.

use std::ffi::{c_char, c_void};

/// It changes whenever a layout here does.
pub const VERSION: u32 = 4;

pub type Errno = i32;
pub type Handle = *mut c_void;

/// These are the access flags, as libibverbs numbers them.
pub const LOCAL_WRITE: u32 = 1;
pub const REMOTE_WRITE: u32 = 2;
pub const REMOTE_READ: u32 = 4;
pub const REMOTE_ATOMIC: u32 = 8;
pub const RELAXED_ORDERING: u32 = 1 << 20;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Limits {
    pub completions: u32,
    pub receives: u32,
    pub longest_message: u32,
    pub lid: u16,
    /// The MTU is 128 bytes times two to this power.
    pub mtu: u8,
    /// One queue pair may have so many reads and atomics outstanding, in either direction.
    pub reads: u8,
    pub has_atomics: bool,
    /// Whether its atomics are atomic with the processors' too.
    pub has_global_atomics: bool,
    pub needs_global_route: bool,
}

/// What is to be registered.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Memory {
    /// It is an address, or an offset in the dma-buf.
    pub start: u64,
    pub length: u64,
    /// Work requests name the start by this address, which has the same offset in its page.
    pub alias: u64,
    /// It is a dma-buf's descriptor, or negative.
    pub dma_buf: i32,
}

impl Memory {
    pub fn at(start: u64, length: u64, alias: u64) -> Self {
        Self { start, length, alias, dma_buf: -1 }
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Keys {
    pub local: u32,
    pub remote: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Sge {
    pub address: u64,
    pub length: u32,
    pub key: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Opcode {
    #[default]
    Send,
    Read,
    Write,
    Add,
    CompareSwap,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct WorkRequest {
    pub id: u64,
    pub local: Sge,
    pub remote_address: u64,
    /// An atomic adds the first, or expects the first and swaps in the second.
    pub operands: [u64; 2],
    pub remote_key: u32,
    pub opcode: Opcode,
    pub is_signalled: bool,
    pub is_inline: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum WcStatus {
    #[default]
    Done,
    /// The peer's HCA refused its key. Neither it nor any work behind it was carried out.
    Denied,
    /// Its queue pair had stopped, which does not say whether it was carried out.
    Flushed,
    Failed,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct WorkCompletion {
    pub id: u64,
    pub pair: u32,
    /// A receive that succeeded has so many bytes.
    pub length: u32,
    pub status: u32,
    pub ending: WcStatus,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct QueuePairPlan {
    pub depth: u32,
    /// The caller asks for this, and `create_pair` stores what was granted.
    pub longest_inline: u32,
    /// These flags say what the peer may do through it.
    pub access: u32,
    /// `create_pair` sets this.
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
    /// Makes the queues, with so many completions and receives. It gives the descriptors of the
    /// completion events and of the asynchronous events, which stay the HCA's.
    pub equip: unsafe extern "C" fn(Handle, u32, u32, &mut [i32; 2]) -> Errno,
    /// Its queue pairs and registrations must be destroyed first.
    pub close: unsafe extern "C" fn(Handle),
    pub register: unsafe extern "C" fn(Handle, &Memory, u32, &mut Keys, &mut Handle) -> Errno,
    pub deregister: unsafe extern "C" fn(Handle),
    /// Each receive's id is its address.
    pub receive: unsafe extern "C" fn(Handle, *const Sge, usize) -> Errno,
    /// Returns how many completions it stored, or a negative number.
    pub poll: unsafe extern "C" fn(Handle, *mut WorkCompletion, usize) -> i32,
    /// Has the next completion make the descriptor readable.
    pub arm: unsafe extern "C" fn(Handle) -> Errno,
    /// Reads and forgets the asynchronous events.
    pub discard_events: unsafe extern "C" fn(Handle),
    pub create_pair: unsafe extern "C" fn(Handle, &mut QueuePairPlan, &mut Handle) -> Errno,
    pub connect: unsafe extern "C" fn(Handle, &Path) -> Errno,
    pub post: unsafe extern "C" fn(Handle, &WorkRequest) -> Errno,
    /// Stops a pair, so that its work completes unfinished.
    pub halt: unsafe extern "C" fn(Handle),
    /// Gives the sequence number of the packet that a pair expects next, or zero.
    pub expected_packet: unsafe extern "C" fn(Handle) -> u32,
    pub destroy_pair: unsafe extern "C" fn(Handle),
    pub status_text: unsafe extern "C" fn(u32) -> *const c_char,
}

/// The most that `receive` and `poll` take at a time.
pub const BATCH: usize = 16;
