//! Where device memory lies.

use super::context_state::ContextState;
use super::descriptors::Export;
use super::driver::Allocation;
use std::sync::{Arc, OnceLock};

/// An allocation on a GPU, with the worker's state in the allocation's context.
#[derive(Clone)]
pub struct Site {
    pub(super) state: Arc<ContextState>,
    pub(super) allocation: Allocation,
    /// The contexts in which a `cuMemcpy` may still be using the memory after it has returned.
    pub(super) unordered: Vec<Arc<ContextState>>,
    /// The descriptors by which peers map the memory. A region's clones share them, so they stay
    /// open as long as an rkey may be used.
    pub(super) export: Arc<OnceLock<Arc<Export>>>,
}
