//! Which messages are eager, and so complete and survive a close without a receive.
//!
//! Programs depend on UCX's choice, and steer it with `UCX_RNDV_THRESH`. Here a message is eager at
//! least wherever it is on UCX.

use crate::abi::*;
use crate::boundary::{Failure, Result};
use crate::catalogue::{parse_size, parse_size_by_distance};
use crate::config::Config;
use crate::endpoint::Endpoint;
use tagwire::SendMode;

/// Tagwire's standard sends are eager up to here, which is past UCX's choice on all but TCP.
const SURELY_EAGER: usize = 32 << 10;
/// UCX 1.22 chooses a little less than this on TCP.
const ON_TCP: usize = 272 << 10;
/// Handlers that know nothing of rendezvous count on getting shorter payloads whole.
const OF_ACTIVE_MESSAGES: usize = (64 << 10) + 1;

/// Each is the shortest length that goes by rendezvous, or `None` for the library's choice.
pub struct Thresholds {
    local: Option<usize>,
    remote: Option<usize>,
    /// The library's choice where the caller asks for fast completion, as blocking MPI sends do.
    of_fast_completion: Option<usize>,
}

impl Thresholds {
    pub fn new(config: &Config) -> Result<Self> {
        let [local, remote] =
            parse_size_by_distance(config.get("RNDV_THRESH")).map_err(Failure::invalid)?;
        let of_fast_completion =
            parse_size(config.get("RNDV_SEND_NBR_THRESH")).map_err(Failure::invalid)?;
        Ok(Self { local, remote, of_fast_completion })
    }

    fn stated(&self, ep: &Endpoint) -> Result<Option<usize>> {
        let is_local =
            self.local == self.remote || ep.path_info()?.is_some_and(|it| it.shares_memory);
        Ok(if is_local { self.local } else { self.remote })
    }

    /// Whether an active message that asks for neither protocol goes by rendezvous.
    pub fn is_rendezvous(&self, ep: &Endpoint, length: usize) -> Result<bool> {
        Ok(length >= self.stated(ep)?.unwrap_or(OF_ACTIVE_MESSAGES))
    }

    /// How to send a tagged message that is not synchronous.
    pub fn mode(&self, ep: &Endpoint, length: usize, param: &RequestParam) -> Result<SendMode> {
        if length <= SURELY_EAGER {
            // Past the receiver's budget a standard send becomes a rendezvous, which closing a
            // client's or a server's endpoint would cancel.
            return Ok(if ep.places.is_some() { SendMode::Eager } else { SendMode::Standard });
        }
        let fast = self.of_fast_completion.filter(|_| param.has(OP_FAST_CMPL));
        let threshold = match self.stated(ep)?.or(fast) {
            Some(threshold) => threshold,
            // UCX's shared memory detects no failures, so it uses TCP where they matter.
            None if ep.minds_failure.get()
                || !ep.path_info()?.is_some_and(|it| it.shares_memory || it.has_rdma) =>
            {
                ON_TCP
            }
            None => 0,
        };
        Ok(if length < threshold { SendMode::Eager } else { SendMode::Standard })
    }
}
