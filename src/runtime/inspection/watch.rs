//! What a tick does for `tagwire status` and for the proof of a deadlock.

use super::describer::{Describer, WaitFlags};
use super::snapshot;
use super::state::{Inspection, VOTE_PERIOD};
use super::stay::{PATIENCE, Stay, Visit};
use crate::base::{Error, PeerId, Result};
use crate::diagnosis::{Process, Survey};
use crate::protocol::{Duty, parent_of};
use crate::runtime::worker::Worker;
use crate::sys::clock::{self, SECOND};
use crate::sys::mutex;
use std::sync::atomic::Ordering::Relaxed;

/// A tick reviews the worker this often.
const REVIEW_PERIOD: u64 = SECOND;

impl Worker {
    /// Has the describer tell `tagwire status` what the worker cannot know. A worker takes one.
    ///
    /// # Safety
    /// Each thread that calls the worker may call the describer's functions, for as long as it lives.
    pub unsafe fn set_describer(&self, describer: Describer) -> Result<()> {
        let Describer { rank, ranks, open_rank, .. } = describer;
        if open_rank.is_some() && rank >= ranks {
            return Err(Error::invalid(format_args!("a job of {ranks} ranks has no rank {rank}")));
        } else if self.inspection.describer.set(describer).is_err() {
            return Err(Error::invalid("the worker has a describer already"));
        }
        self.inspect(|engine| open_rank.map_or((), |_| engine.watch_for_deadlock(rank, ranks)))
    }

    /// It follows each tick, with the worker unlocked. A progress call is no visit.
    #[cold]
    pub(in crate::runtime) fn attend(&self, visit: Option<Visit>, has_worked: bool) {
        let (inspection, visit) = (&self.inspection, visit.as_ref());
        if inspection.is_asked() || inspection.has_askers.load(Relaxed) {
            self.answer_askers(visit);
        }
        let now = clock::coarse();
        let is_long = visit.and_then(|it| it.began).is_some_and(|began| began + PATIENCE < now);
        let due = &inspection.reviews_due[usize::from(is_long)];
        // The describer may make progress calls, which come back here.
        if now >= due.load(Relaxed)
            && let Ok(mut due_wave) = inspection.due_wave.try_lock()
        {
            let is_blocked = self.review(&mut due_wave, visit, has_worked);
            due.store(now + if is_blocked { VOTE_PERIOD } else { REVIEW_PERIOD }, Relaxed);
        }
    }

    fn answer_askers(&self, visit: Option<&Visit>) {
        let Inspection { poller, answers, has_askers, .. } = &*self.inspection;
        let mut locked = mutex::lock(answers);
        let Some(open) = &mut *locked else { return };
        // The other threads that wait on the worker are to answer too.
        if poller.take_flag() && open.poll() && self.wait_set.is_armed() {
            self.wake();
        }
        has_askers.store(open.has_askers(), Relaxed);
        if open.wants_answer(visit.is_some()) {
            drop(locked);
            let line = self.snapshot(self.stay(visit)).and_then(|it| serde_json::to_vec(&it).ok());
            if let (Some(line), Some(open)) = (line, &mut *mutex::lock(answers)) {
                open.answer(visit.is_some(), &line);
            }
        }
    }

    /// Notes whether the worker has moved, and does its part in the proof of a deadlock. It returns
    /// whether the rank has been blocked for long enough to take part.
    fn review(&self, due_wave: &mut Option<u32>, visit: Option<&Visit>, has_worked: bool) -> bool {
        let (stay, now) = (self.stay(visit), clock::now());
        if !stay.is_blocked || now < stay.since + PATIENCE {
            return false;
        }
        let describer = self.inspection.describer.get();
        match (self.inspect(|engine| engine.deadlock_duty()), describer) {
            (Ok(Duty::Vote(wave)), Some(describer)) => {
                if due_wave.replace(wave) == Some(wave) && !has_worked {
                    self.vote(describer, &stay);
                }
            }
            (Ok(Duty::Snapshot), _) => self.add_snapshot(stay),
            (Ok(Duty::Flush), _) => {
                _ = self.with_locked(|locked| locked.engine.flush_snapshots());
            }
            _ => {}
        }
        describer.is_some()
    }

    fn vote(&self, describer: &Describer, stay: &Stay) {
        let parent =
            parent_of(describer.rank).map(|it| PeerId::from_bits(describer.endpoint_of(it)));
        let is_finalizing = stay.description.has(WaitFlags::WAIT_FOR_END);
        let _ = self.with_locked(|locked| {
            let engine = &mut locked.engine;
            if parent != Some(None) && engine.completions().is_empty() && engine.is_quiescent() {
                engine.vote(
                    parent.flatten(),
                    engine.fingerprint(stay.lock_serial()),
                    is_finalizing,
                );
            }
        });
    }

    fn add_snapshot(&self, stay: Stay) {
        let Some((snapshot, describer)) = self.snapshot(stay).zip(self.inspection.describer.get())
        else {
            return;
        };
        let line = serde_json::to_vec(&snapshot::own_process(describer, snapshot));
        let _ = self.with_locked(|locked| {
            let Some(lines) = locked.engine.add_snapshot(line.unwrap_or_default()) else { return };
            let lines = lines.split(|&byte| byte == b'\n');
            let processes = lines.filter_map(|it| serde_json::from_slice::<Process>(it).ok());
            let survey = Survey { processes: processes.collect() }.to_string();
            locked.engine.transports.log.notice(format_args!(
                "this job is deadlocked: every rank waits, and no message is on its way\n{}",
                survey.trim_end()
            ));
        });
    }
}
