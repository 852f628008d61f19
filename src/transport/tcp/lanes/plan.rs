//! The lanes that a connection should have, and how each has fared.

use super::super::interfaces::Route;
use crate::base::PeerId;
use crate::wire::address::{Identity, WorkerId};

pub(super) struct Planned {
    pub(super) route: Route,
    /// The number of its lane, or of the last that it had or tried.
    pub(super) number: Option<u32>,
    pub(super) has_worked: bool,
    pub(super) tries: u32,
}

/// The lanes that one connection should have.
pub struct Plan {
    pub(super) peer: PeerId,
    pub(super) identity: Identity,
    /// What the peer calls this connection.
    pub(super) name: WorkerId,
    pub(super) routes: Vec<Planned>,
    pub(super) last_number: u32,
    pub(super) due_at: u64,
}
