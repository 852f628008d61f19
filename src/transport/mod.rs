//! The transport traits, and a folder for each transport.
//!
//! A transport carries ordered frames between two workers ([`Frames`]), and may read and write
//! their memory ([`RemoteMemory`]). It never sees a tag. `endpoint/contract/` tests each against the
//! rules that the traits state.

pub mod acceptor;
mod drivers;
mod frames;
mod in_process;
mod lifecycle;
mod list;
mod local;
pub mod ofi;
mod options;
mod releases;
mod remote_memory;
pub mod shm;
pub mod stall;
pub mod tcp;
pub mod verbs;

pub use drivers::{Driver, Setup, TransportInfo};
pub use frames::{Costs, Fill, Frames, Sink, Verdict};
pub use lifecycle::{Activity, Auxiliary, AuxiliaryLink, Contact, Description, Facts, Reaches};
pub use lifecycle::{Transport, Urgency, Wireup, WireupEvent, Withdrawn};
pub use list::{List, TransportList, UcxTransport};
pub use local::{CLAIM_SLOTS, Direction, LONG_FRAME, Local, Reach, RemoteAddress};
pub use local::{Segment, SegmentOffer, SharedMemory, Sharing};
pub use options::{Options, RdmaOptions};
pub use releases::report_release;
pub use remote_memory::{PostStatus, Registration, RemoteCompletion, RemoteMemory, RemoteOp};

/// The transports that a peer can get where shared memory does not reach it, the best first.
pub const DRIVERS: &[Driver] = &[verbs::DRIVER, ofi::DRIVER, tcp::DRIVER];

/// Tries each way of moving data within this process. A particular peer may still refuse one.
pub fn survey(options: &Options) -> Vec<TransportInfo> {
    let others = DRIVERS.iter().flat_map(|driver| (driver.survey)(options));
    shm::survey(options).into_iter().chain(others).collect()
}

/// Reads a value of `TAGWIRE_TRANSPORTS`. The error says what is wrong with it.
pub fn parse_list(text: &str) -> Result<TransportList, String> {
    let names: Vec<_> = DRIVERS.iter().map(|driver| driver.name).collect();
    TransportList::parse(text, &names)
}
