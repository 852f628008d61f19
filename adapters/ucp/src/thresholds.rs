//! Which messages are eager, and so complete and survive a close without a receive.
//!
//! Programs depend on UCX's choice, and steer it with `UCX_RNDV_THRESH`. Here a message is eager at
//! least wherever it is on UCX.

use crate::abi::*;
use crate::boundary::{Failure, Result};
use crate::catalogue::{SizeByDistance, parse_size, parse_size_by_distance};
use crate::config::Config;
use crate::state::Endpoint;
use tagwire::SendMode;
use tagwire::raw::{self, PathInfo};

/// Tagwire's standard sends are eager up to here, which is past UCX's choice on all but TCP.
const SURELY_EAGER: usize = 32 << 10;
/// UCX 1.22 chooses a little less than this on TCP.
const ON_TCP: usize = 272 << 10;
/// Handlers that know nothing of rendezvous count on getting shorter payloads whole.
const OF_ACTIVE_MESSAGES: usize = (64 << 10) + 1;

/// A threshold is the shortest length that goes by rendezvous, or `None` for the library's choice.
pub struct Thresholds {
    stated: SizeByDistance,
    /// This is the library's choice where the caller asks for fast completion, as blocking MPI sends do.
    of_fast_completion: Option<usize>,
}

/// A client is on TCP until its server has answered.
fn is_on_tcp(path: Option<PathInfo>) -> bool {
    path.is_none_or(|path| !path.shares_memory && !path.has_rdma)
}

impl Thresholds {
    pub fn new(config: &Config) -> Result<Self> {
        let stated = parse_size_by_distance(config.get("RNDV_THRESH")).map_err(Failure::invalid)?;
        let of_fast_completion =
            parse_size(config.get("RNDV_SEND_NBR_THRESH")).map_err(Failure::invalid)?;
        Ok(Self { stated, of_fast_completion })
    }

    fn stated(&self, raw: &raw::Worker, ep: &Endpoint) -> Result<Option<usize>> {
        let SizeByDistance { intra, inter } = self.stated;
        let is_intra = intra == inter || ep.path(raw)?.is_some_and(|path| path.shares_memory);
        Ok(if is_intra { intra } else { inter })
    }

    /// Returns whether an active message that asks for neither protocol goes by rendezvous.
    pub fn is_rendezvous(&self, raw: &raw::Worker, ep: &Endpoint, length: usize) -> Result<bool> {
        Ok(length >= self.stated(raw, ep)?.unwrap_or(OF_ACTIVE_MESSAGES))
    }

    /// Chooses how to send a tagged message that is not synchronous.
    pub fn mode(
        &self,
        raw: &raw::Worker,
        ep: &Endpoint,
        length: usize,
        param: &RequestParam,
    ) -> Result<SendMode> {
        if length <= SURELY_EAGER {
            // Past the receiver's budget a standard send becomes a rendezvous, which closing a
            // client's or a server's endpoint would cancel.
            return Ok(if ep.sockaddrs.is_some() { SendMode::Eager } else { SendMode::Standard });
        }
        let fast = self.of_fast_completion.filter(|_| param.has(OP_FAST_CMPL));
        let threshold = match self.stated(raw, ep)?.or(fast) {
            Some(threshold) => threshold,
            // UCX's shared memory detects no failures, so it uses TCP where they matter.
            None if ep.handles_errors.get() || is_on_tcp(ep.path(raw)?) => ON_TCP,
            None => 0,
        };
        Ok(if length < threshold { SendMode::Eager } else { SendMode::Standard })
    }
}
