//! Data in a GPU's memory, and data that waits for a CUDA stream.
//!
//! Nothing here starts CUDA, and nothing that progress calls waits for a GPU: each copy is queued on
//! a stream of Tagwire's own, and an event tells when it is over.

mod barrier;
mod combining;
mod context_state;
mod copy_kernel;
mod descriptors;
mod driver;
mod expiry;
mod gdrcopy;
mod imports;
mod ipc;
mod kernels;
mod layout;
mod library;
mod locator;
mod mapping;
mod placement;
mod site;
mod staged;
mod stream_ordered;
mod sync_memops;

pub use context_state::await_copies;
pub use driver::{allocation_range, current_bus_id, export_dma_buf, lasting_id, ordinal_of};
pub use ipc::{Exporter, Importer};
pub use library::obstacle;
pub use locator::Cuda;
pub use placement::{MemoryKind, Placement};
pub use site::Site;
pub use staged::DeviceData;
pub use stream_ordered::StreamOrdered;
