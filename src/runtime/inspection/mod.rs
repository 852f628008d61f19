//! Answers `tagwire status`, and watches for a deadlock.
//!
//! Only a worker's own threads may look at its queues. So they do all of this themselves, in the ticks
//! of their waits and progress calls, and a process that makes none is known by its silence.

mod answers;
mod describer;
mod launch;
mod snapshot;
mod socket_name;
mod state;
mod stay;
mod survey;
mod watch;

pub use describer::{Awaited, Describer, Description, KeyName, LockDescription};
pub use state::Inspection;
pub use stay::Visit;
