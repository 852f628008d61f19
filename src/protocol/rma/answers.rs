//! What an origin makes of a service's answers.

use super::copies::AWAY_CREDIT;
use super::remote::{Contact, stale};
use crate::base::{ErrorKind, Handle, PeerId};
use crate::fabric::{Buffer, Completions, Head, Witness};
use crate::protocol::State;
use crate::protocol::inbound::{Handled, MALFORMED};
use crate::wire::access::{ACK, DECLINED, GRANT, Grant, REASONS, REPLY, Refusal, VOID};
use zerocopy::FromBytes;

const UNASKED: &str = "an answer to no request";

impl<B: Buffer, R, C: Completions> State<B, R, C> {
    /// The lane that an answer is for, if it comes in its turn, and whether its request is awaited.
    #[inline(always)]
    fn answered_lane(&mut self, peer: PeerId, [number, away]: [u64; 2]) -> Handled<(Handle, bool)> {
        let id = self.peers[peer].lane.ok_or(UNASKED)?;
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

    pub(in crate::protocol) fn answer(
        &mut self,
        peer: PeerId,
        head: Head,
        payload: &[u8],
    ) -> Handled {
        let (id, is_awaited) = self.answered_lane(peer, head.words)?;
        let origin = &mut self.origin;
        let awaited = origin.lanes[id].awaited.front_mut().filter(|_| is_awaited);
        let is_attach = awaited.as_ref().is_some_and(|awaited| {
            let remote = || origin.remotes.get(origin.accesses[awaited.access].remote);
            awaited.bytes.is_empty() && remote().is_some_and(|it| it.contact == Contact::Asked)
        });
        let mut error = None;
        match (head.kind, awaited) {
            (ACK, None) => {}
            (ACK, Some(awaited)) if awaited.bytes.is_empty() && !is_attach => {}
            (DECLINED, Some(awaited)) if awaited.bytes.is_empty() && !is_attach => {
                origin.lanes[id].can_share = false;
            }
            (VOID, _) => return Ok(()),
            (REPLY, Some(awaited)) if (1..=awaited.bytes.len()).contains(&payload.len()) => {
                let access = &mut origin.accesses[awaited.access];
                let results = access.results.as_mut().filter(|_| access.error.is_none());
                if results.is_some_and(|into| into.write(awaited.bytes.start, payload).is_err()) {
                    access.error = Some(ErrorKind::Packing);
                }
                awaited.bytes.start += payload.len();
                if !awaited.bytes.is_empty() {
                    return Ok(());
                }
            }
            (GRANT, Some(awaited)) if is_attach => {
                let remote = &mut origin.remotes[origin.accesses[awaited.access].remote];
                let grant = Grant::read_from_bytes(payload).ok();
                remote.witness = grant.map(|Grant { start, address, stamp, .. }| Witness {
                    start: start.get(),
                    address: address.get(),
                    stamp,
                });
                let lent = grant.is_some_and(|grant| grant.lent != 0);
                remote.contact = if lent { Contact::Lent } else { Contact::Made };
            }
            (ACK | REPLY | GRANT | DECLINED, _) => return Err(UNASKED),
            _ => {
                let refusal = Refusal::read_from_bytes(payload).map_err(|_| MALFORMED)?;
                let reason = *REASONS.get(usize::from(refusal.reason)).ok_or(MALFORMED)?;
                if reason == ErrorKind::StaleKey {
                    let pass = refusal.pass.get();
                    self.fail_remotes(
                        |remote| remote.lane == id && remote.pass.0 == pass,
                        &stale(),
                    );
                } else if is_attach {
                    return Err("a refusal of a region that it has");
                }
                error = Some(reason);
            }
        }
        self.finish_request(id, head.words[0], error);
        Ok(())
    }

    /// Has `read` put the next bytes of a reply straight where they belong, if it can.
    pub(in crate::protocol) fn land_reply(
        &mut self,
        peer: PeerId,
        words: [u64; 2],
        most: usize,
        read: impl FnOnce(&mut [u8]) -> usize,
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
