//! How a worker finds and opens a transport.

use super::lifecycle::Transport;
use super::options::Options;
use crate::base::Result;
use crate::sys::log::Log;
use crate::sys::poller::Poller;
use crate::sys::task::SpawnTask;
use crate::wire::address::Address;
use std::sync::Arc;

pub type BoxedTransport = Box<dyn Transport + Send>;

/// A transport's line in the list of transports.
pub struct Driver {
    /// The name by which `TAGWIRE_TRANSPORTS` selects it.
    pub name: &'static str,
    /// Makes one worker's transport, or returns `None` where the settings or the host rule it out.
    pub open: fn(Setup) -> Result<Option<BoxedTransport>>,
    /// Gives the transport's rows in `tagwire info`.
    pub survey: fn(&Options) -> Vec<TransportInfo>,
}

/// What a transport is opened with.
pub struct Setup<'a> {
    pub options: &'a Options,
    /// The worker's address, to which the transport adds its entries.
    pub address: &'a mut Address,
    /// The events of the descriptors that are watched here come to [`Transport::tick`], and wake a
    /// worker that sleeps.
    pub poller: Arc<Poller>,
    pub log: Log,
    /// Hands work to the helper thread, for when the worker's own threads are away.
    pub spawn_task: SpawnTask,
    /// Whether a better transport is open that needs an auxiliary one for its wire-up.
    pub needs_auxiliary: bool,
}

/// One way of moving data, and whether it works here.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TransportInfo {
    /// The name by which `TAGWIRE_TRANSPORTS` selects it, or "cuda".
    pub name: &'static str,
    pub device: String,
    /// The name by which `TAGWIRE_DEVICES` selects it, if it is a network device.
    pub port: Option<String>,
    /// Why it cannot be used, if it cannot.
    pub unusable: Option<String>,
}

impl TransportInfo {
    /// Asks `obstacle` only if the settings allow the transport.
    pub(crate) fn new(
        options: &Options,
        name: &'static str,
        device: impl ToString,
        obstacle: impl FnOnce() -> Option<String>,
    ) -> Self {
        let unusable = match options.list.allows(name) {
            true => obstacle(),
            false => Some("TAGWIRE_TRANSPORTS leaves it out".into()),
        };
        Self { name, device: device.to_string(), port: None, unusable }
    }
}
