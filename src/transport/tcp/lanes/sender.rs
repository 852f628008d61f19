//! Shares a stream's segments out among the lanes, and sends again those of a lane that fails.

use crate::base::RawSpan;
use crate::sys::clock::{self, MILLISECOND};
use crate::sys::poller::Watched;
use crate::sys::tcp;
use crate::wire::lanes::{SEGMENT_HEADER_BYTES, SegmentHeader};
use rustix::io::Errno;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use zerocopy::IntoBytes;

const LONGEST_SEGMENT: usize = 128 << 10;
/// Shorter segments all take one lane, so that none waits for another lane's.
const SHORTEST_STRIPED: usize = 32 << 10;
/// A socket takes no more once it has this much unsent, so each lane gets its share by its speed.
const MOST_UNSENT: i32 = 256 << 10;
/// No segment leaves that lies this far past the oldest unacknowledged one. That bounds what the
/// receiver holds out of order.
pub const WINDOW: u64 = 16 << 20;
/// The kernel is asked for acknowledgements once the lanes keep this much more.
const TRIM_BYTES: usize = 256 << 10;
/// A lane whose packets go unanswered for this long is given up, if another is answered.
const PATIENCE: Duration = Duration::from_secs(2);
const CHECK_PERIOD: u64 = 250 * MILLISECOND;

/// The bytes are a header and its data, as they go on the wire.
struct Segment {
    /// It is `None` for a segment without data, which is not sent again.
    position: Option<u64>,
    bytes: Vec<u8>,
}

impl Segment {
    fn empty(retired: u32) -> Self {
        let header = SegmentHeader { retired: retired.into(), ..SegmentHeader::default() };
        Self { position: None, bytes: header.as_bytes().into() }
    }
}

struct Lane {
    number: u32,
    socket: Arc<Watched>,
    is_striped: bool,
    /// Whether the peer is known to read it.
    is_confirmed: bool,
    /// These have not been acknowledged, and add up to `kept` bytes. The last `unwritten` bytes have
    /// not been written.
    segments: VecDeque<Segment>,
    kept: usize,
    unwritten: usize,
}

impl Lane {
    fn assign(&mut self, segment: Segment) {
        self.kept += segment.bytes.len();
        self.unwritten += segment.bytes.len();
        self.segments.push_back(segment);
    }

    fn write(&mut self) -> Result<(), Errno> {
        while self.unwritten > 0 {
            let mut left = self.unwritten;
            let mut newest_first = self.segments.iter().rev().map(|segment| &segment.bytes[..]);
            let is_partly_written = |bytes: &&[u8]| {
                let holds_the_rest = bytes.len() >= left;
                left -= if holds_the_rest { 0 } else { bytes.len() };
                holds_the_rest
            };
            let bytes = newest_first.find(is_partly_written).expect("what is unwritten is kept");
            let taken = tcp::send(&*self.socket, &bytes[bytes.len() - left..], &[])?;
            self.unwritten -= taken;
            if taken < left {
                break;
            }
        }
        Ok(())
    }

    /// Frees the segments that the peer's kernel has.
    fn trim(&mut self) {
        if self.kept == self.unwritten {
            return;
        }
        let outstanding = self.unwritten + tcp::unacknowledged(&*self.socket);
        while let Some(length) = self.segments.front().map(|segment| segment.bytes.len())
            && self.kept - length >= outstanding
        {
            self.kept -= length;
            self.segments.pop_front();
        }
    }
}

pub struct Sender {
    /// They are in the order of their numbers.
    lanes: Vec<Lane>,
    /// These have no lane yet, and add up to `waiting_bytes`.
    waiting: VecDeque<Segment>,
    waiting_bytes: usize,
    /// The position of the stream's next byte.
    pub end: u64,
    /// No segment before this position is unacknowledged, as of the last trim.
    oldest: u64,
    untrimmed: usize,
    turn: usize,
    checked_at: u64,
    /// Whether the peer's segments have begun. Until both sides' have, only the first lane can bring
    /// the bytes before them.
    pub hears_segments: bool,
    /// The socket addresses of the lanes that failed under traffic, for the user to hear of.
    pub moves: Vec<String>,
    /// Why there is no lane left, once there is none.
    pub failure: Option<Errno>,
}

impl Sender {
    /// `before` is what the first lane has yet to write ahead of the segments. It stands at position zero.
    pub fn new(first: Arc<Watched>, before: Vec<u8>) -> Self {
        let mut sender = Self {
            lanes: Vec::new(),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            end: 0,
            oldest: 0,
            untrimmed: 0,
            turn: 0,
            checked_at: clock::now(),
            hears_segments: false,
            moves: Vec::new(),
            failure: None,
        };
        sender.add(0, first, true);
        sender.lanes[0].is_confirmed = true;
        sender.lanes[0].assign(Segment { position: Some(0), bytes: before });
        sender.end = 1;
        sender
    }

    pub fn add(&mut self, number: u32, socket: Arc<Watched>, is_striped: bool) {
        let (segments, kept, unwritten, is_confirmed) = Default::default();
        self.lanes.push(Lane {
            number,
            socket,
            is_striped,
            is_confirmed,
            segments,
            kept,
            unwritten,
        });
        if is_striped && self.lanes.len() > 1 {
            self.sockets().for_each(|socket| tcp::limit_unsent(socket, MOST_UNSENT));
        }
    }

    /// The lane may carry data from now on. With `tells`, the peer is told the same.
    pub fn confirm(&mut self, number: u32, tells: bool) {
        if let Some(lane) = self.lanes.iter_mut().find(|lane| lane.number == number) {
            lane.is_confirmed = true;
            if tells {
                lane.assign(Segment::empty(0));
            }
        }
    }

    pub fn sockets(&self) -> impl Iterator<Item = &Watched> {
        self.lanes.iter().map(|lane| &*lane.socket)
    }

    pub fn confirmed(&self) -> impl Iterator<Item = &Watched> {
        self.lanes.iter().filter(|lane| lane.is_confirmed).map(|lane| &*lane.socket)
    }

    /// The bytes that wait for a lane with room.
    pub fn waiting(&self) -> usize {
        self.waiting_bytes
    }

    /// The bytes that no socket has taken.
    pub fn unwritten(&self) -> usize {
        self.waiting_bytes + self.lanes.iter().map(|lane| lane.unwritten).sum::<usize>()
    }

    /// Adds two runs of bytes to the stream.
    pub fn push(&mut self, mut first: RawSpan, mut second: RawSpan) {
        let total = first.len() + second.len();
        let even = total.div_ceil(total.div_ceil(LONGEST_SEGMENT).max(1));
        while let length @ 1.. = even.min(first.len() + second.len()) {
            let (position, retired) = (self.end.into(), 0.into());
            let mut bytes = Vec::with_capacity(SEGMENT_HEADER_BYTES + length);
            bytes.extend(
                SegmentHeader { position, length: (length as u32).into(), retired }.as_bytes(),
            );
            let (front, back);
            (front, first) = first.split(length);
            (back, second) = second.split(length - front.len());
            front.append_to(&mut bytes);
            back.append_to(&mut bytes);
            self.waiting_bytes += bytes.len();
            self.waiting.push_back(Segment { position: Some(self.end), bytes });
            self.end += length as u64;
        }
    }

    /// Whether a lane is one of those that carry the traffic now.
    fn is_active(&self, lane: &Lane) -> bool {
        let mut confirmed = self.lanes.iter().filter(|other| other.is_confirmed);
        lane.is_confirmed && (lane.is_striped || !confirmed.any(|other| other.is_striped))
    }

    /// Picks the lane for a segment, unless that has no room.
    fn lane_for(&mut self, length: usize) -> Option<usize> {
        let count = self.lanes.len();
        let mut active = (0..count).filter(|&index| self.is_active(&self.lanes[index]));
        let has_room = |&index: &usize| self.lanes[index].unwritten == 0;
        if length < SHORTEST_STRIPED {
            return active.next().filter(has_room);
        }
        self.turn = active.filter(has_room).min_by_key(|&index| (index <= self.turn, index))?;
        Some(self.turn)
    }

    fn write(&mut self, index: usize) {
        if let Err(errno) = self.lanes[index].write() {
            self.retire(self.lanes[index].number, errno);
        }
    }

    /// Writes all that the sockets take.
    pub fn pump(&mut self) {
        for index in (0..self.lanes.len()).rev() {
            if index < self.lanes.len() {
                self.write(index);
            }
        }
        while let Some(&Segment { position, ref bytes }) = self.waiting.front() {
            let length = bytes.len();
            let is_in_window = |it: &Self| position.is_none_or(|at| at < it.oldest + WINDOW);
            if self.untrimmed >= TRIM_BYTES || !is_in_window(self) {
                self.trim();
            }
            let Some(index) = is_in_window(self).then(|| self.lane_for(length)).flatten() else {
                break;
            };
            self.waiting_bytes -= length;
            self.untrimmed += length;
            self.lanes[index].assign(self.waiting.pop_front().expect("it was just seen"));
            self.write(index);
        }
        if self.unwritten() > 0 {
            self.check();
        }
    }

    /// Returns the position before which the peer's kernel has every byte.
    pub fn trim(&mut self) -> u64 {
        self.lanes.iter_mut().for_each(Lane::trim);
        let kept = self.lanes.iter().flat_map(|lane| &lane.segments).chain(&self.waiting);
        self.oldest = kept.filter_map(|segment| segment.position).min().unwrap_or(self.end);
        self.untrimmed = 0;
        self.oldest
    }

    /// Gives up a lane that has fallen silent, where another has not. It looks only now and then.
    pub fn check(&mut self) {
        let now = clock::now();
        if now - self.checked_at < CHECK_PERIOD {
            return;
        }
        self.checked_at = now;
        self.trim();
        let is_silent = |lane: &Lane| tcp::silence(&*lane.socket) > PATIENCE;
        if let Some(lane) =
            self.lanes.iter().find(|&lane| self.can_spare(lane.number) && is_silent(lane))
            && self.lanes.iter().any(|other| other.is_confirmed && !is_silent(other))
        {
            self.retire(lane.number, Errno::TIMEDOUT);
            self.pump();
        }
    }

    fn can_spare(&self, number: u32) -> bool {
        number != 0 || self.hears_segments && self.oldest > 0
    }

    /// The peer has given a lane up, and so has all that came before the segments.
    pub fn follow_peer(&mut self, number: u32) {
        if let Some(first) = self.lanes.first_mut().filter(|_| number == 0) {
            first.segments.iter_mut().for_each(|it| it.position = it.position.filter(|&at| at > 0));
            self.trim();
        }
        self.retire(number, Errno::PIPE);
    }

    /// Sends nothing more on a lane, sends its segments again, and tells the peer.
    pub fn retire(&mut self, number: u32, why: Errno) {
        let Some(index) = self.lanes.iter().position(|lane| lane.number == number) else { return };
        self.trim();
        if self.lanes.len() == 1 || !self.can_spare(number) {
            (self.lanes, self.waiting, self.waiting_bytes) = Default::default();
            return self.failure = Some(why);
        }
        // A peer that ends closes every lane, which is no news of a link.
        if ![Errno::PIPE, Errno::CONNRESET].contains(&why) && self.is_active(&self.lanes[index]) {
            let place = tcp::local_address(&*self.lanes[index].socket);
            self.moves.extend(place.map(|place| place.ip().to_string()));
        }
        let lane = self.lanes.remove(index);
        for segment in lane.segments.into_iter().filter(|segment| segment.position.is_some()) {
            self.waiting_bytes += segment.bytes.len();
            self.waiting.push_back(segment);
        }
        self.waiting.make_contiguous().sort_by_key(|segment| segment.position);
        self.lanes.iter_mut().for_each(|lane| lane.assign(Segment::empty(number + 1)));
    }
}
