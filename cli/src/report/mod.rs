//! `tagwire run --report`. docs/internals/report.md has the design.

mod clocks;
mod collector;
mod contact;
mod destination;
mod html;
mod lateness;
mod launch;
mod model;
mod notes;
mod paths;
mod records;
mod store;
mod summary;
mod tables;
#[cfg(test)]
mod tests;
mod text;
mod traffic;
mod units;

pub use collector::{Options, collect};
pub use contact::Contact;
pub use launch::{check, start};
