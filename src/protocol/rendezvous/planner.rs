//! The sender's choice of one copy or two, for each long message to a local peer.
//!
//! The choice depends on whether messages cross, which means that this side has long messages to
//! receive while it sends. Both processors are then busy, so a way costs the sum of both sides'
//! copies. Otherwise the two sides copy at once, and the slower one sets the pace.
//!
//! Each side times only its own copies, so a peer that comes late or is in a trial of its own changes
//! no figure.

use super::chunks::is_read_alone;
use crate::base::{Handle, Queue};
use crate::protocol::tuning::{Tuner, Way};
use crate::wire::frame::Plan;
use std::collections::VecDeque;

/// Messages count as crossing once so many more have crossed than not, and the reverse.
const CONVINCING: i8 = 2;
/// A timed message that is cancelled or buffered gets no report, so only the latest are kept.
const MOST_TIMED: usize = 16;
/// Between trials one message is timed in so many, of those that need a rendezvous anyway.
const WATCH_PERIOD: u32 = 5;
/// A send that could have been eager, and took more nanoseconds than this, had a late receiver.
const LONGEST_ELECTIVE: u64 = 1_000_000;
/// The receiver of a staged message has nothing to copy until about so many bytes have come.
const FIRST_FRAGMENT: u64 = 16 << 10;

/// A message whose receiver has yet to report its time.
struct Timed {
    send: Handle,
    plan: Plan,
    length: usize,
    /// When it was sent, if it could have been eager.
    elected_at: Option<u64>,
    /// For how many nanoseconds this side has copied.
    copying: u64,
}

#[derive(Default)]
pub struct Planner {
    /// The second is for messages that cross.
    tuners: [Tuner; 2],
    is_crossing: bool,
    crossings: i8,
    /// How many long receives had ended when the last message was planned.
    receives_ended: u64,
    planned: u32,
    timed: VecDeque<Timed>,
    last_report: u64,
}

/// A count of a worker's long receives so far.
#[derive(Clone, Copy)]
pub struct LongReceives {
    started: u64,
    pending: usize,
}

impl LongReceives {
    pub fn of<T>(queue: &Queue<T>) -> Self {
        Self { started: queue.next_order(), pending: queue.len() }
    }

    pub fn and(self, other: Self) -> Self {
        Self { started: self.started + other.started, pending: self.pending + other.pending }
    }
}

impl Planner {
    pub fn plan(&mut self, length: usize, may_be_eager: bool, receives: LongReceives) -> Plan {
        self.planned = self.planned.wrapping_add(1);
        self.receives_ended = receives.started - receives.pending as u64;
        // Until there are times, messages that cross are read, as other libraries read them.
        let guess = if self.is_crossing && !may_be_eager { Way::Direct } else { Way::Staged };
        let choice = self.tuners[usize::from(self.is_crossing)].choose_or(length, guess);
        let mut plan = Plan::empty();
        plan.set(Plan::DIRECT, choice.way == Way::Direct);
        plan.set(Plan::CROSSING, self.is_crossing);
        let has_rts = !may_be_eager || choice.way == Way::Direct;
        plan.set(
            Plan::TIMED,
            choice.is_timed || has_rts && self.planned.is_multiple_of(WATCH_PERIOD),
        );
        plan
    }

    /// Notes whether a message has crossed another, once it has left or its CTS has come.
    pub fn observe(&mut self, receives: LongReceives, has_unread_frames: bool) {
        let has_crossed = has_unread_frames || receives.started != self.receives_ended;
        self.crossings =
            (self.crossings + if has_crossed { 1 } else { -1 }).clamp(-CONVINCING, CONVINCING);
        if self.crossings.abs() == CONVINCING {
            self.is_crossing = has_crossed;
        }
    }

    pub fn start_timing(&mut self, send: Handle, plan: Plan, length: usize, elected: Option<u64>) {
        self.timed.push_front(Timed { send, plan, length, elected_at: elected, copying: 0 });
        self.timed.truncate(MOST_TIMED);
    }

    pub fn add_time(&mut self, send: Handle, nanoseconds: u64) {
        if let Some(timed) = self.timed.iter_mut().find(|timed| timed.send == send) {
            timed.copying += nanoseconds;
        }
    }

    /// Takes the time for which the receiver has copied.
    pub fn handle_report(&mut self, send: Handle, receiving: u64, now: u64) {
        let at = self.timed.iter().position(|timed| timed.send == send);
        let Some(timed) = at.and_then(|at| self.timed.remove(at)) else { return };
        let Timed { plan, length, elected_at, copying: sending, .. } = timed;
        let (slower, faster) = (sending.max(receiving), sending.min(receiving));
        let is_crossing = plan.contains(Plan::CROSSING);
        let way = if plan.contains(Plan::DIRECT) { Way::Direct } else { Way::Staged };
        let cost = match way {
            _ if is_crossing => slower.saturating_add(faster),
            Way::Staged => {
                slower.saturating_add(faster.saturating_mul(FIRST_FRAGMENT) / length as u64)
            }
            // Where messages queue, one side may copy all of this one while the other copies the next.
            Way::Direct if !is_read_alone(plan, length) => slower.midpoint(faster),
            Way::Direct => slower,
        };
        // An eager send would not have waited for its receiver, so this one's wait counts.
        let waited = elected_at.map_or(0, |sent| now.saturating_sub(sent.max(self.last_report)));
        let cost = if way == Way::Direct && !is_crossing { cost.max(waited) } else { cost };
        self.last_report = now;
        if waited > LONGEST_ELECTIVE {
            return self.fall_back(length);
        }
        self.tuners[usize::from(is_crossing)].record(way, length, cost);
    }

    /// Sends messages of this length eagerly again, since their receiver is late or wants them buffered.
    pub fn fall_back(&mut self, length: usize) {
        self.tuners.iter_mut().for_each(|tuner| tuner.fall_back(length));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LENGTH: usize = 256 << 10;

    /// Says whether most of 100 messages go directly, where each staged copy takes 20 µs.
    fn goes_direct(planner: &mut Planner, crosses: bool, direct_time: u64, lateness: u64) -> bool {
        let mut direct = 0;
        for number in 1..=100 {
            let (send, now) = (Handle::from_bits(number).unwrap(), planner.last_report);
            let plan = planner.plan(LENGTH, true, LongReceives { started: number, pending: 0 });
            planner.observe(LongReceives { started: number + crosses as u64, pending: 0 }, false);
            let is_direct = plan.contains(Plan::DIRECT);
            direct += u32::from(is_direct);
            if plan.contains(Plan::TIMED) {
                let receiving = if is_direct { direct_time } else { 20_000 };
                planner.start_timing(send, plan, LENGTH, Some(now));
                planner.add_time(send, if is_direct { 0 } else { 20_000 });
                planner.handle_report(send, receiving, now + lateness + receiving);
            }
        }
        direct > 50
    }

    #[test]
    fn one_copy_wins_sooner_where_messages_cross() {
        let mut planner = Planner::default();
        for crosses in [false, true, false, true] {
            assert_eq!(goes_direct(&mut planner, crosses, 30_000, 0), crosses);
        }
        planner.fall_back(LENGTH);
        assert!(!goes_direct(&mut planner, true, 30_000, 0));
    }

    #[test]
    fn a_sender_stays_eager_for_a_late_receiver() {
        assert!(goes_direct(&mut Planner::default(), false, 10_000, 0));
        assert!(!goes_direct(&mut Planner::default(), false, 10_000, 50_000));
    }

    #[test]
    fn a_very_late_receiver_ends_a_trial_and_a_run_of_direct_copies() {
        for crosses in [false, true] {
            let mut planner = Planner::default();
            assert!(goes_direct(&mut planner, crosses, 10_000, 0));
            assert!(!goes_direct(&mut planner, crosses, 10_000, 2 * LONGEST_ELECTIVE));
            let receives = LongReceives { started: 0, pending: 0 };
            assert!(
                (0..1000)
                    .all(|_| !planner.plan(LENGTH, true, receives).intersects(!Plan::CROSSING))
            );
        }
    }
}
