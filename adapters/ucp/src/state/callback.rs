//! The callbacks of requests, whose C type follows from the kind of operation.

use crate::abi::{Argument, Code, TagRecvInfo};
use std::ffi::c_void;
use std::mem::transmute;

type Untyped = unsafe extern "C" fn();
type StatusOnly = unsafe extern "C" fn(*mut c_void, Code, Argument);
type With<T> = unsafe extern "C" fn(*mut c_void, Code, T, Argument);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A send, an RMA operation or a flush gives only a status.
    Plain,
    /// A tagged receive also gives the tag and the length.
    Tagged,
    /// A tagged receive with a mask does too, but is never called back within the call that starts
    /// it. MPICH 5 would then lose an `MPI_ANY_SOURCE` receive.
    Wildcard,
    /// A receive from a stream, or of an active message's data, also gives the length.
    Counted,
}

impl Kind {
    pub fn is_tagged(self) -> bool {
        matches!(self, Self::Tagged | Self::Wildcard)
    }

    /// # Safety
    /// The callback was given for an operation of this kind.
    #[inline(always)]
    pub(super) unsafe fn call(
        self,
        callback: Untyped,
        request: *mut c_void,
        status: Code,
        mut info: TagRecvInfo,
        user_data: Argument,
    ) {
        // SAFETY: UCP gives each kind of operation this type of callback. That of an older call only
        // lacks the last argument, which the C calling convention lets it ignore.
        unsafe {
            match self {
                Self::Plain => {
                    transmute::<Untyped, StatusOnly>(callback)(request, status, user_data)
                }
                Self::Tagged | Self::Wildcard => {
                    let callback = transmute::<Untyped, With<&mut TagRecvInfo>>(callback);
                    callback(request, status, &mut info, user_data)
                }
                Self::Counted => {
                    let callback = transmute::<Untyped, With<usize>>(callback);
                    callback(request, status, info.length, user_data)
                }
            }
        }
    }
}
