//! The server does as the client says. One-sided operations are served while it waits for the next step.

use tagwire::raw::FOREVER;

use super::options::{LARGEST, Operation};
use super::side::Side;
use super::step::Step;
use crate::failure::Failure;

pub fn serve(side: &mut Side) -> Result<(), Failure> {
    loop {
        match side.receive_control(FOREVER)? {
            Step::Prepare { operation, size: size @ ..=LARGEST, memory } => {
                let rkey =
                    side.prepare(operation, size, memory).map_err(|failure| failure.to_string());
                side.send_control(&rkey)?;
            }
            Step::Answer {
                operation: operation @ (Operation::Tag | Operation::Active),
                rounds,
                window: window @ 1..=64,
            } => {
                for _ in 0..rounds {
                    side.receive(operation, window)?;
                    if window == 1 { side.issue(operation, 1) } else { side.send_control(&()) }?;
                }
            }
            Step::Answer { operation, rounds, window: window @ 1..=64 }
                if operation.is_collective() =>
            {
                for _ in 0..rounds {
                    (0..window).try_for_each(|slot| side.issue(operation, slot))?;
                }
            }
            Step::End => return Ok(()),
            _ => return Err(Failure::Incompatible),
        }
    }
}
