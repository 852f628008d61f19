//! The boundary with C: panic guards, pointer checks, conversions and error lines.

use crate::abi::{Code, Name, SockAddr, StatusPtr};
use libc::{FILE, sockaddr_storage};
use std::ffi::{CStr, c_char, c_uint};
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tagwire::raw::{STATED_LENGTH_BYTES, notice, stated_length};
use tagwire::{Error, ErrorKind};

/// UCP's statuses carry no message, so a refused call prints one, as it does on UCX.
pub static IS_QUIET: AtomicBool = AtomicBool::new(false);

pub type Result<T> = std::result::Result<T, Failure>;

/// A failure is boxed, so that a `Result` of a pointer is returned in registers.
pub struct Failure(Box<Details>);

struct Details {
    code: Code,
    /// An outcome that programs expect, such as a lost peer, has nothing to print.
    message: Option<String>,
}

impl Failure {
    #[cold]
    pub fn new(code: Code, message: impl ToString) -> Self {
        Self(Box::new(Details { code, message: Some(message.to_string()) }))
    }

    #[cold]
    pub fn invalid(message: impl ToString) -> Self {
        Self::new(Code::ERR_INVALID_PARAM, message)
    }

    #[cold]
    pub fn unsupported(what: &str) -> Self {
        Self::new(Code::ERR_UNSUPPORTED, format_args!("{what} is not supported"))
    }

    pub fn code(&self) -> Code {
        self.0.code
    }

    /// Prints the message, if there is one, and returns the status.
    #[cold]
    pub fn report(self, function: &str) -> Code {
        let Details { code, message } = *self.0;
        if let Some(message) = message.filter(|_| !IS_QUIET.load(Relaxed)) {
            notice(function, &message);
        }
        code
    }
}

impl From<Code> for Failure {
    #[cold]
    fn from(code: Code) -> Self {
        Self(Box::new(Details { code, message: None }))
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        match code_of(error.kind()) {
            code @ (Code::ERR_CONNECTION_RESET | Code::ERR_REJECTED) => code.into(),
            code => Self::new(code, error),
        }
    }
}

pub fn code_of(kind: ErrorKind) -> Code {
    use ErrorKind::*;
    match kind {
        InvalidArgument | InvalidSetting | Forbidden | StaleKey => Code::ERR_INVALID_PARAM,
        Truncated => Code::ERR_MESSAGE_TRUNCATED,
        Cancelled => Code::ERR_CANCELED,
        Unreachable => Code::ERR_UNREACHABLE,
        PeerLost | Closed | Protocol => Code::ERR_CONNECTION_RESET,
        Rejected => Code::ERR_REJECTED,
        Resource => Code::ERR_NO_MEMORY,
        TimedOut => Code::ERR_TIMED_OUT,
        WouldBlock => Code::ERR_NO_RESOURCE,
        OutOfBounds => Code::ERR_INVALID_ADDR,
        _ => Code::ERR_IO_ERROR,
    }
}

/// The status that an active message's handler returns travels to the sender as the reason of a
/// rejection. A send that a server has rejected holds its tag in that place, so the reason is marked.
impl Code {
    const REJECTION_MARK: u64 = u64::from_be_bytes(*b"refusal\0");

    pub fn to_rejection(self) -> u64 {
        Self::REJECTION_MARK | u64::from(self.0 as u8)
    }

    pub fn from_rejection(reason: u64) -> Self {
        let status = Self(reason as i8);
        if status.0 < 0 && status.to_rejection() == reason { status } else { Self::ERR_REJECTED }
    }
}

/// Turns a status into what a C function of this return type gives when it fails.
pub trait FromCode {
    fn from_code(code: Code) -> Self;
}

impl FromCode for Code {
    fn from_code(code: Code) -> Self {
        code
    }
}

impl FromCode for StatusPtr {
    #[inline(always)]
    fn from_code(code: Code) -> Self {
        Self(code.0 as isize as *mut _)
    }
}

impl FromCode for isize {
    fn from_code(code: Code) -> Self {
        code.0.into()
    }
}

impl FromCode for () {
    fn from_code(_: Code) {}
}

impl FromCode for c_uint {
    fn from_code(_: Code) -> Self {
        0
    }
}

impl FromCode for u64 {
    fn from_code(_: Code) -> Self {
        0
    }
}

/// Runs the body of a C function. It reports a failure, and stops a panic from unwinding into C.
#[inline(always)]
pub fn guard<T: FromCode>(function: &str, body: impl FnOnce() -> Result<T>) -> T {
    let result = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        std::mem::forget(panic);
        Err(Failure::new(Code::ERR_IO_ERROR, "internal error"))
    });
    result.unwrap_or_else(|failure| T::from_code(failure.report(function)))
}

/// Does as [`guard`] does, for a function that returns `UCS_OK` when it succeeds.
#[inline(always)]
pub fn guard_status(function: &str, body: impl FnOnce() -> Result<()>) -> Code {
    guard(function, || body().map(|()| Code::OK))
}

/// Refuses a pointer argument that is null, by its name in UCP's header.
#[inline(always)]
pub fn non_null<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| null(name))
}

#[cold]
#[inline(never)]
fn null(name: &str) -> Failure {
    Failure::invalid(format_args!("`{name}` is null"))
}

/// # Safety
/// The pointer is null or a C string.
pub unsafe fn read_string(pointer: *const c_char) -> Option<String> {
    if pointer.is_null() {
        return None;
    }
    // SAFETY: it is not null, so it is a C string.
    Some(unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into())
}

/// Cuts a text to fit a name field, with its terminator.
pub fn to_name(text: &str) -> Name {
    let mut name = [0; size_of::<Name>()];
    for (place, byte) in name[..size_of::<Name>() - 1].iter_mut().zip(text.bytes()) {
        *place = byte as c_char;
    }
    name
}

/// # Safety
/// The stream is null or open.
pub unsafe fn print(stream: *mut FILE, text: &str) -> Result<()> {
    let stream = non_null(NonNull::new(stream), "stream")?;
    // SAFETY: the stream is open, and the length is that of the text.
    unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), stream.as_ptr()) };
    Ok(())
}

/// Returns a packed address or rkey. UCP passes it without a length, so its first bytes state one.
///
/// # Safety
/// The pointer is null, or has the bytes that it states.
pub unsafe fn read_packed<'a>(start: *const u8, name: &str) -> Result<&'a [u8]> {
    // SAFETY: every packed form begins with its length, and a byte array needs no alignment.
    let head = non_null(unsafe { start.cast::<[u8; STATED_LENGTH_BYTES]>().as_ref() }, name)?;
    // SAFETY: the pointer is not null, so it has that many bytes.
    Ok(unsafe { std::slice::from_raw_parts(start, stated_length(*head)) })
}

/// Returns an array argument, whose pointer may be null if it is empty.
///
/// # Safety
/// The pointer is null, or has `count` items that do not change while the slice is used.
pub unsafe fn read_array<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    non_null(NonNull::new(start.cast_mut()), name)?;
    // SAFETY: the pointer is not null, so it has that many items.
    Ok(unsafe { std::slice::from_raw_parts(start, count) })
}

/// Makes a copy for the caller, which `free` releases.
pub fn malloc_copy(bytes: &[u8]) -> Result<*mut u8> {
    // SAFETY: `malloc` takes any size.
    let copy = unsafe { libc::malloc(bytes.len()) }.cast::<u8>();
    if copy.is_null() {
        return Err(Code::ERR_NO_MEMORY.into());
    }
    // SAFETY: the allocation is new, and as long as the bytes.
    unsafe { copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    Ok(copy)
}

/// # Safety
/// The address is null or as long as it says.
pub unsafe fn read_sockaddr(SockAddr { addr, addrlen }: SockAddr) -> Result<SocketAddr> {
    non_null(NonNull::new(addr.cast_mut()), "sockaddr.addr")?;
    let length = (addrlen as usize).min(size_of::<sockaddr_storage>());
    // SAFETY: both sides have `length` bytes. The storage starts as zeros, so a short address leaves
    // none of it uninitialised.
    let copied = unsafe {
        socket2::SockAddr::try_init(|storage, _| {
            storage.cast::<u8>().copy_from_nonoverlapping(addr.cast(), length);
            Ok(())
        })
    };
    let ((), copy) = copied.expect("the copy does not fail");
    copy.as_socket().ok_or_else(|| Failure::invalid("`sockaddr` is neither IPv4 nor IPv6"))
}

pub fn to_storage(address: SocketAddr) -> sockaddr_storage {
    // SAFETY: socket2's storage wraps a `sockaddr_storage`.
    unsafe { *socket2::SockAddr::from(address).as_storage().view_as() }
}
