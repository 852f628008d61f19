//! The Rust API: a raw layer, and a safe one on top.

mod context;
pub mod raw;
mod safe;
mod settings;

pub use crate::base::{Envelope, Error, ErrorKind, Key, PeerId, Result, Selector};
pub use crate::memory::{Dimension, Packer};
pub use crate::protocol::{Counters, SendMode};
pub use crate::sys::devices::{Device, DeviceKind, Subnet};
pub use crate::transport::door::Request as ConnectionRequest;
pub use context::{Context, TransportInfo};
pub use raw::Introduction;
pub use safe::*;
pub use settings::{SettingInfo, Settings};
