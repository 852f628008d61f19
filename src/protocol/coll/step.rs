//! The steps that a collective is made of.

use super::collective::Collective;
use super::team::Cursor;
use crate::base::{Reduction, Slice};

/// Each step begins when the one before it is over. Members are named by their ranks in the group.
pub enum Step {
    /// Runs a collective on the team with this index.
    OnTeam {
        team: usize,
        collective: Collective,
        cursor: Cursor,
    },
    /// A send and a receive are over once they have started. Their memory is in use until a `Wait`.
    Send {
        to: u32,
        data: Slice,
    },
    Receive {
        from: u32,
        into: Slice,
    },
    Wait,
    /// Copies as much as fits.
    Copy {
        from: Slice,
        into: Slice,
    },
    Combine {
        reduction: Reduction,
        left: Slice,
        right: Slice,
        into: Slice,
    },
    /// Lets a member map the group's segment, and writes its key, or leaves zeros where it cannot.
    Offer {
        to: u32,
        key: Slice,
    },
    /// Maps the segment that a member has offered, and sets the one byte of `has_failed` if it cannot.
    Map {
        from: u32,
        key: Slice,
        has_failed: Slice,
    },
}

impl Step {
    pub fn on_team(team: usize, collective: Collective) -> Self {
        Self::OnTeam { team, collective, cursor: Cursor::default() }
    }
}
