//! The fast path of a contiguous access that is one request: it leaves before any record is made.

use super::copies::SHORTEST_SHARED;
use super::lane::Awaited;
use super::remote::{Contact, RemoteId};
use crate::base::{Envelope, Handle, Key, Outcome, Rights, Update};
use crate::endpoint::Platform;
use crate::memory::Buffer;
use crate::protocol::Completions;
use crate::protocol::{Engine, Started, Ticket};
use crate::wire::access::{GET, MOST_AWAITED, PUT, Recipe, UPDATE};
use crate::wire::frame::Head;
use zerocopy::IntoBytes;

/// Each method may decline, and then changes nothing.
impl<P: Platform, C: Completions> Engine<P, C> {
    /// Gives the lane of the request that it sent.
    #[inline(always)]
    fn request_now(
        &mut self,
        (remote, offset, length): (RemoteId, u64, usize),
        (kind, needed): (u8, Rights),
        payload: usize,
        fill: impl FnOnce(&mut [u8]) -> Option<()>,
    ) -> Option<Handle> {
        let origin = &mut self.state.origin;
        let remote = origin.remotes.get(remote.0)?;
        let is_plain = remote.contact == Contact::Made && remote.mapped.is_none();
        let is_within =
            length > 0 && offset.checked_add(length as u64)? <= remote.info.length as u64;
        if !(is_plain && is_within && remote.allows(needed)) {
            return None;
        }
        let (id, head) = (remote.lane, Head { kind, words: [remote.pass.0, offset] });
        let lane = &mut origin.lanes[id];
        let may_copy = kind != UPDATE && (lane.away_credit > 0 || self.state.always_single_copy);
        let is_clear = lane.waiting.is_empty() && lane.awaited.len() < MOST_AWAITED;
        let mut path =
            self.transports.path(lane.service, &mut self.state.peers[lane.service].endpoint);
        let fill = |into: &mut [u8]| fill(into).map(|()| head);
        if may_copy && remote.witness.is_some() || !is_clear || !path.send(payload, fill) {
            return None;
        }
        lane.sent += 1;
        self.state.peers[remote.endpoint].traffic.accesses.add(length);
        if kind == GET {
            lane.last_get = lane.sent;
        }
        origin.review(id);
        Some(id)
    }

    #[inline(always)]
    fn await_now(
        &mut self,
        (id, remote): (Handle, RemoteId),
        results: P::Buffer,
        token: Option<C::Token>,
    ) -> Started {
        let (origin, bytes) = (&mut self.state.origin, 0..results.length());
        let access = origin.add_sent(remote, results, token);
        let lane = &mut origin.lanes[id];
        lane.awaited.push_back(Awaited { number: lane.sent, access, bytes });
        Started::Pending(Ticket::Matched)
    }

    /// True if the put is complete. Reading `data` must not fail.
    #[inline(always)]
    pub fn put_now(&mut self, (remote, offset): (RemoteId, u64), data: &mut impl Buffer) -> bool {
        let (length, request) = (data.length(), (PUT, Rights::WRITE));
        self.request_now((remote, offset, length), request, length, |into| {
            data.read(0, into.into()).ok()
        })
        .is_some()
    }

    #[inline(always)]
    pub fn get_now(
        &mut self,
        (remote, offset): (RemoteId, u64),
        data: impl Buffer + Into<P::Buffer>,
        token: Option<C::Token>,
    ) -> Option<Started> {
        let length = Some(data.length()).filter(|&length| length < SHORTEST_SHARED)?;
        let id = self.request_now((remote, offset, length), (GET, Rights::READ), 8, |into| {
            into.copy_from_slice(&(length as u64).to_le_bytes());
            Some(())
        })?;
        Some(self.await_now((id, remote), data.into(), token))
    }

    /// As [`Self::atomic`].
    #[inline(always)]
    pub fn atomic_now(
        &mut self,
        (remote, offset): (RemoteId, u64),
        (update, operands): (Update, &[u8; 16]),
        result: Option<impl Buffer + Into<P::Buffer>>,
        token: Option<C::Token>,
    ) -> Option<Started> {
        const RECIPE: usize = size_of::<Recipe>();
        let size = update.element().size();
        let is_whole = result.as_ref().is_none_or(|result| result.length() == size)
            && !update.element().is_compound();
        let is_alone = (result.is_some() && self.state.origin.unsettled.is_empty()).into();
        let recipe = Recipe { is_alone, ..Recipe::new(update, result.is_some()) };
        let request = Some((UPDATE, Rights::ATOMIC)).filter(|_| is_whole)?;
        let id = self.request_now((remote, offset, size), request, RECIPE + 16, |into| {
            into[..RECIPE].copy_from_slice(recipe.as_bytes());
            into[RECIPE..].copy_from_slice(operands);
            Some(())
        })?;
        let peer = self.state.origin.remotes[remote.0].endpoint;
        Some(match result {
            Some(result) => self.await_now((id, remote), result.into(), token),
            None => Started::Done(Outcome::of(
                Envelope { key: Key::default(), peer, length: size },
                None,
            )),
        })
    }
}
