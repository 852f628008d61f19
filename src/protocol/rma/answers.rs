//! What an origin makes of a service's answers.

use super::copies::{AWAY_CREDIT, Share};
use super::lane::Awaited;
use super::late::{Exchange, Exhibit};
use super::remote::{Contact, Remote};
use crate::base::{ErrorKind, Handle, PeerId, RawSpan, RawSpanMut};
use crate::memory::Generation;
use crate::memory::{Buffer, RegionAddress};
use crate::protocol::Completions;
use crate::protocol::State;
use crate::protocol::inbound::{Handled, MALFORMED};
use crate::transport::Verdict;
use crate::wire::access::{ACK, DECLINED, GRANT, Grant, REASONS, REPLY, Refusal, VOID};
use crate::wire::frame::Head;
use crate::wire::rkey::Rkey;

const UNASKED: &str = "an answer to no request";

impl<B: Buffer, R, C: Completions> State<B, R, C> {
    /// The lane that an answer is for, if it comes in its turn, and whether its request is awaited.
    #[inline(always)]
    fn answered_lane(&mut self, peer: PeerId, [number, away]: [u64; 2]) -> Handled<(Handle, bool)> {
        let id = self.peers[peer].rma.lane.ok_or(UNASKED)?;
        let lane =
            self.origin.lanes.get_mut(id).filter(|lane| lane.service == peer).ok_or(UNASKED)?;
        let next = lane.awaited.front().map(|awaited| awaited.number);
        if number <= lane.done || number > next.unwrap_or(lane.sent) {
            return Err(UNASKED);
        }
        lane.away_credit = if away != 0 { AWAY_CREDIT } else { 0 };
        Ok((id, next == Some(number)))
    }

    #[inline(always)]
    fn finish_request(&mut self, id: Handle, number: u64, error: Option<ErrorKind>) {
        let lane = &mut self.origin.lanes[id];
        lane.done = number;
        while let Some(timed) = lane.timed.front().filter(|timed| timed.number <= number) {
            // The clock is read when the service is next served.
            let tuner = self.peers.enlist(lane.service).tuner.get_or_insert_default();
            tuner.finished(timed.way, timed.length, timed.started);
            lane.timed.pop_front();
        }
        match lane.awaited.front().filter(|awaited| awaited.number == number) {
            Some(awaited) => {
                let access = awaited.access;
                lane.awaited.pop_front();
                self.end_part(id, access, error);
            }
            None => lane.failure = lane.failure.or(error),
        }
        self.settle(id);
    }

    #[inline(always)]
    pub(in crate::protocol) fn answer(
        &mut self,
        peer: PeerId,
        head: Head,
        payload: RawSpan,
    ) -> Verdict {
        let handled =
            self.answered_lane(peer, head.words).and_then(|(id, is_awaited)| match head.kind {
                REPLY if is_awaited => self.reply(id, head.words[0], payload),
                _ => self.other_answer((id, is_awaited), head, payload),
            });
        // With nothing left to wait for, no answer follows.
        let verdict =
            if self.origin.unsettled.is_empty() { Verdict::Enough } else { Verdict::Continue };
        handled.map_or_else(Verdict::Reject, |()| verdict)
    }

    #[inline(always)]
    fn reply(&mut self, id: Handle, number: u64, payload: RawSpan) -> Handled {
        let fits = |awaited: &&mut Awaited| (1..=awaited.bytes.len()).contains(&payload.len());
        let awaited = self.origin.lanes[id].awaited.front_mut().filter(fits).ok_or(UNASKED)?;
        let access = &mut self.origin.accesses[awaited.access];
        let results = access.results.as_mut().filter(|_| access.error.is_none());
        if results.is_some_and(|into| into.write(awaited.bytes.start, payload).is_err()) {
            access.error = Some(ErrorKind::Packing);
        }
        awaited.bytes.start += payload.len();
        if awaited.bytes.is_empty() {
            self.finish_request(id, number, None);
        }
        Ok(())
    }

    #[inline(never)]
    fn other_answer(
        &mut self,
        (id, is_awaited): (Handle, bool),
        head: Head,
        payload: RawSpan,
    ) -> Handled {
        let origin = &mut self.origin;
        let awaited = origin.lanes[id].awaited.front_mut().filter(|_| is_awaited);
        let is_attach = awaited.as_ref().is_some_and(|awaited| {
            let remote = || origin.remotes.get(origin.accesses[awaited.access].remote);
            awaited.bytes.is_empty() && remote().is_some_and(|it| it.contact == Contact::Asked)
        });
        match (head.kind, awaited) {
            (ACK, None) => {}
            (ACK, Some(awaited)) if awaited.bytes.is_empty() && !is_attach => {}
            (DECLINED, Some(awaited)) if awaited.bytes.is_empty() && !is_attach => {
                let (exchange, lane) =
                    (&mut origin.accesses[awaited.access].exchange, &mut origin.lanes[id]);
                if *exchange == Exchange::Exported {
                    *exchange = Exchange::Returned;
                } else {
                    lane.share.iter_mut().for_each(Share::decline);
                    lane.can_share &= lane.away_credit > 0;
                }
            }
            (VOID, _) => return Ok(()),
            (GRANT, Some(awaited)) if is_attach => {
                let remote = &mut origin.remotes[origin.accesses[awaited.access].remote];
                // The key's length bounds direct copies, and anyone can edit a key. Requests are
                // checked by the target.
                let is_true = |grant: &Grant| grant.length.get() == remote.info.length as u64;
                let grant = payload.load::<Grant>().filter(|it| !remote.is_device && is_true(it));
                remote.witness = grant.map(|Grant { start, address, stamp, .. }| RegionAddress {
                    start: start.get(),
                    generation: Generation { address: address.get(), value: stamp },
                });
                let export = payload.load::<Rkey>();
                remote.exhibit = export.map(|export| Exhibit { export, token: None }.into());
                let is_local = self.peers[origin.lanes[id].service].endpoint.costs().shares_memory;
                if export.is_some() && !is_local {
                    remote.contact = Contact::Apart;
                } else if export.is_some() && remote.is_device
                    || grant.is_some_and(|grant| grant.lent != 0)
                {
                    remote.contact = Contact::Lent;
                } else {
                    remote.set_mapped(None);
                }
            }
            (ACK | REPLY | GRANT | DECLINED, _) => return Err(UNASKED),
            (_, awaited) => {
                let attached =
                    awaited.filter(|_| is_attach).map(|it| origin.accesses[it.access].remote);
                let refusal = payload.load::<Refusal>().ok_or(MALFORMED)?;
                return self.refused((id, head.words[0]), refusal, attached);
            }
        }
        self.finish_request(id, head.words[0], None);
        Ok(())
    }

    /// `attached` is the region that the request asked about, if it did.
    #[cold]
    fn refused(
        &mut self,
        (id, last): (Handle, u64),
        refusal: Refusal,
        attached: Option<Handle>,
    ) -> Handled {
        let reason = *REASONS.get(usize::from(refusal.reason)).ok_or(MALFORMED)?;
        let is_open = |&first: &u64| first > self.origin.lanes[id].done;
        let first = last.checked_sub(refusal.earlier.get()).filter(is_open).ok_or(UNASKED)?;
        if attached.is_some() && reason != ErrorKind::StaleKey {
            return Err("a refusal of a region that it has");
        }
        let remotes = &mut self.origin.remotes;
        let is_named =
            |remote: &Remote<R>| remote.lane == id && remote.pass.0 == refusal.pass.get();
        if reason == ErrorKind::StaleKey {
            for slot in remotes.slots_where(is_named).into_iter().chain(attached.map(Handle::slot))
            {
                remotes.at_mut(slot).into_iter().for_each(Remote::go_stale);
            }
        }
        // Each flush hears of the requests before it, and of no others.
        self.finish_request(id, first - 1, None);
        while let Some(number) = self.origin.lanes[id].next_flush().filter(|&number| number < last)
        {
            self.finish_request(id, number, Some(reason));
        }
        self.finish_request(id, last, Some(reason));
        Ok(())
    }

    /// Has `read` put the next bytes of a reply straight where they belong, if it can.
    pub(in crate::protocol) fn land_reply(
        &mut self,
        peer: PeerId,
        words: [u64; 2],
        most: usize,
        read: impl FnOnce(RawSpanMut) -> usize,
    ) -> Option<()> {
        let (id, _) = self.answered_lane(peer, words).ok().filter(|found| found.1)?;
        let awaited =
            self.origin.lanes[id].awaited.front_mut().filter(|it| it.bytes.len() >= most)?;
        let (results, at) =
            (&mut self.origin.accesses[awaited.access].results, awaited.bytes.start);
        awaited.bytes.start += read(results.as_mut()?.window(at..at + most)?);
        if awaited.bytes.is_empty() {
            self.finish_request(id, words[0], None);
        }
        Some(())
    }
}
