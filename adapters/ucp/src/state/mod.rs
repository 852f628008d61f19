//! The objects behind UCP's handles: a worker, and everything that it owns.

mod callback;
mod descriptor;
mod endpoint;
mod flush;
mod listener;
mod lock;
mod request;
mod rkeys;
mod worker;

pub use callback::Kind;
pub use descriptor::Descriptor;
pub use endpoint::{Endpoint, Sockaddrs};
pub use flush::Flush;
pub use listener::{ConnRequest, Listener, ListenerHandler};
pub use request::{Handle, Request, RequestConfig};
pub use rkeys::Rkeys;
pub use worker::{Worker, WorkerConfig};
