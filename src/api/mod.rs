//! The Rust API: a raw layer, and a safe one on top.

pub mod raw;
mod safe;

pub use crate::base::{
    Dimension, Element, Envelope, Error, ErrorKind, Key, Operator, PeerId, Result, Rights,
    Selector, Shape, Span, Update,
};
pub use crate::diagnosis::Survey;
pub use crate::endpoint::listener::ConnectionRequest;
pub use crate::memory::Packer;
pub use crate::memory::cuda::MemoryKind;
pub use crate::protocol::rma::{Location, RemoteId, RemoteInfo, Signal};
pub use crate::protocol::{Counters, SendMode, Tally, Traffic};
pub use crate::runtime::{Context, Introduction, SettingInfo, Settings};
pub use crate::sys::devices::{Device, DeviceKind, Subnet};
pub use crate::transport::TransportInfo;
pub use safe::*;
