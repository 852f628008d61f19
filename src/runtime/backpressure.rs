//! Keeps the queues of messages and of accesses bounded, and lets one grow where nothing else can
//! end a wait.

use super::engine::Engine;
use super::service::Service;
use super::worker::Worker;
use crate::base::Result;
use crate::sys::clock::{self, MICROSECOND, MILLISECOND, SECOND};

/// How long a full queue of accesses may stand still before it may be twice as long.
const STALL_TIMEOUT: u64 = SECOND;
/// The length of that queue from which the user is told, after five seconds of such waits.
const NOTICE_BACKLOG: usize = 32 * crate::protocol::rma::MOST_BACKLOG;

impl Worker {
    /// Buffers the messages whose senders should wait no longer.
    #[cold]
    pub(super) fn review_deferred(&self, engine: &mut Engine, is_blocked: bool) {
        if engine.has_deferred() && engine.review_deferred(is_blocked) {
            self.budget_notice.call_once(|| {
                engine.transports.log.notice(
                    "buffering past TAGWIRE_UNEXPECTED_BUDGET, as the program waits while senders \
                     are held back; post receives earlier, or raise the setting",
                )
            });
        }
    }

    /// Waits until the target of the last access has taken half of its backlog. That needs nothing
    /// of the target's own threads. No callback runs, since the caller is starting an operation.
    #[cold]
    pub(super) fn await_backlog(&self) -> Result<()> {
        let (mut before, mut moved_at) = (usize::MAX, 0);
        loop {
            self.service.get().map(Service::progress);
            let backlog = self.with(|engine| {
                engine.transports.hurry_if_stale();
                engine.progress();
                Ok(engine.excess_backlog())
            })?;
            let (Some(backlog), now) = (backlog, clock::now()) else { return Ok(()) };
            if backlog < std::mem::replace(&mut before, backlog) {
                moved_at = now;
            } else if now - moved_at < MILLISECOND {
                std::thread::yield_now();
            } else if now - moved_at < STALL_TIMEOUT {
                clock::sleep(200 * MICROSECOND);
            } else {
                return self.with_locked(|locked| self.raise_backlog_limit(&mut locked.engine));
            }
        }
    }

    fn raise_backlog_limit(&self, engine: &mut Engine) {
        if engine.raise_backlog_limit() >= NOTICE_BACKLOG {
            self.backlog_notice.call_once(|| {
                engine.transports.log.notice(
                    "queueing more one-sided accesses in memory, as their target has stopped \
                     taking them or they wait for a CUDA stream",
                )
            });
        }
    }
}
