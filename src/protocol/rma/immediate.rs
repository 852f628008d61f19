//! The `try_` form of each operation, which its general form calls first.
//!
//! It serves a short, contiguous operation that has nothing to wait for: by loads and stores where
//! the region is mapped, and otherwise by one request. When it declines it has changed nothing, and
//! the general form finds the reason. Its buffers are host memory, so copying them cannot fail.

use super::copies::SHORTEST_SHARED;
use super::lane::Awaited;
use super::remote::{Contact, RemoteId};
use crate::base::{Key, Outcome, PeerId, Rights, Update};
use crate::endpoint::Platform;
use crate::memory::{Buffer, Region};
use crate::protocol::Completions;
use crate::protocol::{Engine, OperationId, Started};
use crate::wire::access::{GET, MOST_AWAITED, PUT, Recipe, UPDATE};
use crate::wire::frame::Head;
use zerocopy::IntoBytes;

/// How far a `try_` function may go. Callers pass a constant, so the rest compiles to nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TryMode {
    /// Use loads and stores alone, so that an operation that starts is also complete and in effect.
    MappedOnly,
    MappedOrRequest,
}

/// The bytes that an operation takes, and the right that it needs.
#[derive(Clone, Copy)]
struct Extent {
    remote: RemoteId,
    offset: u64,
    length: usize,
    right: Rights,
}

#[inline(always)]
fn success(peer: PeerId, length: usize) -> Outcome {
    Outcome { key: Key::default(), peer: Some(peer), length, error: None }
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// A put that succeeds here is complete.
    #[inline(always)]
    pub fn try_put(
        &mut self,
        remote: RemoteId,
        offset: u64,
        data: &mut impl Buffer,
        mode: TryMode,
    ) -> Option<Outcome> {
        let length = data.length();
        let extent = Extent { remote, offset, length, right: Rights::WRITE };
        let stored = self.in_mapping(
            extent,
            #[inline(always)]
            |region| data.read(0, region.window(offset as usize, length)?).ok(),
        );
        if stored.is_some() || mode == TryMode::MappedOnly {
            return stored;
        }
        self.by_request(extent, PUT, length, |payload| data.read(0, payload.into()).ok())
    }

    /// Gives the buffer back if it declines. The token is used only if the get is left pending.
    #[inline(always)]
    pub fn try_get<B: Buffer + Into<P::Buffer>>(
        &mut self,
        remote: RemoteId,
        offset: u64,
        mut data: B,
        mode: TryMode,
        token: Option<C::Token>,
    ) -> Result<Started, B> {
        let length = data.length();
        let extent = Extent { remote, offset, length, right: Rights::READ };
        let loaded = self.in_mapping(
            extent,
            #[inline(always)]
            |region| data.write(0, region.view(offset as usize, length)?).ok(),
        );
        if let Some(outcome) = loaded {
            return Ok(Started::Done(outcome));
        } else if mode == TryMode::MappedOnly {
            return Err(data);
        }
        let fill = |payload: &mut [u8]| (length as u64).to_le_bytes().write_to(payload).ok();
        match self.by_request(extent, GET, 8, fill) {
            Some(_) => Ok(self.await_reply(remote, data.into(), token)),
            None => Err(data),
        }
    }

    /// Takes the arguments of [`Self::atomic`], and gives the result buffer back if it declines.
    #[inline(always)]
    #[allow(clippy::too_many_arguments)]
    pub fn try_atomic<B: Buffer + Into<P::Buffer>>(
        &mut self,
        remote: RemoteId,
        offset: u64,
        update: Update,
        operands: &[u8; 16],
        mut result: Option<B>,
        mode: TryMode,
        token: Option<C::Token>,
    ) -> Result<Started, Option<B>> {
        let length = update.element().size();
        if update.element().is_compound() || result.as_ref().is_some_and(|it| it.length() != length)
        {
            return Err(result);
        }
        let extent = Extent { remote, offset, length, right: Rights::ATOMIC };
        let applied = self.in_mapping(
            extent,
            #[inline(always)]
            |region| {
                let mut old = [0; 8];
                region.can_update(offset as usize, update).then_some(())?;
                region.update((offset as usize, length), update, operands, &mut old)?;
                // With a constant length the copy takes no call.
                let _ = match &mut result {
                    Some(result) if length == 8 => result.write(0, (&old).into()),
                    Some(result) => result.write(0, (&old[..length]).into()),
                    None => Ok(()),
                };
                Some(())
            },
        );
        if let Some(outcome) = applied {
            return Ok(Started::Done(outcome));
        } else if mode == TryMode::MappedOnly {
            return Err(result);
        }
        const HEADER: usize = size_of::<Recipe>();
        let is_alone = (result.is_some() && self.state.origin.unsettled.is_empty()).into();
        let header = Recipe { is_alone, ..Recipe::new(update, result.is_some()) };
        let sent = self.by_request(extent, UPDATE, HEADER + operands.len(), |payload| {
            payload[..HEADER].copy_from_slice(header.as_bytes());
            payload[HEADER..].copy_from_slice(operands);
            Some(())
        });
        match (sent, result) {
            (Some(_), Some(result)) => Ok(self.await_reply(remote, result.into(), token)),
            (Some(outcome), None) => Ok(Started::Done(outcome)),
            (None, result) => Err(result),
        }
    }

    /// Runs `apply` on the region if that is mapped, and no earlier operation is outstanding.
    #[inline(always)]
    fn in_mapping(
        &mut self,
        extent: Extent,
        apply: impl FnOnce(&mut P::Region) -> Option<()>,
    ) -> Option<Outcome> {
        let origin = &mut self.state.origin;
        let remote = origin.remotes.get_mut(extent.remote.0)?;
        if extent.length >= SHORTEST_SHARED
            || !remote.allows(extent.right)
            || !origin.unsettled.is_empty()
        {
            return None;
        }
        apply(remote.mapped.as_mut().filter(|region| region.is_live())?)?;
        self.state.peers[remote.endpoint].traffic.accesses.add(extent.length);
        Some(success(remote.endpoint, extent.length))
    }

    /// Sends one request, whose payload `fill` writes, if requests are the way to the region.
    #[inline(always)]
    fn by_request(
        &mut self,
        Extent { remote, offset, length, right }: Extent,
        kind: u8,
        payload: usize,
        fill: impl FnOnce(&mut [u8]) -> Option<()>,
    ) -> Option<Outcome> {
        let origin = &mut self.state.origin;
        let remote = origin.remotes.get(remote.0)?;
        let is_plain = remote.contact == Contact::Made && remote.mapped.is_none();
        let is_within = (1..SHORTEST_SHARED).contains(&length)
            && offset.checked_add(length as u64)? <= remote.info.length as u64;
        if !(is_plain && is_within && remote.allows(right)) {
            return None;
        }
        let (id, head) = (remote.lane, Head { kind, words: [remote.pass.0, offset] });
        let (lane, endpoint) = (&mut origin.lanes[id], remote.endpoint);
        let may_copy = kind != UPDATE && (lane.away_credit > 0 || self.state.always_single_copy);
        let is_clear = lane.waiting.is_empty() && lane.awaited.len() < MOST_AWAITED;
        let mut path =
            self.transports.path(lane.service, &mut self.state.peers[lane.service].endpoint);
        let fill = |into: &mut [u8]| fill(into).map(|()| head);
        if may_copy && remote.witness.is_some() || !is_clear || !path.send(payload, fill) {
            return None;
        }
        lane.sent += 1;
        self.state.peers[endpoint].traffic.accesses.add(length);
        if kind == GET {
            lane.last_get = lane.sent;
        }
        origin.review(id);
        Some(success(endpoint, length))
    }

    /// Records an operation whose only request has just left, and which waits for the reply.
    #[inline(always)]
    fn await_reply(
        &mut self,
        remote: RemoteId,
        results: P::Buffer,
        token: Option<C::Token>,
    ) -> Started {
        let (origin, bytes) = (&mut self.state.origin, 0..results.length());
        let access = origin.add_sent(remote, results, token);
        let lane = &mut origin.lanes[origin.remotes[remote.0].lane];
        lane.awaited.push_back(Awaited { number: lane.sent, access, bytes });
        Started::Pending(OperationId::Matched)
    }
}
