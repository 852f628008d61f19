//! Loads the driver, and calls it by cudarc's declarations.
//!
//! cudarc's own loader prefers `libcuda.so`, which may be the toolkit's stub. That has the driver's
//! soname, so the program's own CUDA would then get the stub too.

use crate::base::{Error, ErrorKind, Result};
use cudarc::driver::sys::CUresult;
use libloading::Library;
use std::ffi::{CStr, c_char};
use std::sync::{LazyLock, OnceLock};

static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| {
    let _stdio = crate::sys::stdio::guard();
    // SAFETY: the library is NVIDIA's, and loading it does not start CUDA.
    unsafe { Library::new("libcuda.so.1") }.ok()
});

/// What a call of the driver returns. A newer driver may give a code that cudarc's enum lacks, which
/// no value of that enum may hold. For the same reason no call is given an enum to write into.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Status(u32);

impl PartialEq<CUresult> for Status {
    fn eq(&self, known: &CUresult) -> bool {
        self.0 == *known as u32
    }
}

/// The type of one of cudarc's functions.
pub trait Declared {
    type Native: Copy;
}

macro_rules! declare {
    ($(($($argument:ident),*))*) => {$(
        impl<$($argument),*> Declared for unsafe fn($($argument),*) -> CUresult {
            type Native = unsafe extern "C" fn($($argument),*) -> Status;
        }
    )*};
}
declare!((A)(A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E)(A, B, C, D, E, F, G, H, I, J, K));

/// The address of a function, if the driver has it.
pub fn look_up(name: &str) -> Option<usize> {
    // SAFETY: the symbol is only read as an address, and the library is never unloaded.
    Some(*unsafe { LIBRARY.as_ref()?.get::<usize>(name) }.ok()?)
}

/// Finds a function in the driver, and keeps its address in `found`.
///
/// # Safety
/// The first argument is cudarc's function of this name, and `found` is used for no other.
#[inline(always)]
pub unsafe fn native<F: Declared>(_: F, name: &str, found: &OnceLock<usize>) -> F::Native {
    let address = found.get_or_init(|| look_up(name).expect("CUDA 11.4 has every function in use"));
    // SAFETY: the symbol has the name of cudarc's function, whose arguments `F::Native` repeats.
    unsafe { std::mem::transmute_copy(address) }
}

/// Calls the driver.
macro_rules! raw {
    (@any $argument:expr) => { _ };
    ($function:ident($($argument:expr),* $(,)?)) => {{
        static FOUND: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
        let declared: unsafe fn($($crate::memory::cuda::library::raw!(@any $argument)),*) -> _ =
            cudarc::driver::sys::$function;
        $crate::memory::cuda::library::native(declared, stringify!($function), &FOUND)($($argument),*)
    }};
}

/// Calls the driver, and names the function in any error.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::memory::cuda::library::check(
            stringify!($function),
            $crate::memory::cuda::library::raw!($function($($argument),*)),
        )
    };
}
pub(super) use {call, raw};

fn error_name(status: Status) -> Option<String> {
    let mut name = std::ptr::null();
    // SAFETY: this is cudarc's declaration with an integer for its enum. The name is left null, or
    // is a string that lasts.
    unsafe {
        let get: unsafe extern "C" fn(Status, *mut *const c_char) -> Status =
            std::mem::transmute(look_up("cuGetErrorName")?);
        get(status, &mut name);
        (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into())
    }
}

pub fn check(function: &str, status: Status) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let name = error_name(status).unwrap_or_else(|| format!("error {}", status.0));
    Err(Error::new(ErrorKind::Device, format_args!("the CUDA driver's {function} gave {name}")))
}

/// Why there is no driver to use, if there is none.
pub fn obstacle() -> Option<&'static str> {
    let mut version = 0;
    if LIBRARY.is_none() {
        return Some("there is no libcuda.so.1");
    }
    // SAFETY: the call needs no initialisation, and only writes the version.
    let is_known = unsafe { call!(cuDriverGetVersion(&mut version)) }.is_ok();
    (!is_known || version < 11_040).then_some("libcuda.so.1 is a stub, or older than CUDA 11.4")
}
