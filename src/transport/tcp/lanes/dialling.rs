//! The side that made a connection dials its further lanes, and dials again one that has failed.

use super::super::handshake::{Handshake, Stage};
use super::super::interfaces::Route;
use super::super::state::{LINK_TOKEN, Tcp};
use super::plan::{Plan, Planned};
use crate::base::PeerId;
use crate::sys::clock::{self, MILLISECOND, SECOND};
use crate::sys::{shortage, socket, tcp};
use crate::transport::Sink;
use crate::wire::address::{Address, WorkerId};
use crate::wire::lanes::STRIPED;

/// A connection has at most so many lanes at a time.
const MOST_LANES: usize = 4;
/// A connection that ends sooner than this never pays for more lanes.
const FIRST_PAUSE: u64 = 50 * MILLISECOND;
const LONGEST_PAUSE: u64 = 60 * SECOND;
/// A route that has never worked, as behind a firewall, is tried so many times.
const MOST_TRIES: u32 = 3;

impl Tcp {
    /// Plans more lanes for a link that this side has dialled, if the hosts have more in common.
    pub fn plan_lanes(&mut self, peer: PeerId, address: &Address, alias: Option<WorkerId>) {
        let Some(first) = self.link(peer).map(|link| &*link.outbox.socket) else { return };
        let Some((from, to)) = tcp::local_address(first).zip(tcp::peer_address(first)) else {
            return;
        };
        let mut routes = self.interfaces.routes(&self.address, address, from.ip(), to);
        let striped = routes.iter().filter(|route| route.is_striped).count();
        routes.truncate(striped.clamp(2, MOST_LANES));
        if routes.len() < 2 {
            return;
        }
        let planned = |(index, route)| Planned {
            route,
            number: (index == 0).then_some(0),
            has_worked: index == 0,
            tries: 0,
        };
        let routes = routes.into_iter().enumerate().map(planned).collect();
        let (identity, name) = (address.identity, alias.unwrap_or(self.address.identity.id));
        let due_at = clock::now() + FIRST_PAUSE;
        self.plans
            .insert(peer.index(), Plan { peer, identity, name, routes, last_number: 0, due_at });
        self.plans_due_at = self.plans_due_at.min(due_at);
    }

    /// Dials the lanes that are missing, where that is due.
    pub(in super::super) fn dial_lanes(&mut self, now: u64, sink: &mut dyn Sink) {
        let mut plans = std::mem::take(&mut self.plans);
        for plan in plans.values_mut().filter(|plan| plan.due_at <= now) {
            self.follow(plan, now, sink);
        }
        plans.retain(|_, plan| self.link(plan.peer).is_some());
        self.plans_due_at = plans.values().map(|plan| plan.due_at).min().unwrap_or(u64::MAX);
        self.plans = plans;
    }

    fn follow(&mut self, plan: &mut Plan, now: u64, sink: &mut dyn Sink) {
        let mut pause = 5 * SECOND;
        for planned in &mut plan.routes {
            let Some(link) = self.link(plan.peer) else { return };
            let is_dialling =
                |number| self.lane_dials.values().any(|it| *it == (plan.peer, number));
            if planned.number.is_some_and(|number| link.inbox.has_lane(number)) {
                (planned.has_worked, planned.tries) = (true, 0);
                continue;
            } else if planned.number.is_some_and(is_dialling)
                || !planned.has_worked && planned.tries >= MOST_TRIES
            {
                continue;
            }
            planned.tries = planned.tries.saturating_add(1);
            pause = pause.max(LONGEST_PAUSE.min(SECOND << planned.tries.min(8)));
            plan.last_number += 1;
            planned.number = Some(plan.last_number);
            let Route { attempt, is_striped } = &planned.route;
            let dialled = attempt.dial().ok().filter(|socket| shortage::can_spare(socket));
            if let Some(Ok(mut handshake)) =
                dialled.map(|it| self.sockets.begin(it, Some(attempt.to)))
            {
                handshake.other = Some(plan.identity);
                handshake.lane = plan.last_number | if *is_striped { STRIPED } else { 0 };
                handshake.alias = Some(plan.name);
                self.lane_dials.insert(handshake.token, (plan.peer, plan.last_number));
                self.start(handshake, sink);
            }
        }
        plan.due_at = now + pause;
    }

    /// Gives a link the lane of a handshake that is over.
    pub(in super::super) fn join_lane(&mut self, handshake: Handshake, sink: &mut dyn Sink) {
        let Handshake { token, socket, other, lane, stage: Stage::Confirmed, .. } = handshake
        else {
            return;
        };
        let dialled = self.lane_dials.remove(&token).map(|it| it.0);
        let peer = dialled.or_else(|| sink.would_admit(&other?.id).ok()?);
        let link = peer.and_then(|peer| self.links.get_mut(peer.index()));
        let number = lane & !STRIPED;
        // A failed lane lasts until both sides have given it up, and its successor may come sooner.
        let Some(link) = link.filter(|link| {
            link.inbox.lane_count() < 2 * MOST_LANES
                && (number > 0 && !link.inbox.has_lane(number))
                && shortage::can_spare(&socket)
                && socket.rename(LINK_TOKEN | link.peer.index() as u64).is_ok()
        }) else {
            return socket::hang_up(socket);
        };
        link.add_lane(number, socket.into(), lane & STRIPED != 0, dialled.is_none());
        let peer = link.peer;
        self.prepare_write(peer);
        self.start_reading(peer.index());
    }
}
