//! Collectives on groups of workers.
//!
//! A group runs its collectives one at a time, in the order of their starts. Each becomes a list of
//! steps, on a *team* of members that share memory or by messages:
//!
//! ```text
//! Collective ──> hierarchy ──┬──> a smaller Collective on a team ──> rounds ──> short, exchange,
//!                 (topology) │                                                 reduce (slots)
//!                            └──> sends, receives, copies and combines (messages)
//! ```
//!
//! `run` executes the steps, `setup` makes the topology and the shared segment once a group is
//! worth them, and `failure` ends the collectives of a group that has lost a member.
//!
//! The order in which elements are combined depends only on the members' ranks and places and on the
//! length, and every member that gets a result computes or copies the same bits.

mod collective;
mod exchange;
mod failure;
mod group;
mod hierarchy;
mod inspection;
mod messages;
mod outline;
mod reduce;
mod rounds;
mod run;
mod segment;
mod setup;
mod short;
mod slots;
mod start;
mod step;
mod team;
mod topology;

pub use collective::{Collective, Parts};
pub use group::{Arrival, Collectives, GroupId};
pub use inspection::ListedGroup;
pub use outline::Outline;
