//! The worker: the engine behind its lock, waiting, and the helper thread.

mod backpressure;
mod channels;
mod connections;
mod context;
mod domain;
pub mod helper;
mod inquiries;
mod lock;
mod operations;
mod placement;
mod regions;
mod request;
mod rma;
mod service;
mod settings;
mod status;
mod summary;
mod values;
mod wait;
mod wait_set;
mod worker;

pub use channels::{ActiveMessage, Handler, LONGEST_HEADER};
pub use connections::Introduction;
pub use context::Context;
pub use domain::Commons;
pub use inquiries::{Medium, length_of, notice, worker_number};
pub use operations::Message;
pub use regions::RegionId;
pub use request::{Record, Report};
pub use settings::{SettingInfo, Settings};
pub use status::Status;
pub use wait::{FOREVER, Host};
pub use worker::{Worker, WorkerOptions};
