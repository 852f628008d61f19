//! Compiles and launches kernels. The driver compiles each from PTX at its first use in a context,
//! and it is used only once it has given the host's results.

use super::context_state::ContextState;
use super::library::call;
use crate::base::{Error, ErrorKind, Result};
use crate::sys::mutex::lock;
use cudarc::driver::sys::{CUfunction, CUstream};
use std::ffi::{CString, c_void};
use std::ptr::null_mut;

#[derive(Clone, Copy)]
pub struct Function(pub usize);

impl Function {
    /// Gives the function with this name. The first call for each waits for the compiler, and for
    /// `agrees` to compare its results with the host's.
    pub fn proven(
        state: &ContextState,
        name: &str,
        text: &str,
        agrees: impl FnOnce(Self) -> Result<bool>,
    ) -> Result<Self> {
        let prepare = || {
            let function = Self::load(state, name, text)?;
            let differs =
                || Error::new(ErrorKind::Device, "the GPU's results differ from the host's");
            agrees(function)?.then_some(function.0).ok_or_else(differs)
        };
        let mut known = lock(&state.kernels);
        let found = known.entry(name.into());
        found.or_insert_with(|| prepare().map_err(|error| error.within(name))).clone().map(Self)
    }

    fn load(state: &ContextState, name: &str, text: &str) -> Result<Self> {
        let [name, text] = [name, text].map(|it| CString::new(it).expect("PTX has no null"));
        let _entered = state.context.enter()?;
        let _stdio = crate::sys::stdio::guard();
        let (mut module, mut function) = (null_mut(), null_mut());
        // SAFETY: both strings end with a null, and each call only writes its handle.
        unsafe {
            call!(cuModuleLoadData(&mut module, text.as_ptr().cast()))?;
            lock(&state.modules).push(module as usize);
            call!(cuModuleGetFunction(&mut function, module, name.as_ptr()))?;
        }
        Ok(Self(function as usize))
    }

    /// # Safety
    /// The function's context is current, and is the stream's. These are its arguments, and its GPU
    /// can reach the memory that they lead to until it is over.
    pub unsafe fn launch<const N: usize>(
        self,
        stream: CUstream,
        [blocks, threads]: [usize; 2],
        mut arguments: [usize; N],
    ) -> Result<()> {
        let mut places = arguments.each_mut().map(|value| (&raw mut *value).cast::<c_void>());
        let (function, blocks, threads) = (self.0 as CUfunction, blocks as u32, threads as u32);
        let (places, extra) = (places.as_mut_ptr(), null_mut());
        // SAFETY: the driver copies the arguments within the call.
        unsafe {
            call!(cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, places, extra))
        }
    }
}
