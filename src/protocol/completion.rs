//! Where the engine reports the end of its operations.

use crate::base::Outcome;

/// Gets the end of each pending operation, exactly once.
pub trait Completions {
    type Token: Copy;
    fn complete(&mut self, token: Self::Token, outcome: Outcome);
}
