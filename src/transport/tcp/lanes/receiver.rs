//! Puts the segments of all lanes back in order.
//!
//! The next bytes go straight from their socket to the reader. Only while no lane has those are later
//! ones read ahead into memory, since a segment that is sent again may lie behind them.

use super::super::outbox::Outbox;
use super::sender::WINDOW;
use crate::base::{RawSpan, RawSpanMut};
use crate::sys::poller::Watched;
use crate::sys::{socket, tcp};
use crate::wire::lanes::{SEGMENT_HEADER_BYTES, SegmentHeader};
use rustix::io::{Errno, Result};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use zerocopy::FromBytes;

/// One call reads a header and a short segment together.
const READ_AHEAD: usize = 2 << 10;
const LONGEST_HELD_RUN: u64 = 128 << 10;
/// An honest peer stays far below this, even with a full socket that it has given up.
const MOST_HELD: usize = 8 * WINDOW as usize;

struct Lane {
    number: u32,
    socket: Arc<Watched>,
    /// These were read with a header, and come before what the socket has.
    ahead: Vec<u8>,
    /// The positions of the open segment's bytes that are still to be read.
    open: Range<u64>,
    is_confirmed: bool,
}

impl Lane {
    /// Reads bytes of the open segment.
    fn read(&mut self, mut into: RawSpanMut) -> Result<usize> {
        let most = (self.open.end - self.open.start).min(into.len() as u64) as usize;
        let got = match self.ahead.len().min(most) {
            0 => tcp::receive(&*self.socket, into.part(0..most))?,
            length => {
                RawSpan::from(&self.ahead[..length]).copy_to(into.part(0..length));
                self.ahead.drain(..length);
                length
            }
        };
        self.open.start += got as u64;
        Ok(got)
    }

    fn next_header(&mut self) -> Result<Option<SegmentHeader>> {
        if self.ahead.len() < SEGMENT_HEADER_BYTES {
            let mut bytes = [0; READ_AHEAD];
            let got = tcp::receive(&*self.socket, &mut bytes[..])?;
            self.ahead.extend_from_slice(&bytes[..got]);
        }
        let header = SegmentHeader::read_from_prefix(&self.ahead).ok().map(|it| it.0);
        Ok(header.inspect(|_| drop(self.ahead.drain(..SEGMENT_HEADER_BYTES))))
    }
}

#[derive(Default)]
pub struct Receiver {
    lanes: Vec<Lane>,
    /// The position of the stream's next byte. It is zero until the peer's segments begin.
    position: u64,
    /// The lane that last had the next bytes.
    current: usize,
    /// Runs of bytes by their positions, which add up to `held_bytes`.
    held: BTreeMap<u64, Vec<u8>>,
    held_bytes: usize,
    /// The peer has given up the lanes with these numbers.
    retired: Vec<u32>,
}

impl Receiver {
    pub fn new(first: Arc<Watched>) -> Self {
        let mut receiver = Self::default();
        receiver.add(0, first);
        receiver
    }

    pub fn add(&mut self, number: u32, socket: Arc<Watched>) {
        self.lanes.push(Lane {
            number,
            socket,
            ahead: Vec::new(),
            open: 0..0,
            is_confirmed: false,
        });
    }

    pub fn numbers(&self) -> impl Iterator<Item = u32> {
        self.lanes.iter().map(|lane| lane.number)
    }

    pub fn has_begun(&self) -> bool {
        self.position > 0
    }

    /// The first lane has segments from these bytes on.
    pub fn begin(&mut self, ahead: &[u8]) {
        (self.position, self.lanes[0].ahead) = (1, ahead.into());
    }

    /// Reads a lane's headers until a segment is open, and returns whether one is.
    fn open_segment(&mut self, index: usize, outbox: &Outbox) -> Result<bool> {
        let lane = &mut self.lanes[index];
        while lane.open.is_empty() {
            let Some(header) = lane.next_header()? else { return Ok(false) };
            let start = header.position.get();
            lane.open = start..start.checked_add(header.length.get().into()).ok_or(Errno::PROTO)?;
            let retired = header.retired.get().checked_sub(1);
            self.retired.extend(retired.filter(|number| !self.retired.contains(number)));
            if self.retired.len() > 64 {
                return Err(Errno::PROTO);
            } else if !std::mem::replace(&mut lane.is_confirmed, true) {
                outbox.with_lanes(|sender| sender.confirm(lane.number, false));
            }
        }
        Ok(true)
    }

    /// Reads some of a lane's open segment into memory, and returns whether there was any.
    fn hold(&mut self, index: usize) -> Result<bool> {
        let lane = &mut self.lanes[index];
        let Range { start, end } = lane.open;
        let mut run = vec![0; (end - start).min(LONGEST_HELD_RUN) as usize];
        let got = lane.read((&mut run).into())?;
        run.truncate(got);
        run.shrink_to_fit();
        if lane.open.start > self.position && self.held.get(&start).is_none_or(|it| it.len() < got)
        {
            self.held_bytes += got;
            self.held_bytes -= self.held.insert(start, run).map_or(0, |shorter| shorter.len());
        }
        if self.held_bytes > MOST_HELD { Err(Errno::PROTO) } else { Ok(got > 0) }
    }

    fn take_held(&mut self, mut into: RawSpanMut) -> Option<usize> {
        while let Some(entry) = self.held.first_entry().filter(|it| *it.key() <= self.position) {
            if let Some(rest @ [_, ..]) = entry.get().get((self.position - entry.key()) as usize..)
            {
                let length = rest.len().min(into.len());
                RawSpan::from(&rest[..length]).copy_to(into.part(0..length));
                return Some(length);
            }
            self.held_bytes -= entry.remove().len();
        }
        None
    }

    /// Takes all that a lane still has, and closes it.
    fn close(&mut self, index: usize, outbox: &Outbox) -> Result<()> {
        let ended = loop {
            match self
                .open_segment(index, outbox)
                .and_then(|is_open| Ok(is_open && self.hold(index)?))
            {
                Ok(true) => {}
                other => break other,
            }
        };
        socket::hang_up(&*self.lanes.remove(index).socket);
        if ended == Err(Errno::PROTO) { Err(Errno::PROTO) } else { Ok(()) }
    }

    /// Looks at each lane once. It gives the bytes that it read in order, or else `None` if it has
    /// read something else.
    fn look(
        &mut self,
        outbox: &Outbox,
        mut into: RawSpanMut,
    ) -> std::result::Result<Option<usize>, (usize, Errno)> {
        let (count, mut out_of_order) = (self.lanes.len(), 0u32);
        for index in (self.current..self.current + count).map(|index| index % count) {
            if !self.open_segment(index, outbox).map_err(|errno| (index, errno))? {
                continue;
            }
            let lane = &mut self.lanes[index];
            if lane.open.start != self.position {
                out_of_order |= 1 << index;
            } else if let got @ 1.. =
                lane.read(into.part(0..into.len())).map_err(|errno| (index, errno))?
            {
                self.current = index;
                return Ok(Some(got));
            }
        }
        let mut has_read = false;
        for index in (0..count).filter(|index| out_of_order & 1 << index != 0) {
            has_read |= self.hold(index).map_err(|errno| (index, errno))?;
        }
        Ok((!has_read && self.retired.is_empty()).then_some(0))
    }

    /// Reads like a socket. It gives no bytes only once every lane is empty, and an error only once
    /// no lane is left. `PROTO` means that the peer's segments are malformed.
    pub fn receive(&mut self, outbox: &Outbox, mut into: RawSpanMut) -> Result<usize> {
        loop {
            while let Some(number) = self.retired.pop() {
                outbox.with_lanes(|sender| sender.follow_peer(number));
                if let Some(index) = self.lanes.iter().position(|lane| lane.number == number) {
                    self.close(index, outbox)?;
                }
            }
            let length = into.len();
            let looked = match self.take_held(into.part(0..length)) {
                None => self.look(outbox, into.part(0..length)),
                held => Ok(held),
            };
            match looked {
                Ok(None) => {}
                Ok(Some(0)) => return outbox.lock().failure.map_or(Ok(0), Err),
                Ok(Some(got)) => {
                    self.position += got as u64;
                    return Ok(got);
                }
                Err((_, Errno::PROTO)) => return Err(Errno::PROTO),
                Err((index, errno)) => {
                    let lane = self.lanes.remove(index);
                    outbox.with_lanes(|sender| sender.retire(lane.number, errno));
                    socket::hang_up(&*lane.socket);
                }
            }
        }
    }
}
