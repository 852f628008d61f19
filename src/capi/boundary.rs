//! The one home of pointer checks, panic guards and the last error.

use crate::api::raw::{Bytes, Record, Report, Status, Worker};
use crate::api::{Error, ErrorKind, PeerId, Result};
use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
    /// The request whose failure to start is the last error, or else null.
    static UNSTARTED: Cell<*const Record> = const { Cell::new(std::ptr::null()) };
}

pub fn last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Returns the last error's text, as an error of this kind.
pub fn last_failure(kind: ErrorKind) -> Error {
    let error = LAST_ERROR.try_with(|last| Error::new(kind, last.borrow().to_string_lossy()));
    error.unwrap_or_else(|_| kind.into())
}

#[cold]
#[inline(never)]
fn fail(function: &str, error: Error) -> Status {
    let text = CString::new(format!("{function}: {error}").replace('\0', " ")).unwrap_or_default();
    // The slot is gone in exit handlers, which may still call the library.
    let _ = LAST_ERROR.try_with(|last| last.replace(text));
    UNSTARTED.set(std::ptr::null());
    error.kind().into()
}

/// Like [`fail`], and completes the request, if there is one, so that a wait for it fails alike.
///
/// # Safety
/// The request is null, or is writable and has no pending operation.
#[cold]
#[inline(never)]
unsafe fn fail_to_start(function: &str, request: *mut Record, error: Error) -> Status {
    let status = fail(function, error);
    if let Some(record) = NonNull::new(request) {
        // SAFETY: the request is writable, and its operation never began.
        unsafe { Record::end(record, Report { status, ..Report::EMPTY }) };
        UNSTARTED.set(request);
    }
    status
}

/// Whether the last error tells why this request, whose result is an error, failed to start.
#[cold]
pub fn is_last_failure(request: *const Record, result: &Report) -> bool {
    // An operation that began and failed has a peer, or else was a receive that was cancelled.
    UNSTARTED.get() == request && result.endpoint == 0 && result.status != Status::ERROR_CANCELLED
}

#[cold]
#[inline(never)]
fn panicked(function: &str, panic: Box<dyn std::any::Any + Send>) -> Status {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
    let message = format!("internal error: {}", text.unwrap_or("a panic"));
    fail(function, Error::new(ErrorKind::Internal, message))
}

/// Runs the body of a C function.
#[inline(always)]
pub fn guard(function: &str, body: impl FnOnce() -> Result<Status>) -> Status {
    match catch_unwind(AssertUnwindSafe(
        #[inline(always)]
        || body().unwrap_or_else(|error| fail(function, error)),
    )) {
        Ok(status) => status,
        Err(panic) => panicked(function, panic),
    }
}

#[cold]
#[inline(never)]
pub fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

#[cold]
#[inline(never)]
fn null(name: &str) -> Error {
    invalid(format_args!("`{name}` is null"))
}

#[inline(always)]
pub fn non_null<T>(pointer: *mut T, name: &str) -> Result<NonNull<T>> {
    NonNull::new(pointer).ok_or_else(|| null(name))
}

/// # Safety
/// The pointer is null or valid for `'a`.
#[inline(always)]
pub unsafe fn borrow<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: `as_ref` refuses null, and any other pointer is valid for `'a`.
    unsafe { pointer.as_ref() }.ok_or_else(|| null(name))
}

/// # Safety
/// Unless `count` is zero, the pointer is null or valid for that many.
pub unsafe fn slice<'a, T>(pointer: *const T, count: u64, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    } else if count > (isize::MAX as usize / size_of::<T>()) as u64 {
        return Err(invalid(format_args!("`{name}` is impossibly long")));
    }
    // SAFETY: the pointer is valid for `count` elements, whose size was checked above.
    Ok(unsafe {
        std::slice::from_raw_parts(non_null(pointer.cast_mut(), name)?.as_ptr(), count as usize)
    })
}

/// # Safety
/// The pointer is null or a C string.
pub unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: a pointer that is not null leads to a terminated string, which is copied here.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}

/// Writes a text, cut to fit with its terminator.
///
/// # Safety
/// `out` is null or valid for `capacity` bytes.
pub unsafe fn write_text(text: &str, out: *mut c_char, capacity: u64) -> Result<Status> {
    if let Some(room) = (capacity as usize).checked_sub(1) {
        let (out, length) = (non_null(out, "text")?.as_ptr(), text.len().min(room));
        // SAFETY: the copy leaves room for the terminator.
        unsafe {
            std::ptr::copy_nonoverlapping(text.as_ptr().cast(), out, length);
            out.add(length).write(0);
        }
    }
    Ok(Status::OK)
}

/// # Safety
/// As for [`Bytes::new`], less what this checks.
#[inline(always)]
pub unsafe fn bytes(buffer: *const c_void, length: u64) -> Result<Bytes> {
    if length > isize::MAX as u64 || buffer.is_null() && length > 0 {
        return Err(invalid("the buffer is null but not empty, or longer than 2^63 - 1 bytes"));
    }
    // SAFETY: the length and the null pointer are checked, and the memory is the operation's.
    Ok(unsafe { Bytes::new(buffer.cast(), length as usize) })
}

#[inline(always)]
pub fn peer(endpoint: u64) -> Result<PeerId> {
    PeerId::from_bits(endpoint).ok_or_else(|| invalid("`endpoint` is zero"))
}

#[inline(always)]
pub fn known_flags(flags: u64, known: u64) -> Result<()> {
    match flags & !known {
        0 => Ok(()),
        unknown => Err(invalid(format_args!("`flags` has unknown bits: {unknown:#x}"))),
    }
}

#[inline(always)]
fn check_size(size: u64, first_size: u64, name: &str) -> Result<()> {
    const LARGEST: u64 = 4096;
    if !(first_size..=LARGEST).contains(&size) || !size.is_multiple_of(8) {
        return Err(invalid(format_args!(
            "`{name}.size` is {size}; set it to the size of the struct"
        )));
    }
    Ok(())
}

/// Fills in a struct that begins with its size. What a newer caller's adds becomes zero.
/// `first_size` is the struct's size in the first release that had it.
///
/// # Safety
/// The pointer is null or writable for the size it states, and `T` has no padding.
pub unsafe fn write_sized<T>(value: T, out: *mut T, first_size: u64, name: &str) -> Result<Status> {
    // SAFETY: no more words are written than `out` states, and without padding every byte of
    // `value` is initialised.
    unsafe {
        let out = non_null(out, name)?.cast::<u64>();
        check_size(out.read(), first_size, name)?;
        let words = std::slice::from_raw_parts((&raw const value).cast(), size_of::<T>() / 8);
        (1..out.read() as usize / 8).for_each(|at| out.add(at).write(*words.get(at).unwrap_or(&0)));
    }
    Ok(Status::OK)
}

/// Reads a struct that begins with its size. What an older caller's lacks is zero, and what a
/// newer caller's adds must be. Null is all zeros. `first_size` is as for [`write_sized`].
///
/// # Safety
/// The pointer is null or valid for the size it states, and zeros are a valid `T`.
#[inline(always)]
pub unsafe fn sized<T>(pointer: *const T, first_size: u64, name: &str) -> Result<T> {
    // SAFETY: no more bytes are read than the struct states, nor written than `T` has.
    unsafe {
        let mut value = std::mem::zeroed::<T>();
        let Some(&size) = pointer.cast::<u64>().as_ref() else { return Ok(value) };
        if size == size_of::<T>() as u64 {
            return Ok(pointer.read());
        }
        check_size(size, first_size, name)?;
        let given = std::slice::from_raw_parts(pointer.cast::<u8>(), size as usize);
        let (known, newer) = given.split_at(given.len().min(size_of::<T>()));
        if newer.iter().any(|&byte| byte != 0) {
            return Err(invalid(format_args!(
                "`{name}` sets a field that this version of Tagwire lacks"
            )));
        }
        std::ptr::copy_nonoverlapping(known.as_ptr(), (&raw mut value).cast(), known.len());
        Ok(value)
    }
}

/// Turns a failed result into an error with its explanation.
#[inline(always)]
pub fn explained(worker: &Worker, result: &Report) -> Result<Status> {
    match result.status {
        Status::OK | Status::ERROR_TIMED_OUT => Ok(result.status),
        status => worker.explain(result).map_or(Ok(status), Err),
    }
}

/// Returns the answer of a call that starts an operation, with the reason for a failure.
///
/// # Safety
/// The request is null or writable, and `started` came from starting an operation with it.
#[inline(always)]
unsafe fn answer(
    function: &str,
    request: *mut Record,
    started: Result<(&Worker, Status)>,
) -> Result<Status> {
    match (started, NonNull::new(request)) {
        (Ok((_, status @ (Status::OK | Status::PENDING))), _) | (Ok((_, status)), None) => {
            Ok(status)
        }
        // SAFETY: the operation is over, so the record is ours to read.
        (Ok((worker, _)), Some(record)) => explained(worker, unsafe { &record.as_ref().result }),
        // SAFETY: an error means that the operation never began.
        (Err(error), _) => Ok(unsafe { fail_to_start(function, request, error) }),
    }
}

/// Runs the body of a C function that starts an operation, with a request or without.
///
/// # Safety
/// The request is null or writable. `begin` starts an operation with it, and returns the worker
/// with that call's status.
#[inline(always)]
pub unsafe fn guard_start<'a>(
    function: &str,
    request: *mut Record,
    begin: impl FnOnce() -> Result<(&'a Worker, Status)>,
) -> Status {
    // SAFETY: `begin` starts an operation with this request.
    guard(
        function,
        #[inline(always)]
        || unsafe { answer(function, request, begin()) },
    )
}

/// Like [`guard_start`], for a fast path. That gets one copy for a null request and one for any other,
/// so that the test for a queue's request shares its one test for null.
///
/// # Safety
/// As for that function.
#[inline(always)]
pub unsafe fn guard_fast_start<'a>(
    function: &str,
    request: *mut Record,
    begin: impl Fn(Option<NonNull<Record>>) -> Result<(&'a Worker, Status)>,
) -> Status {
    // SAFETY: `begin` starts an operation with this request.
    guard(
        function,
        #[inline(always)]
        || unsafe {
            match NonNull::new(request) {
                None => answer(function, std::ptr::null_mut(), begin(None)),
                record => answer(function, request, begin(record)),
            }
        },
    )
}
