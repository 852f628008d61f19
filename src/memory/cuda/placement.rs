//! What a caller can say of where its data lies, and of when it may be touched.

use std::ffi::c_void;

/// The kind of memory that a pointer leads to.
///
/// cbindgen:rename-all=QualifiedScreamingSnakeCase
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
#[non_exhaustive]
pub enum MemoryKind {
    /// The CUDA driver is asked, if there is one.
    #[default]
    Unknown = 0,
    /// Ordinary or pinned.
    Host = 1,
    Device = 2,
    Managed = 3,
}

/// What a caller says of its data beside the layout.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Placement {
    pub memory: MemoryKind,
    /// A `CUstream` whose work so far must be over before the data is touched.
    pub after: Option<*mut c_void>,
}

impl From<MemoryKind> for Placement {
    fn from(memory: MemoryKind) -> Self {
        Self { memory, after: None }
    }
}
