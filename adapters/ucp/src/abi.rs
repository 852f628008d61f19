//! UCP's structs and numbers.
//!
//! A caller's struct may be as short as UCX 1.13's. One that is taken by reference is therefore
//! declared no further than that, and a field is touched only where the mask names it.

use libc::{sockaddr, sockaddr_storage, socklen_t};
use std::ffi::{c_char, c_int, c_uint, c_void};

pub const VERSION: [c_uint; 3] = [1, 22, 0];

/// This is `ucs_status_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Code(pub i8);

impl Code {
    pub const OK: Self = Self(0);
    pub const INPROGRESS: Self = Self(1);
    pub const ERR_NO_RESOURCE: Self = Self(-2);
    pub const ERR_IO_ERROR: Self = Self(-3);
    pub const ERR_NO_MEMORY: Self = Self(-4);
    pub const ERR_INVALID_PARAM: Self = Self(-5);
    pub const ERR_UNREACHABLE: Self = Self(-6);
    pub const ERR_INVALID_ADDR: Self = Self(-7);
    pub const ERR_MESSAGE_TRUNCATED: Self = Self(-9);
    pub const ERR_NO_DEVICE: Self = Self(-14);
    pub const ERR_BUSY: Self = Self(-15);
    pub const ERR_CANCELED: Self = Self(-16);
    pub const ERR_TIMED_OUT: Self = Self(-20);
    pub const ERR_UNSUPPORTED: Self = Self(-22);
    pub const ERR_REJECTED: Self = Self(-23);
    pub const ERR_NOT_CONNECTED: Self = Self(-24);
    pub const ERR_CONNECTION_RESET: Self = Self(-25);
}

/// This is `ucs_status_ptr_t`, which holds either a request or a status.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct StatusPtr(pub *mut c_void);

impl StatusPtr {
    pub const DONE: Self = Self(std::ptr::null_mut());

    #[inline(always)]
    pub fn code(self) -> Code {
        if (-100..=0).contains(&(self.0 as isize)) { Code(self.0 as i8) } else { Code::INPROGRESS }
    }
}

/// This is `ucp_worker_h`, a pointer to a `Worker`.
pub type WorkerHandle = *const c_void;
/// This is `ucp_ep_h`, a pointer to an `Endpoint`.
pub type EpHandle = *const c_void;
/// This is `ucp_conn_request_h`, a pointer to a `ConnRequest`.
pub type ConnRequestHandle = *mut c_void;
/// The library passes an argument back to the caller's function, and never reads it.
pub type Argument = *mut c_void;
/// A request's callback has the type that the call which started the request specifies.
pub type Callback = Option<unsafe extern "C" fn()>;
pub type RequestHook = Option<unsafe extern "C" fn(*mut c_void)>;
pub type Name = [c_char; 32];

pub const THREAD_MODE_SINGLE: c_uint = 0;
pub const THREAD_MODE_MULTI: c_uint = 2;

pub const MEMORY_HOST: c_uint = 0;
pub const MEMORY_CUDA: c_uint = 1;
pub const MEMORY_CUDA_MANAGED: c_uint = 2;
pub const MEMORY_ROCM: c_uint = 3;
pub const MEMORY_ZE_DEVICE: c_uint = 7;

/// Returns `UCS_MEMORY_TYPE_UNKNOWN` in a minor version of UCX. It has grown with the list of types.
pub const fn unknown_memory(minor: c_uint) -> c_uint {
    match minor {
        ..16 => 5,
        16 => 6,
        17..21 => 9,
        21.. => 10,
    }
}

/// A hook is one of the caller's functions, with its argument.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Hook<F> {
    pub cb: Option<F>,
    pub arg: Argument,
}

pub type ErrorHook = Hook<unsafe extern "C" fn(Argument, EpHandle, Code)>;
pub type AcceptHook = Hook<unsafe extern "C" fn(EpHandle, Argument)>;
pub type ConnHook = Hook<unsafe extern "C" fn(ConnRequestHandle, Argument)>;

/// Returns whether the mask has any of the bits.
#[inline(always)]
pub fn has(mask: impl Into<u64>, bits: impl Into<u64>) -> bool {
    mask.into() & bits.into() != 0
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct SockAddr {
    pub addr: *const sockaddr,
    pub addrlen: socklen_t,
}

#[repr(C)]
pub struct Params {
    pub field_mask: u64,
    pub features: u64,
    pub request_size: usize,
    pub request_init: RequestHook,
    pub request_cleanup: RequestHook,
    pub tag_sender_mask: u64,
    pub mt_workers_shared: c_int,
    pub estimated_num_eps: usize,
    pub estimated_num_ppn: usize,
    pub name: *const c_char,
}

impl Params {
    pub const FEATURES: u64 = 1;
    pub const REQUEST_SIZE: u64 = 1 << 1;
    pub const REQUEST_INIT: u64 = 1 << 2;
    pub const REQUEST_CLEANUP: u64 = 1 << 3;
    pub const NAME: u64 = 1 << 8;
}

pub const FEATURE_WAKEUP: u64 = 1 << 4;

#[repr(C)]
pub struct LibAttr {
    pub field_mask: u64,
    pub max_thread_level: c_uint,
}

impl LibAttr {
    pub const MAX_THREAD_LEVEL: u64 = 1;
}

#[repr(C)]
pub struct ContextAttr {
    pub field_mask: u64,
    pub request_size: usize,
    pub thread_mode: c_uint,
    pub memory_types: u64,
    pub name: Name,
}

impl ContextAttr {
    pub const REQUEST_SIZE: u64 = 1;
    pub const THREAD_MODE: u64 = 1 << 1;
    pub const MEMORY_TYPES: u64 = 1 << 2;
    pub const NAME: u64 = 1 << 3;
}

#[repr(C)]
pub struct WorkerParams {
    pub field_mask: u64,
    pub thread_mode: c_uint,
    pub cpu_mask: [u64; 16],
    pub events: c_uint,
    pub user_data: Argument,
    pub event_fd: c_int,
    pub flags: u64,
    pub name: *const c_char,
    pub am_alignment: usize,
    pub client_id: u64,
}

impl WorkerParams {
    pub const THREAD_MODE: u64 = 1;
    pub const USER_DATA: u64 = 1 << 3;
    pub const EVENT_FD: u64 = 1 << 4;
    pub const NAME: u64 = 1 << 6;
    pub const AM_ALIGNMENT: u64 = 1 << 7;
    pub const CLIENT_ID: u64 = 1 << 8;
}

#[repr(C)]
pub struct WorkerAttr {
    pub field_mask: u64,
    pub thread_mode: c_uint,
    pub address_flags: u32,
    pub address: *mut u8,
    pub address_length: usize,
    pub max_am_header: usize,
    pub name: Name,
    pub max_debug_string: usize,
}

impl WorkerAttr {
    pub const THREAD_MODE: u64 = 1;
    pub const ADDRESS: u64 = 1 << 1;
    pub const MAX_AM_HEADER: u64 = 1 << 3;
    pub const NAME: u64 = 1 << 4;
    pub const MAX_INFO_STRING: u64 = 1 << 5;
}

#[repr(C)]
pub struct WorkerAddressAttr {
    pub field_mask: u64,
    pub worker_uid: u64,
}

impl WorkerAddressAttr {
    pub const UID: u64 = 1;
}

#[repr(C)]
pub struct EpParams {
    pub field_mask: u64,
    pub address: *const u8,
    pub err_mode: c_uint,
    pub err_handler: ErrorHook,
    pub user_data: Argument,
    pub flags: c_uint,
    pub sockaddr: SockAddr,
    pub conn_request: ConnRequestHandle,
    pub name: *const c_char,
}

impl EpParams {
    pub const REMOTE_ADDRESS: u64 = 1;
    pub const ERR_HANDLING_MODE: u64 = 1 << 1;
    pub const ERR_HANDLER: u64 = 1 << 2;
    pub const USER_DATA: u64 = 1 << 3;
    pub const SOCK_ADDR: u64 = 1 << 4;
    pub const FLAGS: u64 = 1 << 5;
    pub const CONN_REQUEST: u64 = 1 << 6;
    pub const NAME: u64 = 1 << 7;
}

pub const EP_NO_LOOPBACK: c_uint = 1 << 1;
pub const EP_SEND_CLIENT_ID: c_uint = 1 << 2;
pub const EP_CLOSE_FLAG_FORCE: u32 = 1;
pub const EP_CLOSE_MODE_FORCE: c_uint = 0;

/// This is longer than UCX 1.13's, so it is never taken by reference.
#[repr(C)]
pub struct EpAttr {
    pub field_mask: u64,
    pub name: Name,
    pub local_sockaddr: sockaddr_storage,
    pub remote_sockaddr: sockaddr_storage,
    pub transports: Transports,
    pub user_data: Argument,
}

impl EpAttr {
    pub const NAME: u64 = 1;
    pub const LOCAL_SOCKADDR: u64 = 1 << 1;
    pub const REMOTE_SOCKADDR: u64 = 1 << 2;
    pub const TRANSPORTS: u64 = 1 << 3;
    pub const USER_DATA: u64 = 1 << 4;
}

#[repr(C)]
pub struct Transports {
    /// Each entry begins with the names of a transport and of a device.
    pub entries: *mut *const c_char,
    pub num_entries: c_uint,
    pub entry_size: usize,
}

#[repr(C)]
pub struct EpPerfParam {
    pub field_mask: u64,
    pub message_size: usize,
}

impl EpPerfParam {
    pub const MESSAGE_SIZE: u64 = 1;
}

#[repr(C)]
pub struct EpPerfAttr {
    pub field_mask: u64,
    pub estimated_time: f64,
}

impl EpPerfAttr {
    pub const ESTIMATED_TIME: u64 = 1;
}

#[repr(C)]
pub struct ListenerParams {
    pub field_mask: u64,
    pub sockaddr: SockAddr,
    pub accept_handler: AcceptHook,
    pub conn_handler: ConnHook,
}

impl ListenerParams {
    pub const SOCK_ADDR: u64 = 1;
    pub const ACCEPT_HANDLER: u64 = 1 << 1;
    pub const CONN_HANDLER: u64 = 1 << 2;
}

#[repr(C)]
pub struct ListenerAttr {
    pub field_mask: u64,
    pub sockaddr: sockaddr_storage,
}

impl ListenerAttr {
    pub const SOCKADDR: u64 = 1;
}

#[repr(C)]
pub struct ConnRequestAttr {
    pub field_mask: u64,
    pub client_address: sockaddr_storage,
    pub client_id: u64,
}

impl ConnRequestAttr {
    pub const CLIENT_ADDR: u64 = 1;
    pub const CLIENT_ID: u64 = 1 << 1;
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct TagRecvInfo {
    pub sender_tag: u64,
    pub length: usize,
}

/// Every pointer that the mask names is valid for the operation. UCP requires that of a caller's
/// parameters, and `param.rs` keeps to it where it builds them.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RequestParam {
    pub op_attr_mask: u32,
    pub flags: u32,
    pub request: *mut c_void,
    pub cb: Callback,
    pub datatype: u64,
    pub user_data: Argument,
    pub reply_buffer: *mut u8,
    pub memory_type: c_uint,
    /// This points to a length or to a [`TagRecvInfo`], by the kind of receive.
    pub recv_info: *mut c_void,
}

impl RequestParam {
    pub const REQUEST: u32 = 1;
    pub const CALLBACK: u32 = 1 << 1;
    pub const USER_DATA: u32 = 1 << 2;
    pub const DATATYPE: u32 = 1 << 3;
    pub const FLAGS: u32 = 1 << 4;
    pub const REPLY_BUFFER: u32 = 1 << 5;
    pub const MEMORY_TYPE: u32 = 1 << 6;
    pub const RECV_INFO: u32 = 1 << 7;
}

/// This is the whole of `ucp_request_param_t` in UCX 1.22. An older caller's ends sooner.
#[repr(C)]
pub struct SglParam {
    pub common: RequestParam,
    pub memh: *const c_void,
    pub remote_datatype: u64,
    pub remote: *const RemoteSgl,
    pub remote_count: usize,
}

impl SglParam {
    pub const REMOTE_DATATYPE: u32 = 1 << 9;
    pub const REMOTE: u32 = 1 << 10;
    pub const REMOTE_COUNT: u32 = 1 << 11;
}

#[repr(C)]
pub struct LocalSgl {
    pub field_mask: u64,
    pub buffers: *const *const c_void,
    pub lengths: *const usize,
}

impl LocalSgl {
    pub const BUFFERS: u64 = 1;
    pub const LENGTHS: u64 = 1 << 1;
    pub const COUNTS: u64 = 1 << 3;
    pub const STRIDES: u64 = 1 << 4;
}

#[repr(C)]
pub struct RemoteSgl {
    pub field_mask: u64,
    pub remote_addrs: *const u64,
    pub lengths: *const usize,
    pub rkeys: *const *const c_void,
}

impl RemoteSgl {
    pub const REMOTE_ADDRS: u64 = 1;
    pub const LENGTHS: u64 = 1 << 1;
    pub const RKEYS: u64 = 1 << 2;
}

pub const OP_NO_IMM_CMPL: u32 = 1 << 16;
pub const OP_FAST_CMPL: u32 = 1 << 17;
pub const OP_FORCE_IMM_CMPL: u32 = 1 << 18;

#[repr(C)]
pub struct RequestAttr {
    pub field_mask: u64,
    pub debug_string: *mut c_char,
    pub debug_string_size: usize,
    pub status: Code,
}

impl RequestAttr {
    pub const INFO_STRING: u64 = 1;
    pub const STATUS: u64 = 1 << 2;
    pub const MEM_TYPE: u64 = 1 << 3;
}

pub const DATATYPE_CONTIG: u64 = 0;
pub const DATATYPE_IOV: u64 = 2;
pub const DATATYPE_SGL: u64 = 4;
pub const DATATYPE_GENERIC: u64 = 7;
pub const DATATYPE_SHIFT: u64 = 3;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct GenericDtOps {
    pub start_pack: Option<unsafe extern "C" fn(Argument, *const c_void, usize) -> Argument>,
    pub start_unpack: Option<unsafe extern "C" fn(Argument, *const c_void, usize) -> Argument>,
    pub packed_size: Option<unsafe extern "C" fn(Argument) -> usize>,
    pub pack: Option<unsafe extern "C" fn(Argument, usize, *mut u8, usize) -> usize>,
    pub unpack: Option<unsafe extern "C" fn(Argument, usize, *const u8, usize) -> Code>,
    pub finish: Option<unsafe extern "C" fn(Argument)>,
}

#[repr(C)]
pub struct DatatypeAttr {
    pub field_mask: u64,
    pub packed_size: usize,
    pub buffer: *const c_void,
    pub count: usize,
}

impl DatatypeAttr {
    pub const PACKED_SIZE: u64 = 1;
    pub const BUFFER: u64 = 1 << 1;
    pub const COUNT: u64 = 1 << 2;
}

pub const STREAM_RECV_WAITALL: u32 = 1;

#[repr(C)]
pub struct StreamPollEp {
    pub ep: EpHandle,
    pub user_data: Argument,
    pub flags: c_uint,
    pub reserved: [u8; 16],
}

pub type AmCallback = unsafe extern "C" fn(Argument, *mut u8, usize, EpHandle, c_uint) -> Code;
pub type AmRecvCallback =
    unsafe extern "C" fn(Argument, *const u8, usize, *mut u8, usize, &AmRecvParam) -> Code;

#[repr(C)]
pub struct AmHandlerParam {
    pub field_mask: u64,
    pub id: c_uint,
    pub flags: u32,
    pub cb: Option<AmRecvCallback>,
    pub arg: Argument,
}

impl AmHandlerParam {
    pub const ID: u64 = 1;
    pub const CB: u64 = 1 << 2;
    pub const ARG: u64 = 1 << 3;
}

#[repr(C)]
pub struct AmRecvParam {
    pub recv_attr: u64,
    pub reply_ep: EpHandle,
}

pub const AM_SEND_REPLY: u8 = 1;
pub const AM_SEND_EAGER: u8 = 1 << 1;
pub const AM_SEND_RNDV: u8 = 1 << 2;
pub const AM_RECV_REPLY_EP: u64 = 1;
pub const AM_RECV_DATA: u64 = 1 << 16;
pub const AM_RECV_RNDV: u64 = 1 << 17;
pub const CB_PARAM_DATA: c_uint = 1;

#[repr(C)]
pub struct MemMapParams {
    pub field_mask: u64,
    pub address: *mut u8,
    pub length: usize,
    pub flags: c_uint,
    pub prot: c_uint,
    pub memory_type: c_uint,
}

impl MemMapParams {
    pub const ADDRESS: u64 = 1;
    pub const LENGTH: u64 = 1 << 1;
    pub const FLAGS: u64 = 1 << 2;
    pub const PROT: u64 = 1 << 3;
    pub const MEMORY_TYPE: u64 = 1 << 4;
    pub const EXPORTED_MEMH_BUFFER: u64 = 1 << 5;
}

pub const MEM_MAP_ALLOCATE: c_uint = 1 << 1;
pub const MEM_MAP_FIXED: c_uint = 1 << 2;
pub const PROT_REMOTE_READ: c_uint = 1 << 8;
pub const PROT_REMOTE_WRITE: c_uint = 1 << 9;

#[repr(C)]
pub struct MemAttr {
    pub field_mask: u64,
    pub address: *mut u8,
    pub length: usize,
    pub mem_type: c_uint,
}

impl MemAttr {
    pub const ADDRESS: u64 = 1;
    pub const LENGTH: u64 = 1 << 1;
    pub const MEM_TYPE: u64 = 1 << 2;
}

#[repr(C)]
pub struct MemAdviseParams {
    pub field_mask: u64,
    pub address: *mut u8,
    pub length: usize,
    pub advice: c_uint,
}

impl MemAdviseParams {
    pub const ADDRESS: u64 = 1;
    pub const LENGTH: u64 = 1 << 1;
    pub const ADVICE: u64 = 1 << 2;
}

pub const MADV_WILLNEED: c_uint = 1;

#[repr(C)]
pub struct MemhPackParams {
    pub field_mask: u64,
    pub flags: u64,
}

impl MemhPackParams {
    pub const FLAGS: u64 = 1;
}

pub const MEMH_PACK_EXPORT: u64 = 1;

pub const ATOMIC_ADD: c_uint = 0;
pub const ATOMIC_SWAP: c_uint = 1;
pub const ATOMIC_CSWAP: c_uint = 2;
pub const ATOMIC_AND: c_uint = 3;
pub const ATOMIC_OR: c_uint = 4;
pub const ATOMIC_XOR: c_uint = 5;
