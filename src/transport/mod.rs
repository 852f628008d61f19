//! The transports, and the mesh that gives each peer one of them.
//! Imports `base`, `wire`, `fabric`, `sys` and `memory`.

mod acceptor;
mod directory;
pub mod door;
mod mesh;
mod residents;
mod route;
pub mod shm;
mod stall;
pub mod tcp;
pub mod verbs;

pub use mesh::Mesh;

/// Which transports a worker may use.
#[derive(Clone, Copy, Default, Debug, PartialEq, Eq)]
pub struct Transports {
    /// A worker's messages to itself, large ones in one copy.
    pub own: bool,
    /// Shared memory.
    pub shm: bool,
    /// Cross-memory attach, for large messages between peers on shared memory.
    pub cma: bool,
    /// The KNEM driver, for the same where one of the two cannot use cross-memory attach.
    pub knem: bool,
    /// InfiniBand and RoCE.
    pub verbs: bool,
    pub tcp: bool,
}
