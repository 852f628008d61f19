//! Progress: polling the engine, and running the callbacks that are due.

use super::engine::Engine;
use super::request::RequestPtr;
use super::service::Service;
use super::worker::{Locked, Worker};
use crate::base::Result;
use crate::endpoint::{Linux, Transports};

/// What one poll found.
#[derive(Clone, Copy)]
pub(super) struct Polled {
    pub worked: bool,
    /// Whether it was a tick: the one poll in many that does all that is off the fast path.
    pub was_tick: bool,
}

impl Worker {
    /// Does a bounded amount of work without blocking, and returns whether there was any.
    #[inline(always)]
    pub fn progress(&self) -> Result<bool> {
        Ok(!self.try_skip_poll(true, |_| true) && self.progress_slow()?)
    }

    /// Stands for a call of [`Self::progress`] that would plainly find no work, and says whether it
    /// did. It takes a few loads, and declines some calls in any case.
    #[inline(always)]
    pub fn try_idle(&self) -> bool {
        self.try_skip_poll(false, |_| true)
    }

    /// Takes the place of a poll where that would plainly find nothing, if `agrees` does.
    #[inline(always)]
    pub(super) fn try_skip_poll(
        &self,
        may_read_clock: bool,
        agrees: impl FnOnce(&Engine) -> bool,
    ) -> bool {
        !self.service.get().is_some_and(Service::is_warm)
            && self
                .lock
                .try_with(
                    #[inline(always)]
                    |Locked { engine, .. }| {
                        let has_work = engine.is_busy()
                            || engine.has_active()
                            || !engine.completions().is_empty();
                        (!has_work
                            && agrees(engine)
                            && engine.transports.try_skip_poll(may_read_clock))
                        .then_some(())
                    },
                )
                .is_some()
    }

    #[inline(never)]
    fn progress_slow(&self) -> Result<bool> {
        let polled = self.poll(Transports::hurry_if_stale)?;
        if polled.was_tick {
            self.attend(None, polled.worked);
        }
        Ok(polled.worked)
    }

    /// Polls the service and the engine once. `prepare` may make this poll a tick.
    #[inline(always)]
    pub(super) fn poll(&self, prepare: impl FnOnce(&mut Transports<Linux>)) -> Result<Polled> {
        let served = self.service.get().is_some_and(Service::progress);
        let (polled, due, has_active) = self.lock.with(
            #[inline(always)]
            |locked| {
                prepare(&mut locked.engine.transports);
                let was_tick = locked.engine.transports.is_due();
                if was_tick {
                    review_peers(locked);
                    self.review_deferred(&mut locked.engine, false);
                }
                let Locked { engine, sleepers, .. } = locked;
                let worked = engine.progress() | served;
                let due = engine.completions().pop();
                if worked {
                    sleepers.interrupt(&mut engine.transports);
                }
                let has_active = engine.has_active();
                let worked = worked || due.is_some() || has_active;
                (Polled { worked, was_tick }, due, has_active)
            },
        )?;
        if let Some(request) = due {
            self.run_callbacks(request)?;
        }
        if has_active {
            self.run_handlers()?;
        }
        Ok(polled)
    }

    /// Runs this request's callback and then the queued ones. They are taken one at a time, so that
    /// a callback which waits can still see the later ones run.
    #[inline(never)]
    pub(super) fn run_callbacks(&self, first: RequestPtr) -> Result<()> {
        let mut due = Some(first);
        while let Some(request) = due {
            request.call_back();
            due = match self.try_with(
                #[inline(always)]
                |engine| Some(engine.completions().pop()),
            ) {
                Some(next) => next,
                None => self.next_callback_slow()?,
            };
        }
        Ok(())
    }

    #[inline(never)]
    fn next_callback_slow(&self) -> Result<Option<RequestPtr>> {
        self.with(|engine| Ok(engine.completions().pop()))
    }
}

#[cold]
fn review_peers(Locked { engine, summary, .. }: &mut Locked) {
    // A callback that is due may still ask why its peer was lost, or post a receive.
    if engine.completions().is_empty() {
        engine.drop_unreceived();
        for (endpoint, traffic) in engine.forget_lost_peers() {
            if let Some(summary) = summary {
                summary.add(&engine.transports, &endpoint, &traffic);
            }
        }
    }
}
