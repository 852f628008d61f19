//! Loads the driver, and calls it by cudarc's declarations.
//!
//! cudarc's own loader prefers `libcuda.so`, which may be the toolkit's stub. That has the driver's
//! soname, so the program's own CUDA would then get the stub too.

use crate::base::{Error, ErrorKind, Result};
use cudarc::driver::sys::CUresult;
use libloading::Library;
use std::ffi::CStr;
use std::sync::{LazyLock, OnceLock};

// SAFETY: the library is NVIDIA's, and loading it does not start CUDA.
static LIBRARY: LazyLock<Option<Library>> =
    LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.ok());

/// The type of one of cudarc's functions.
pub trait Declared {
    type Native: Copy;
}

macro_rules! declare {
    ($(($($argument:ident),*))*) => {$(
        impl<$($argument),*> Declared for unsafe fn($($argument),*) -> CUresult {
            type Native = unsafe extern "C" fn($($argument),*) -> CUresult;
        }
    )*};
}
declare!((A)(A, B)(A, B, C)(A, B, C, D));

/// # Safety
/// The first argument is cudarc's function of this name, and `found` is used for no other.
#[inline(always)]
pub unsafe fn native<F: Declared>(_: F, name: &str, found: &OnceLock<usize>) -> F::Native {
    // SAFETY: a symbol is an address.
    let look_up = || Some(*unsafe { LIBRARY.as_ref()?.get::<usize>(name) }.ok()?);
    let address = found.get_or_init(|| look_up().expect("CUDA 11.4 has every function in use"));
    // SAFETY: the caller promises that it is a function of this type.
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

pub fn check(function: &str, result: CUresult) -> Result<()> {
    if result == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut name = std::ptr::null();
    // SAFETY: the name is null or a string that lasts.
    let name = unsafe {
        let _ = raw!(cuGetErrorName(result, &mut name));
        if name.is_null() { c"an unknown error" } else { CStr::from_ptr(name) }.to_string_lossy()
    };
    Err(Error::new(ErrorKind::Device, format_args!("the CUDA driver's {function} gave {name}")))
}

/// Why there is no driver to use, if there is none.
pub fn obstacle() -> Option<&'static str> {
    let mut version = 0;
    if LIBRARY.is_none() {
        return Some("there is no libcuda.so.1");
    }
    // SAFETY: it needs no initialisation, and only writes the version.
    let is_known = unsafe { call!(cuDriverGetVersion(&mut version)) }.is_ok();
    (!is_known || version < 11_040).then_some("libcuda.so.1 is a stub, or older than CUDA 11.4")
}
