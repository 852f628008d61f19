//! Hands each frame from a peer to its protocol.

use super::coll::Arrival;
use super::completion::Completions;
use super::handled::{Handled, MALFORMED, UNKNOWN_KIND};
use super::peer::Peer;
use super::rendezvous;
use super::state::State;
use crate::base::{Error, ErrorKind, Handle, Key, PeerId, RawSpan, RawSpanMut};
use crate::endpoint::{PeerTable, Protocols};
use crate::memory::Buffer;
use crate::transport::Verdict;
use crate::wire::frame::{self, Head};
use crate::wire::{group, rma};

impl<B: Buffer, R, C: Completions> Protocols for State<B, R, C> {
    type Row = Peer;

    #[inline(always)]
    fn table(&self) -> &PeerTable<Peer> {
        &self.peers
    }

    #[inline(always)]
    fn table_mut(&mut self) -> &mut PeerTable<Peer> {
        &mut self.peers
    }

    #[inline(always)]
    fn try_handle_frame(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Option<Verdict> {
        if head.kind != frame::EAGER {
            return None;
        }
        self.tags.try_handle_eager(&mut self.completions, peer, head.key(), payload)?;
        Some(self.verdict(peer, true))
    }

    #[inline(always)]
    fn handle_frame(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Verdict {
        if let Some(verdict) = self.try_handle_frame(peer, head, payload) {
            return verdict;
        } else if head.kind != frame::EAGER {
            return self.handle_other_frame(peer, head.key(), payload, head.kind);
        }
        let Self { tags, peers, completions, .. } = self;
        let is_matched = tags.handle_whole(peers, completions, peer, head.key(), payload, None);
        self.verdict(peer, is_matched)
    }

    fn handle_in_place(
        &mut self,
        peer: PeerId,
        head: Head,
        most: usize,
        read: impl FnOnce(RawSpanMut) -> usize,
    ) -> Option<Verdict> {
        let Self { tags, rendezvous, peers, completions, .. } = self;
        match head {
            Head { kind: frame::MIDDLE, words: [word, 0] } => {
                tags.land_fragment(peers, completions, peer, word, most, read)?
            }
            Head { kind: frame::DATA, words: [receive, 0] } => {
                let receive = Handle::from_bits(receive)?;
                rendezvous.land_data(peers, completions, peer, receive, most, read)?
            }
            Head { kind: rma::REPLY, words } => self.land_reply(peer, words, most, read)?,
            _ => return None,
        }
        Some(Verdict::Continue)
    }

    fn explain_loss(&self, peer: PeerId, cause: Error) -> Error {
        self.peers[peer].closing.explain(cause)
    }

    /// Fails all that depends on the peer. Its whole messages can still be received.
    #[cold]
    fn handle_loss(&mut self, peer: PeerId, cause: &Error) {
        let error = cause.kind();
        self.tags.fail_assemblies(&mut self.peers, &mut self.completions, peer, error);
        let rma = self.lose_rma(peer, cause);
        let Self { peers, sends, tags, rendezvous, streams, completions, .. } = self;
        let has_told_all = !peers[peer].flow.has_control();
        peers.reset(peer, rma);
        streams.lose(completions, peer, error);
        sends.lose(peers, completions, peer, error, has_told_all);
        rendezvous.lose(peers, completions, peer, error);
        tags.fail_posted(completions, |selector| selector.source == Some(peer), error);
    }
}

impl<B: Buffer, R, C: Completions> State<B, R, C> {
    /// Says how the transport is to go on after a frame that was in order.
    #[inline(always)]
    fn verdict(&self, peer: PeerId, has_completed_receive: bool) -> Verdict {
        match has_completed_receive {
            // With no receive left, a further message would only be copied twice.
            true if !self.tags.has_posted() => Verdict::Enough,
            false if self.tags.budget.is_past_hard_limit(&self.peers, peer) => {
                Verdict::Reject("far more unexpected messages than TAGWIRE_UNEXPECTED_BUDGET")
            }
            _ => Verdict::Continue,
        }
    }

    /// The head's words are passed as a key, which keeps them in registers.
    #[inline(never)]
    fn handle_other_frame(
        &mut self,
        peer: PeerId,
        words: Key,
        payload: RawSpan,
        kind: u8,
    ) -> Verdict {
        let head = Head::keyed(kind, words);
        if (rma::ACK..=rma::DECLINED).contains(&kind) {
            return self.answer(peer, head, payload);
        }
        match self.dispatch(peer, head, payload) {
            Ok(_) if self.tags.budget.has_too_many_answers(&self.peers[peer]) => {
                Verdict::Reject("requests, and read no answers")
            }
            Ok(has_completed_receive) => self.verdict(peer, has_completed_receive),
            Err(what) => Verdict::Reject(what),
        }
    }

    /// Returns whether the frame completed a receive.
    #[inline(always)]
    fn dispatch(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Handled<bool> {
        let Self { peers, sends, tags, rendezvous, am, arrivals, streams, completions, .. } = self;
        let [first, second] = head.words;
        let handle = Handle::from_bits(first).ok_or(MALFORMED);
        match head.kind {
            frame::SYNCHRONOUS => {
                let (send, data) = frame::leading_handle(payload).ok_or(MALFORMED)?;
                let key = head.key();
                return Ok(tags.handle_whole(peers, completions, peer, key, data, Some(send)));
            }
            frame::FIRST => tags.handle_first(peers, peer, head.key(), payload)?,
            frame::MIDDLE => return tags.handle_fragment(peers, completions, peer, head, payload),
            frame::RTS => tags.handle_rts(peers, rendezvous, peer, head.key(), payload)?,
            frame::CANCEL => tags.handle_cancel(peers, peer, handle?),

            frame::CTS => {
                rendezvous.handle_cts(peers, sends, peer, head, payload)?;
                self.observe_crossing(peer, false);
            }
            frame::COPY_TIME => {
                if let Some(planner) = &mut peers[peer].rendezvous.planner {
                    planner.handle_report(handle?, second, rendezvous.stopwatch.0());
                }
            }
            frame::UNMATCHED => {
                if let Some(planner) = &mut peers[peer].rendezvous.planner {
                    planner.fall_back(first as usize);
                }
            }
            frame::DATA => return rendezvous.handle_data(peers, completions, peer, head, payload),
            frame::WROTE => {
                return rendezvous.handle_wrote(peers, completions, peer, handle?, second as usize);
            }
            frame::RKEY => rendezvous.handle_rkey(peer, handle?, payload)?,
            frame::RETURNED => rendezvous::resume_send(peers, sends, peer, handle?),
            frame::ROOM => rendezvous::handle_room(peers, sends, peer, handle?, second as usize),

            frame::FIN => completions.finish(sends.handle_answer(peers, peer, handle?, None)?),
            frame::CANCELLED => {
                let error = Some(ErrorKind::Cancelled);
                completions.finish(sends.handle_answer(peers, peer, handle?, error)?);
            }
            frame::REJECTED => {
                let error = Some(ErrorKind::Rejected);
                let mut ended = sends.handle_answer(peers, peer, handle?, error)?;
                // The receiver's reason takes the key's place in the outcome.
                ended.outcome.key = second.into();
                completions.finish(ended);
            }

            frame::AM_HEADER => peers[peer].am.handle_header(payload)?,
            frame::ACTIVE.. if second == group::HANDLER => {
                let (header, rest) = peers[peer].am.take_header(first, payload, Vec::new())?;
                let header = RawSpan::from(&header).load().ok_or(MALFORMED)?;
                let message =
                    tags.add_probed(peers, peer, Key::default(), head.kind - frame::ACTIVE, rest)?;
                arrivals.push(Arrival { header, message });
            }
            frame::WAKE => {}
            frame::VOTE..=frame::SNAPSHOTS => {
                self.watch.as_mut().map_or(Ok(()), |it| it.handle(peers, peer, head, payload))?
            }
            frame::ACTIVE.. => am.handle_message(peers, tags, peer, head, payload)?,
            frame::STREAM => streams.handle_bytes(peers, completions, peer, head, payload)?,
            frame::STREAM_CREDIT => {
                peers.enlist(peer).stream.get_or_insert_default().handle_credit(first as usize)?
            }

            frame::THROTTLE => peers[peer].flow.set_throttled(first != 0),
            frame::CLOSE => {
                peers[peer].flow.close();
                peers[peer].closing.handle_close();
                peers.advance_closing(peer);
            }
            frame::DROPPED => self.handle_dropped(peer, handle.ok())?,
            frame::CLOSE_ACK => peers.enlist(peer).closing.handle_ack()?,
            _ => return Err(UNKNOWN_KIND),
        }
        Ok(false)
    }
}
