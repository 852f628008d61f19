//! What becomes of accesses when an endpoint or its service is lost.

use super::lane::Entry;
use super::peer_state::PeerState;
use crate::base::{Error, ErrorKind, Handle, PeerId};
use crate::memory::Buffer;
use crate::protocol::Completions;
use crate::protocol::State;

impl<B: Buffer, R, C: Completions> State<B, R, C> {
    /// Fails what goes to a peer that is lost, be it an endpoint or a service. Returns what its
    /// row keeps.
    pub(in crate::protocol) fn lose_rma(&mut self, peer: PeerId, cause: &Error) -> PeerState {
        let lane = self.peers[peer].rma.lane;
        if let Some(id) = lane {
            self.lose_lane(peer, id, cause);
        }
        PeerState { lane, ..PeerState::default() }
    }

    fn lose_lane(&mut self, peer: PeerId, id: Handle, cause: &Error) {
        self.fail_remotes(|remote| remote.endpoint == peer, cause);
        let Some(lane) = self.origin.lanes.get_mut(id) else { return };
        if lane.service != peer {
            return self.desert_lane(id, peer, cause);
        }
        let (error, endpoint) = (cause.kind(), lane.endpoint);
        if lane.done < lane.sent {
            lane.failure.get_or_insert(error);
        }
        let (waiting, awaited) =
            (std::mem::take(&mut lane.waiting), std::mem::take(&mut lane.awaited));
        (lane.done, lane.is_lost) = (lane.sent, true);
        self.fail_remotes(|remote| remote.lane == id, cause);
        self.peers.get_mut(endpoint).into_iter().for_each(|it| it.trouble = Some(cause.clone()));
        let landings = std::mem::take(&mut self.origin.lanes[id].landings);
        for access in awaited.into_iter().map(|awaited| awaited.access).chain(landings) {
            self.end_part(id, access, Some(error));
        }
        for entry in waiting {
            match entry {
                Entry::Access(access) => self.end_part(id, access, Some(error)),
                other => drop(self.pass(id, other)),
            }
        }
        self.settle(id);
    }

    /// An endpoint is lost. A service that is in use tells of its own end, after its last answers.
    fn desert_lane(&mut self, id: Handle, endpoint: PeerId, cause: &Error) {
        let (peers, lane) = (&mut self.peers, &mut self.origin.lanes[id]);
        let is_user = |other: PeerId| {
            ![endpoint, lane.service].contains(&other)
                && peers[other].rma.lane == Some(id)
                && peers.is_alive(other)
        };
        let service = lane.service;
        let is_in_use = peers.is_open(service) && (lane.sent > 0 || lane.has_work());
        let is_cut_short = !lane.is_idle() && cause.kind() == ErrorKind::Closed;
        if lane.is_lost || is_in_use && !is_cut_short || peers.ids().into_iter().any(is_user) {
            return;
        }
        // Only its transport may report it lost, even if it is unused: it may have connected itself.
        lane.closure = Some(cause.clone());
        peers.enlist(service);
    }
}
