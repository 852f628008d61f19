//! What the workers of one program share.

use super::Settings;
use crate::sys::host;
use crate::transport::shm;

/// Holds the settings, and makes workers. A worker does not need its context to stay.
#[derive(Clone, Debug)]
pub struct Context {
    pub(crate) settings: Settings,
}

/// One way of moving data, and whether it works here.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TransportInfo {
    /// As `TAGWIRE_TRANSPORTS` spells it.
    pub name: &'static str,
    pub device: String,
    /// The reason, where it cannot be used.
    pub unusable: Option<String>,
}

impl Context {
    pub fn new(settings: Settings) -> Self {
        Self { settings }
    }

    /// Tries each transport within this process. A particular peer may still refuse one.
    pub fn transports(&self) -> Vec<TransportInfo> {
        let allowed = self.settings.transports;
        let info =
            |name, device: String, allowed: bool, obstacle: fn() -> Option<String>| TransportInfo {
                name,
                device,
                unusable: if allowed {
                    obstacle()
                } else {
                    Some("TAGWIRE_TRANSPORTS leaves it out".into())
                },
            };
        vec![
            info("self", "this process".into(), allowed.own, || None),
            info("shm", format!("memory of {}", host::name()), allowed.shm, shm::obstacle),
            info("cma", format!("processes of {}", host::name()), allowed.cma, shm::cma_obstacle),
        ]
    }
}
