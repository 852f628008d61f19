//! The engine as a real worker has it.

use super::request::CallbackQueue;
use crate::endpoint::Linux;

pub type Engine = crate::protocol::Engine<Linux, CallbackQueue>;
