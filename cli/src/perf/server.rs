//! Does as the client says. One-sided accesses are served while it waits for the next step.

use tagwire::raw::FOREVER;

use super::side::Side;
use super::{LARGEST, Operation, Step};
use crate::failure::Failure;

pub fn serve(side: &mut Side) -> Result<(), Failure> {
    loop {
        match side.hear(FOREVER)? {
            Step::Prepare { size: size @ ..=LARGEST, memory } => {
                let key = side.prepare(size, memory).map_err(|failure| failure.to_string());
                side.tell(&key)?;
            }
            Step::Answer {
                operation: operation @ (Operation::Tag | Operation::Active),
                rounds,
                window: window @ 1..=64,
            } => {
                for _ in 0..rounds {
                    side.take(operation, window)?;
                    if window == 1 { side.issue(operation, 1) } else { side.tell(&()) }?;
                }
            }
            Step::End => return Ok(()),
            _ => return Err(Failure::Stranger),
        }
    }
}
