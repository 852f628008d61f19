//! The one home of panic guards, pointer checks and error lines.

use crate::abi::{Code, Name, SockAddr, Started};
use libc::{FILE, sockaddr_storage};
use std::ffi::{CStr, c_char, c_uint};
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tagwire::raw::{STATED_LENGTH_BYTES, notice, stated_length};
use tagwire::{Error, ErrorKind};

/// UCP's statuses carry no message, so a refused call prints one, as it does on UCX.
pub static IS_QUIET: AtomicBool = AtomicBool::new(false);

pub type Result<T> = std::result::Result<T, Failure>;

/// A status, and what to print of it.
pub struct Failure(Box<(Code, Option<String>)>);

impl Failure {
    #[cold]
    pub fn new(code: Code, message: impl ToString) -> Self {
        Self(Box::new((code, Some(message.to_string()))))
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
        self.0.0
    }

    /// Prints it, and gives its status.
    #[cold]
    pub fn report(self, function: &str) -> Code {
        let (code, message) = *self.0;
        if let Some(message) = message.filter(|_| !IS_QUIET.load(Relaxed)) {
            notice(function, &message);
        }
        code
    }
}

/// An answer that programs expect.
impl From<Code> for Failure {
    #[cold]
    fn from(code: Code) -> Self {
        Self(Box::new((code, None)))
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

/// What a function returns when it fails.
pub trait Answer {
    fn of(code: Code) -> Self;
}

impl Answer for Code {
    fn of(code: Code) -> Self {
        code
    }
}

impl Answer for Started {
    #[inline(always)]
    fn of(code: Code) -> Self {
        Self(code.0 as isize as *mut _)
    }
}

impl Answer for isize {
    fn of(code: Code) -> Self {
        code.0.into()
    }
}

impl Answer for () {
    fn of(_: Code) {}
}

impl Answer for c_uint {
    fn of(_: Code) -> Self {
        0
    }
}

impl Answer for u64 {
    fn of(_: Code) -> Self {
        0
    }
}

/// Runs the body of a C function.
#[inline(always)]
pub fn guard<T: Answer>(function: &str, body: impl FnOnce() -> Result<T>) -> T {
    let result = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        std::mem::forget(panic);
        Err(Failure::new(Code::ERR_IO_ERROR, "internal error"))
    });
    result.unwrap_or_else(|failure| T::of(failure.report(function)))
}

/// Like [`guard`], for a function that gives a status.
#[inline(always)]
pub fn attempt(function: &str, body: impl FnOnce() -> Result<()>) -> Code {
    guard(function, || body().map(|()| Code::OK))
}

#[inline(always)]
pub fn given<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| null(name))
}

#[cold]
#[inline(never)]
fn null(name: &str) -> Failure {
    Failure::invalid(format_args!("`{name}` is null"))
}

/// # Safety
/// The pointer is null or a C string.
pub unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the caller promises it.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into())
}

/// Cut to fit with its terminator.
pub fn name_of(text: &str) -> Name {
    let mut name = [0; size_of::<Name>()];
    name[..size_of::<Name>() - 1].iter_mut().zip(text.bytes()).for_each(|(to, it)| *to = it as _);
    name
}

/// # Safety
/// The stream is null or open.
pub unsafe fn print(stream: *mut FILE, text: &str) -> Result<()> {
    // SAFETY: the caller promises it.
    unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), given(stream.as_mut(), "stream")?) };
    Ok(())
}

/// An address or a key, which UCP passes without its length.
///
/// # Safety
/// The pointer is null, or has the bytes that it states.
pub unsafe fn packed<'a>(start: *const u8, name: &str) -> Result<&'a [u8]> {
    // SAFETY: the caller promises it.
    unsafe {
        let head = given(start.cast::<[u8; STATED_LENGTH_BYTES]>().as_ref(), name)?;
        Ok(std::slice::from_raw_parts(start, stated_length(*head)))
    }
}

/// A copy for the caller, which `free` releases.
pub fn hand_over(bytes: &[u8]) -> Result<*mut u8> {
    // SAFETY: the copy fills what was allocated.
    unsafe {
        let copy = libc::malloc(bytes.len()).cast::<u8>();
        if copy.is_null() {
            return Err(Code::ERR_NO_MEMORY.into());
        }
        copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        Ok(copy)
    }
}

/// # Safety
/// The address is null or as long as it says.
pub unsafe fn place_of(SockAddr { addr, addrlen }: SockAddr) -> Result<SocketAddr> {
    given((!addr.is_null()).then_some(()), "sockaddr.addr")?;
    let length = (addrlen as usize).min(size_of::<sockaddr_storage>());
    // SAFETY: the caller promises it, and the storage starts as zeros.
    let ((), copy) = unsafe {
        socket2::SockAddr::try_init(|storage, _| {
            storage.cast::<u8>().copy_from_nonoverlapping(addr.cast(), length);
            Ok(())
        })
    }
    .expect("the copy does not fail");
    copy.as_socket().ok_or_else(|| Failure::invalid("`sockaddr` is neither IPv4 nor IPv6"))
}

pub fn storage_of(place: SocketAddr) -> sockaddr_storage {
    // SAFETY: that is the type which it wraps.
    unsafe { *socket2::SockAddr::from(place).as_storage().view_as() }
}
