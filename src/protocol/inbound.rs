//! Checks each frame from a peer and hands it to its protocol.

use super::State;
use super::arrival::{Arrival, Payload, Place};
use super::peer::{Control, Peer};
use super::pull::Whereabouts;
use super::receive::fill;
use crate::base::{Envelope, Error, ErrorKind, Handle, Key, Outcome, PeerId, RawSpan, RawSpanMut};
use crate::endpoint::{PeerTable, Protocols};
use crate::memory::Buffer;
use crate::protocol::Completions;
use crate::transport::Verdict;
use crate::wire::frame::Head;
use crate::wire::frame::{self, Accept, Buffering, Offer, leading_word};
use crate::wire::rkey::Rkey;
use crate::wire::rma;
use zerocopy::TryFromBytes;

/// The error says what the peer sent.
pub type Handled<T = ()> = Result<T, &'static str>;

pub const MALFORMED: &str = "a malformed frame";

/// An offer's length, and what the receiver keeps of it.
pub fn offered(payload: RawSpan) -> Handled<(usize, Arrival)> {
    let (offer, export) = payload.load_prefix::<Offer>().ok_or(MALFORMED)?;
    let source = match export.len() {
        0 => Whereabouts::At(offer.address.get()),
        _ => Whereabouts::Exported(export.load::<Rkey>().ok_or(MALFORMED)?.into()),
    };
    let send = Handle::from_bits(offer.send.get()).ok_or(MALFORMED)?;
    let buffering = Buffering::try_read_from_bytes(&[offer.buffering]).map_err(|_| MALFORMED)?;
    let payload = Payload::Offered(source, buffering);
    Ok((offer.length.get() as usize, Arrival { payload, send: Some(send) }))
}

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
    fn handle_frame(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Verdict {
        let key = Key::new(head.words[0], head.words[1]);
        if head.kind != frame::EAGER {
            return self.other_frame(peer, key, payload, head.kind);
        }
        let Some(mut receive) = self.posted.take_match(key, peer) else {
            self.keep_copy(key, peer, payload, None);
            return self.judge_pile(peer);
        };
        let envelope = Envelope { key, peer, length: payload.len() };
        let error = fill(&mut receive.buffer, payload);
        self.release(receive, Outcome::of(envelope, error));
        self.after_receive()
    }

    #[inline(always)]
    fn try_handle_frame(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Option<Verdict> {
        let key = Key::new(head.words[0], head.words[1]);
        if head.kind != frame::EAGER {
            return None;
        }
        let token = self.posted.take_match_quickly(
            key,
            peer,
            #[inline(always)]
            |receive| receive.buffer.fill_plainly(payload).then_some(receive.token),
        )?;
        self.completions
            .complete(token, Outcome::of(Envelope { key, peer, length: payload.len() }, None));
        Some(self.after_receive())
    }

    fn handle_in_place(
        &mut self,
        peer: PeerId,
        head: Head,
        most: usize,
        read: impl FnOnce(RawSpanMut) -> usize,
    ) -> Option<Verdict> {
        match head {
            Head { kind: frame::PIECE, words: [word, 0] } => {
                self.land_piece(peer, word, most, read)?
            }
            Head { kind: frame::DATA, words: [receive, 0] } => {
                self.land_data(peer, Handle::from_bits(receive)?, most, read)?
            }
            Head { kind: rma::REPLY, words } => self.land_reply(peer, words, most, read)?,
            _ => return None,
        }
        Some(Verdict::Continue)
    }

    fn explain_loss(&self, peer: PeerId, cause: Error) -> Error {
        self.peers[peer].closing.explain(cause)
    }

    fn handle_loss(&mut self, peer: PeerId, cause: &Error) {
        self.lose(peer, cause);
    }
}

impl<B: Buffer, R, C: Completions> State<B, R, C> {
    /// With no receive left, a further message would only be copied twice.
    #[inline(always)]
    fn after_receive(&self) -> Verdict {
        if self.posted.is_empty() { Verdict::Enough } else { Verdict::Continue }
    }

    /// Returns whether a receive was waiting.
    fn synchronous(&mut self, peer: PeerId, key: Key, data: RawSpan, send: Handle) -> bool {
        let envelope = Envelope { key, peer, length: data.len() };
        let Some(mut receive) = self.posted.take_match(key, peer) else {
            self.keep_copy(key, peer, data, Some(send));
            return false;
        };
        let error = fill(&mut receive.buffer, data);
        self.release(receive, Outcome::of(envelope, error));
        self.peers.tell(peer, Control::words(frame::DONE, send.bits(), 0));
        true
    }

    /// Takes the head's words as a key, which keeps them in registers.
    #[inline(never)]
    fn other_frame(&mut self, peer: PeerId, words: Key, payload: RawSpan, kind: u8) -> Verdict {
        if (rma::ACK..=rma::DECLINED).contains(&kind) {
            return self.answer(peer, Head { kind, words: [words.high, words.low] }, payload);
        }
        match self.dispatch(peer, kind, words, payload) {
            Ok(_) if self.owes_too_much(peer) => Verdict::Reject("requests, and read no answers"),
            Ok(true) => self.after_receive(),
            Ok(false) => self.judge_pile(peer),
            Err(what) => Verdict::Reject(what),
        }
    }

    /// Returns whether the frame completed a receive.
    fn dispatch(&mut self, peer: PeerId, kind: u8, key: Key, payload: RawSpan) -> Handled<bool> {
        let Key { high: first, low: second } = key;
        let handle = |bits| Handle::from_bits(bits).ok_or(MALFORMED);
        let word = || leading_word(payload).ok_or(MALFORMED);
        match kind {
            frame::PIECE => return self.piece(peer, first, payload, second != 0),
            frame::DATA => return self.data(peer, handle(first)?, payload, second != 0),
            frame::WROTE => return self.written(peer, handle(first)?, second as usize),
            frame::SYNCHRONOUS => {
                let (send, data) = word()?;
                return Ok(self.synchronous(peer, key, data, handle(send)?));
            }
            frame::BEGIN => {
                let length = self.announced(peer, payload)?;
                self.begin(Envelope { key, peer, length });
            }
            frame::OFFER => {
                let (length, arrival) = offered(payload)?;
                self.offer(Envelope { key, peer, length }, arrival);
            }
            frame::BYTES => self.stream_bytes(peer, first, payload, second != 0)?,
            frame::CREDIT => self.stream_credit(peer, first as usize)?,
            frame::GOODBYE => self.goodbye(peer),
            frame::FAREWELL => self.farewell(peer)?,
            frame::ACTIVE.. => self.active_frame(peer, kind - frame::ACTIVE, key, payload)?,
            frame::ACCEPT => {
                let accept = payload.load::<Accept>().ok_or(MALFORMED)?;
                self.accepted(peer, handle(first)?, handle(second)?, accept)?;
            }
            frame::RETURNED => self.returned(peer, handle(first)?),
            frame::EXPORT => self.exported(peer, handle(first)?, payload)?,
            frame::ROOM => self.make_room(peer, handle(first)?, second as usize),
            frame::DONE => self.answered(peer, handle(first)?, None)?,
            frame::RETRACTED => self.answered(peer, handle(first)?, Some(ErrorKind::Cancelled))?,
            frame::REJECTED => self.rejected(peer, handle(first)?, second)?,
            frame::RETRACT => self.retract(peer, handle(first)?),
            frame::THROTTLE => {
                let peer = &mut self.peers[peer];
                (peer.throttled, peer.allowance) = (first != 0, 0);
            }
            _ => return Err("a frame of an unknown kind"),
        }
        Ok(false)
    }

    /// The length of a message that is about to come in pieces.
    pub(super) fn announced(&self, peer: PeerId, payload: RawSpan) -> Handled<usize> {
        match leading_word(payload).ok_or(MALFORMED)?.0 as usize {
            _ if self.peers[peer].assembly.is_some() => Err("a message in the middle of another"),
            length @ 1..=frame::LONGEST_EAGER => Ok(length),
            _ => Err("an eager message of an impossible length"),
        }
    }

    fn offer(&mut self, envelope: Envelope, arrival: Arrival) {
        match (self.posted.take_match(envelope.key, envelope.peer), arrival) {
            (Some(receive), Arrival { payload: Payload::Offered(source, _), send: Some(send) }) => {
                self.match_offer(envelope, send, source, receive)
            }
            (_, arrival) => {
                let handle = self.keep(envelope, arrival);
                self.defer(Place::Unexpected(handle));
            }
        }
    }

    /// A message that is matched or being buffered gets no answer here: its transfer ends as usual.
    fn retract(&mut self, peer: PeerId, send: Handle) {
        if let Some(slot) = self
            .unexpected
            .find_labelled(peer, send.bits(), |kept| kept.send.map_or(0, Handle::bits))
        {
            let (envelope, arrival) = self.unexpected.remove(slot);
            self.refund(peer, arrival.charge(envelope.length));
            self.peers.tell(peer, Control::words(frame::RETRACTED, send.bits(), 0));
        }
    }
}
