//! Flow control: when a send may leave, and how much memory unexpected messages may take.

mod budget;
mod credits;
mod peer_state;
mod starvation;

pub use budget::Budget;
pub use peer_state::{Control, PeerState};
pub use starvation::{Observation, Starvation};
