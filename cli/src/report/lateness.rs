//! Works out who waited for whom, from the ranks' events.
//!
//! A call lost the time from its own start until the last of its partners began its part of the
//! operation. What comes after that is transfer. Where the events are a sample, each stands for as
//! many as its chance of being kept implies; adapters/report/events.h says how they are chosen.

use std::collections::BTreeMap;

use super::clocks::Clocks;
use super::records::{COLLECTIVE, Event, RECEIVE, RankRecord, SEND};
use super::store::{Member, row_of_rank};
use super::units::sum;

/// All parts of one operation have the same key: whether it is a collective, the rows of its sender
/// and receiver or twice that of its world's first rank, and then its channel and number.
type Key = (bool, u32, u32, u32, u32);

/// The moment at which a rank began its part of an operation, in the collector's nanoseconds.
struct Arrival {
    key: Key,
    role: u8,
    time: i64,
    row: u32,
    chance: f32,
}

/// Seconds that one rank lost, by the number of its call and by the row of the late rank.
pub type Losses = BTreeMap<(u16, usize), f64>;

/// One rank's events, with the means to compare them with others'.
struct Log<'a, F> {
    members: &'a [Member<'a>],
    row: usize,
    record: &'a RankRecord,
    convert: F,
    /// The nanoseconds by which two hosts' clocks may differ.
    slack: i64,
}

/// A call that waited, and the partner that came last.
struct Wait {
    call: u16,
    ticks: u64,
    chance: f64,
    partner: Option<Partner>,
}

struct Partner {
    row: usize,
    nanoseconds_late: i64,
    /// The chance that both events were kept.
    chance: f64,
}

impl<F: Fn(i64) -> i64> Log<'_, F> {
    fn time(&self, ticks: i64) -> i64 {
        let since_start = (self.record.seconds(ticks as f64) * 1e9) as i64;
        (self.convert)(since_start.wrapping_add_unsigned(self.record.began))
    }

    fn chance(&self, event: &Event) -> f64 {
        (event.weight.max(1) as f64 / self.record.threshold.max(1) as f64).min(1.0)
    }

    fn key(&self, event: &Event) -> Option<Key> {
        let row_of = |rank| row_of_rank(self.members, self.row, rank).map(|it| it as u32);
        let (own, is_collective) = (self.row as u32, event.role == COLLECTIVE);
        let other = row_of(if is_collective { 0 } else { event.peer.try_into().ok()? })?;
        let (from, to) = match event.role {
            COLLECTIVE => (other, other),
            SEND => (own, other),
            _ => (other, own),
        };
        Some((is_collective, from, to, event.channel, event.number))
    }

    fn arrivals(&self) -> impl Iterator<Item = Arrival> {
        self.record.events.iter().filter_map(|event| {
            let (time, chance) = (self.time(event.posted), self.chance(event) as f32);
            Some(Arrival {
                key: self.key(event)?,
                role: event.role,
                time,
                row: self.row as u32,
                chance,
            })
        })
    }

    /// Finds the last partner that arrived while the event's call was waiting.
    fn last_partner(&self, event: &Event, arrivals: &[Arrival]) -> Option<Partner> {
        let role = match event.role {
            COLLECTIVE => COLLECTIVE,
            SEND => RECEIVE,
            _ => SEND,
        };
        let (key, began) = (self.key(event)?, self.time(event.wait_began));
        let ended = self.time(event.wait_began.saturating_add_unsigned(event.waited));
        // A message cannot come before it is sent, so a send that seems later shows a clock's error.
        let latest = if role == SEND { ended.saturating_add(self.slack) } else { ended };
        let past = arrivals.partition_point(|it| (it.key, it.role, it.time) <= (key, role, latest));
        let earlier = arrivals[..past].iter().rev();
        let later = earlier.take_while(|it| (it.key, it.role) == (key, role) && it.time > began);
        // A collective names a peer if it needs that rank's data alone.
        let source =
            event.peer.try_into().ok().and_then(|it| row_of_rank(self.members, self.row, it));
        let mut others = later.filter(|it| it.row as usize != self.row);
        let last = others.find(|it| source.is_none_or(|row| row == it.row as usize))?;
        Some(Partner {
            row: last.row as usize,
            nanoseconds_late: last.time.min(ended).saturating_sub(began),
            chance: self.chance(event).min(last.chance.into()),
        })
    }

    fn waits(&self, arrivals: &[Arrival]) -> impl Iterator<Item = Wait> {
        let is_same_call =
            |a: &Event, b: &Event| (a.wait_began, a.waited) == (b.wait_began, b.waited);
        let calls = self.record.events.chunk_by(is_same_call).filter(|it| it[0].waited > 0);
        calls.map(|events| {
            let partners = events.iter().filter_map(|event| self.last_partner(event, arrivals));
            Wait {
                call: events[0].call,
                ticks: events[0].waited,
                chance: events.iter().map(|it| self.chance(it)).fold(0.0, f64::max),
                partner: partners.max_by_key(|it| it.nanoseconds_late),
            }
        })
    }

    fn losses(&self, arrivals: &[Arrival]) -> Losses {
        let waits: Vec<_> = self.waits(arrivals).collect();
        let mut losses = Losses::new();
        for call in &self.record.calls {
            let own = || waits.iter().filter(|it| it.call == call.number);
            let certain = sum(own().filter(|it| it.chance == 1.0).map(|it| it.ticks));
            let sampled = own().filter(|it| it.chance < 1.0).map(|it| it.ticks as f64 / it.chance);
            // The sample's waits are scaled to the time that was measured, which cancels most of its error.
            let scale = call.offered.saturating_sub(certain) as f64 / sampled.sum::<f64>();
            let mut of_call = Losses::new();
            for (wait, partner) in own().filter_map(|it| Some((it, it.partner.as_ref()?))) {
                let seconds = partner.nanoseconds_late as f64 / 1e9 / partner.chance;
                *of_call.entry((call.number, partner.row)).or_default() +=
                    if wait.chance < 1.0 { seconds * scale } else { seconds };
            }
            let most = self.record.seconds(call.offered as f64);
            let cut = (most / of_call.values().sum::<f64>()).min(1.0);
            losses.extend(of_call.into_iter().map(|(key, seconds)| (key, seconds * cut)));
        }
        losses
    }
}

/// Gives each member's losses.
pub fn losses(members: &[Member], clocks: &Clocks) -> Vec<Losses> {
    let slack = (clocks.uncertainty().unwrap_or(0.0) * 1e9) as i64;
    let log_of = |(row, member): (usize, &Member<'_>)| {
        let convert = clocks.converter(&member.process?.identity.clock);
        Some(Log { members, row, record: members[row].record()?, convert, slack })
    };
    let logs: Vec<_> = members.iter().enumerate().map(log_of).collect();
    let mut arrivals: Vec<_> = logs.iter().flatten().flat_map(Log::arrivals).collect();
    // An operation that was started and then waited for has two events. The likelier comes last.
    arrivals.sort_unstable_by_key(|it| (it.key, it.role, it.time, it.chance.to_bits()));
    logs.iter().map(|log| log.as_ref().map(|it| it.losses(&arrivals)).unwrap_or_default()).collect()
}
