//! The safe API. Blocking calls borrow their data, and the others own it.

mod active;
mod blocking;
mod connections;
mod convert;
mod group;
mod layout;
mod operation;
mod probe;
mod region;
mod remote;
mod request;
mod stream;
mod worker;

pub use active::{ActiveMessage, Payload};
pub use connections::Listener;
pub use group::{Arrays, Collective, Group, Number};
pub use layout::{Foreign, Layout, Packed, Strided};
pub use operation::Completion;
pub use probe::Message;
pub use region::Region;
pub use remote::Remote;
pub use request::{Canceller, Request};
pub use worker::{Endpoint, Worker};
