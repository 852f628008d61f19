//! What the plugin hands to the library. `plugins/ofi/table.h` has the same layouts.
//!
//! A function that gives a `Status` gives zero on success, and otherwise one of libfabric's errors.

use std::ffi::{c_char, c_void};

/// It changes whenever a layout here does.
pub const VERSION: u32 = 1;
/// The most completions that `poll` gives at a time.
pub const BATCH: usize = 16;
pub const NAME_BYTES: usize = 64;
pub const ADDRESS_BYTES: usize = 256;

pub type Status = i32;
pub type Handle = *mut c_void;

/// The provider has no room now, or is still connecting.
pub const AGAIN: Status = -libc::EAGAIN;

/// These say what registered memory is for.
pub const SOURCE: u32 = 1;
pub const DESTINATION: u32 = 2;
pub const REMOTE_READ: u32 = 4;
pub const REMOTE_WRITE: u32 = 8;

/// Each text is padded with zeros, and has at least one.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Domain {
    pub provider: [u8; NAME_BYTES],
    pub name: [u8; NAME_BYTES],
    /// It is empty unless the provider tells where its card is.
    pub pci: [u8; NAME_BYTES],
}

#[derive(Clone, Copy, zerocopy::FromZeros)]
#[repr(C)]
pub struct Limits {
    pub longest_message: u64,
    pub longest_inject: u64,
    pub receives: u64,
    pub address_length: u64,
    pub address: [u8; ADDRESS_BYTES],
    /// It stays the provider's, and is negative if there is none.
    pub wait_descriptor: i32,
    /// Whether host memory must be registered for local use too, as `FI_MR_LOCAL` says.
    pub needs_descriptors: bool,
    /// Whether a peer names registered memory by address, and not by offset.
    pub uses_virtual_addresses: bool,
    pub takes_device_memory: bool,
    pub has_delivery_complete: bool,
}

/// What is to be registered.
#[repr(C)]
pub struct Memory {
    pub start: u64,
    pub length: u64,
    /// Its low bytes are the key, unless the provider chooses that.
    pub key: u64,
    pub access: u32,
    /// It is the ordinal of a CUDA device, or negative for the host.
    pub device: i32,
}

#[derive(Default)]
#[repr(C)]
pub struct Registered {
    pub handle: usize,
    pub descriptor: usize,
    pub key: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Opcode {
    #[default]
    Receive,
    /// A send whose bytes are copied during the call, and which has no completion.
    Inject,
    Send,
    Read,
    /// It completes once the peer's memory has the bytes.
    Write,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Operation {
    /// The address of 64 bytes that are the provider's until the completion, which has it too.
    pub context: usize,
    pub start: usize,
    pub length: usize,
    pub descriptor: usize,
    pub peer: u64,
    pub remote_address: u64,
    pub key: u64,
    pub opcode: Opcode,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Completion {
    /// It is zero for a failure that belongs to no operation with a context.
    pub context: usize,
    /// A receive that succeeded has so many bytes.
    pub length: usize,
    pub status: Status,
}

#[repr(C)]
pub struct Table {
    pub version: u32,
    /// Stores the domains of one provider, or of all for a null name, and returns how many.
    pub list: unsafe extern "C" fn(*const c_char, *mut Domain, i32) -> i32,
    /// The flag asks for device memory where that can be had. A failure names the call that failed.
    pub open:
        unsafe extern "C" fn(&Domain, bool, &mut Limits, &mut Handle, &mut *const c_char) -> Status,
    /// It ends the endpoint's operations and registrations too.
    pub close: unsafe extern "C" fn(Handle),
    pub insert: unsafe extern "C" fn(Handle, &[u8; ADDRESS_BYTES], &mut u64) -> Status,
    pub remove: unsafe extern "C" fn(Handle, u64),
    pub register: unsafe extern "C" fn(Handle, &Memory, &mut Registered) -> Status,
    pub deregister: unsafe extern "C" fn(usize),
    pub post: unsafe extern "C" fn(Handle, &Operation) -> Status,
    /// Lets the provider make progress. It returns how many completions it stored, or an error.
    pub poll: unsafe extern "C" fn(Handle, *mut Completion) -> i32,
    /// On success the wait descriptor becomes readable when the provider next needs a poll.
    pub try_wait: unsafe extern "C" fn(Handle) -> Status,
    pub error_text: extern "C" fn(Status) -> *const c_char,
    /// The hook is called as the process ends, before libfabric takes itself apart.
    pub set_exit_hook: extern "C" fn(Option<extern "C" fn()>),
}
