//! A queue of records from one process to one other, read in place.
//!
//! A record starts on a cache line with its position in the stream, written last. The reader
//! polls the place of the next record for that position, so a short message is one line crossing.
//! Positions start at a random number and never repeat, so neither an old record nor old payload
//! can pass for a new record, and nothing has to be cleared.
//!
//! A record that would cross the end runs on into spare space, so every record is contiguous.
//! The reader returns space in batches. The peer can write anything anywhere at any time: each
//! value is loaded once and checked, and payload is handed on as a raw span.

use super::handshake::Handshake;
use super::stores::{Stores, Trial};
use crate::base::cache;
use crate::base::{RawSpan, Result};
use crate::memory::segment::{Label, damaged};
use crate::sys::sync::{AtomicU32, AtomicU64, compiler_fence};
use crate::sys::{host, mapping::Mapping};
use crate::transport::CLAIM_SLOTS;
use crate::wire::frame::Head;
use crossbeam_utils::CachePadded;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

const MAGIC: [u8; 4] = *b"TWrg";
pub const LINE: usize = 64;
/// A payload up to this long shares its record's first line.
const BESIDE_HEAD: usize = LINE - size_of::<RecordHead>();
/// The longest payload in a record.
pub const LONGEST_PAYLOAD: usize = 4096;
const LONGEST_HINTED: usize = 1024;
/// A burst prefetches so many records ahead, past the lines that a reader close behind is fetching.
const RECORDS_AHEAD: usize = 3;
/// A ring takes this much besides its capacity, for the header and the spare space past the end.
pub const OVERHEAD: usize = 8192;
const SMALLEST: usize = 16 << 10;
/// A ring starts within so many bytes of its header. Rings in step then still use different cache sets.
const FIRST_PLACES: u64 = 2048;

const _: () = assert!(size_of::<Header>() + LINE + LONGEST_PAYLOAD <= OVERHEAD);

#[repr(C)]
pub struct Header {
    setup: CachePadded<Setup>,
    /// The reader keeps it nonzero while it polls this ring, so that the writer need not ring.
    pub polled: CachePadded<AtomicU32>,
    /// The reader stores the position before which space is free again.
    consumed: CachePadded<AtomicU64>,
    pub writer: CachePadded<WriterState>,
    /// The two sides divide the rendezvous transfers that go this way through these words.
    pub claims: [std::sync::atomic::AtomicU64; CLAIM_SLOTS],
    pub handshake: CachePadded<Handshake>,
}

impl Header {
    /// Returns the header of memory that may or may not hold a ring.
    pub fn of(mapping: &Mapping) -> &Self {
        assert!(mapping.length() >= OVERHEAD);
        // SAFETY: the mapping is aligned and longer than a header, which is all atomics.
        unsafe { &*mapping.start().cast() }
    }

    pub fn is_discarded(&self) -> bool {
        self.setup.label.is_blank()
    }
}

#[repr(C)]
struct Setup {
    label: Label,
    start: AtomicU64,
    capacity: AtomicU64,
}

#[repr(C)]
pub struct WriterState {
    /// It is nonzero where the writer's process obeys the reader's `membarrier`.
    pub enrolled: AtomicU32,
    /// It is nonzero once the writer has withdrawn all its buffers.
    pub closed: AtomicU32,
    /// It counts the starts and ends of the writer's copies, and so is odd during one.
    pub copying: AtomicU32,
    /// Whether the writer has KNEM, and whether it needs it.
    pub knem: AtomicU32,
    pub trial: Trial,
    /// It counts the times that the writer has withdrawn a region.
    pub withdrawals: AtomicU64,
}

#[repr(C)]
struct RecordHead {
    position: AtomicU64,
    /// Bits 0-7 are the kind, and 8-39 the payload's length. Bits 40-47 are one more than the block
    /// that holds the payload, or zero where it is in the ring.
    form: AtomicU64,
    words: [AtomicU64; 2],
}

impl RecordHead {
    #[inline(always)]
    fn head(&self, form: u64) -> Head {
        Head { kind: form as u8, words: [self.words[0].load(Relaxed), self.words[1].load(Relaxed)] }
    }

    #[inline(always)]
    fn commit(&self, position: u64, head: Head, block: u8, length: usize) {
        self.form
            .store(u64::from(head.kind) | (length as u64) << 8 | u64::from(block) << 40, Relaxed);
        self.words[0].store(head.words[0], Relaxed);
        self.words[1].store(head.words[1], Relaxed);
        // The release pairs with `Reader::is_ready`, and publishes the payload too.
        self.position.store(position, Release);
    }
}

/// Returns where a record's payload starts, and where the next record does.
#[inline(always)]
const fn extent(length: usize) -> (usize, u64) {
    if length <= BESIDE_HEAD {
        (size_of::<RecordHead>(), LINE as u64)
    } else {
        (LINE, ((length + 2 * LINE - 1) & !(LINE - 1)) as u64)
    }
}

fn fits(mapping: &Mapping, capacity: usize) -> bool {
    capacity.is_power_of_two() && capacity >= SMALLEST && capacity + OVERHEAD <= mapping.length()
}

struct Ring {
    mapping: Mapping,
    /// The capacity, a power of two, less one line.
    mask: u64,
    /// The next record's position, which is a multiple of a line.
    position: u64,
}

impl Ring {
    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: the mapping is aligned and longer than a header, which is all atomics.
        unsafe { &*self.mapping.start().cast() }
    }

    #[inline(always)]
    fn capacity(&self) -> u64 {
        self.mask + LINE as u64
    }

    /// Returns the next record's place, which is followed by room for the longest record.
    #[inline(always)]
    fn place(&self) -> *mut u8 {
        // SAFETY: the mask keeps the offset below the capacity, which `fits` the mapping.
        unsafe {
            self.mapping.start().add(size_of::<Header>() + (self.position & self.mask) as usize)
        }
    }

    /// Gives `hint` the next record's lines after its first, unless they are too many to prefetch.
    #[inline(always)]
    fn hint_payload(&self, length: usize, hint: impl Fn(*const u8)) {
        if (BESIDE_HEAD + 1..=LONGEST_HINTED).contains(&length) {
            let payload = self.place().wrapping_add(LINE);
            (0..length).step_by(LINE).for_each(|at| hint(payload.wrapping_add(at)));
        }
    }

    #[inline(always)]
    fn record(&self) -> &RecordHead {
        // SAFETY: the mask keeps the place aligned and in the mapping; a record is all atomics.
        unsafe { &*self.place().cast() }
    }
}

/// Writes the payload of a writer's next record, and gives its head unless it fails.
pub trait Filler {
    fn fill(self, writer: &mut Writer, payload: &mut [u8]) -> Option<Head>;
}

impl<F: FnOnce(&mut [u8]) -> Option<Head>> Filler for F {
    #[inline(always)]
    fn fill(self, _: &mut Writer, payload: &mut [u8]) -> Option<Head> {
        self(payload)
    }
}

/// Bytes of which as many as fit are copied, in the way that suits the ring.
pub struct Ready<'a>(pub Head, pub RawSpan<'a>);

impl Filler for Ready<'_> {
    #[inline(always)]
    fn fill(self, Writer { ring, stores, .. }: &mut Writer, payload: &mut [u8]) -> Option<Head> {
        let trial = &ring.header().writer.trial;
        stores.copy(trial, ring.position, self.1.part(0..payload.len()), payload);
        Some(self.0)
    }
}

pub struct Writer {
    ring: Ring,
    /// The position at which the ring is full, as last heard.
    limit: u64,
    /// Whether it has written since it was last warmed for an answer.
    is_in_burst: bool,
    stores: Stores,
}

impl Writer {
    /// Lays a ring out in zeroed memory. `capacity` is a power of two, of at least 16 KiB.
    pub fn new(mapping: Mapping, capacity: usize) -> Result<Self> {
        assert!(fits(&mapping, capacity));
        // A position is never zero, which fresh memory holds, and is centuries away from overflow.
        let position = (u64::from_ne_bytes(host::random()?) >> 2 | 1 << 62) & !(LINE as u64 - 1);
        // The first records share the header's page, so a link that is little used takes only that.
        let position = position & !(capacity as u64 - FIRST_PLACES);
        let ring = Ring { mapping, mask: (capacity - LINE) as u64, position };
        ring.header().setup.label.write(MAGIC, ring.mapping.length());
        ring.header().setup.capacity.store(capacity as u64, Relaxed);
        ring.header().setup.start.store(position, Relaxed);
        ring.header().consumed.store(position, Relaxed);
        Ok(Self {
            ring,
            limit: position + capacity as u64,
            is_in_burst: false,
            stores: Stores::default(),
        })
    }

    pub fn mapping(&self) -> &Mapping {
        &self.ring.mapping
    }

    #[inline(always)]
    pub fn header(&self) -> &Header {
        self.ring.header()
    }

    pub fn position(&self) -> u64 {
        self.ring.position
    }

    /// Returns the position before which the reader is done with records and their blocks.
    #[inline(always)]
    pub fn consumed(&self) -> u64 {
        // The acquire pairs with `Reader::publish`, so that its reads precede our next writes.
        self.header().consumed.load(Acquire).min(self.ring.position)
    }

    #[inline(always)]
    pub fn has_room(&mut self, bytes: u64) -> bool {
        self.ring.position + bytes <= self.limit || self.finds_room(bytes)
    }

    #[inline(always)]
    fn finds_room(&mut self, bytes: u64) -> bool {
        self.limit = self.consumed() + self.ring.capacity();
        self.ring.position + bytes <= self.limit
    }

    /// Writes a record with its payload, unless there is no room or `fill` gives no head.
    #[inline(always)]
    pub fn write(&mut self, length: usize, fill: impl Filler) -> bool {
        let (offset, size) = extent(length);
        if length > LONGEST_PAYLOAD || !self.has_room(size) {
            return false;
        }
        let (place, position) = (self.ring.place(), self.ring.position);
        // SAFETY: the longest record fits at any place, and the reader has given this space back.
        let (record, payload) = unsafe {
            (
                &*place.cast::<RecordHead>(),
                std::slice::from_raw_parts_mut(place.add(offset), length),
            )
        };
        let Some(head) = fill.fill(self, payload) else { return false };
        record.commit(position, head, 0, length);
        self.ring.position = position + size;
        // Stores leave in order, so few lines would otherwise be on their way from the reader at once.
        if std::mem::replace(&mut self.is_in_burst, true) && length <= LONGEST_HINTED {
            let ahead = place.wrapping_add(LINE + RECORDS_AHEAD * size as usize);
            (0..size as usize / LINE)
                .for_each(|line| cache::will_write(ahead.wrapping_add(line * LINE)));
        }
        true
    }

    /// Writes a record whose payload lies in a block. There must be room for a line.
    pub fn write_reference(&mut self, head: Head, block: u8, length: usize) {
        self.ring.record().commit(self.ring.position, head, block + 1, length);
        self.ring.position += LINE as u64;
    }

    /// Starts to take the next record's lines from the reader, for a record that may follow soon.
    #[inline(always)]
    pub fn warm(&mut self, length: usize) {
        self.is_in_burst = false;
        cache::will_write(self.ring.place());
        self.ring.hint_payload(length, cache::will_write);
    }

    /// Whether the reader will find the record just written without being told.
    #[inline(always)]
    pub fn is_polled(&self) -> bool {
        // This pairs with the `membarrier` of a reader that stops polling: we see the flag cleared,
        // or it sees the record.
        compiler_fence(SeqCst);
        self.header().polled.load(Relaxed) != 0
    }
}

/// Where a record's payload is.
pub enum Payload<'a> {
    Here(RawSpan<'a>),
    /// The block's number and the length, both unchecked.
    Block(u8, usize),
    Impossible,
}

pub struct Reader {
    ring: Ring,
    /// The position past which the writer should hear of the space.
    publish_at: u64,
}

impl Reader {
    /// Takes a ring that a peer has laid out.
    pub fn adopt(mapping: Mapping) -> Result<Self> {
        let setup = &Header::of(&mapping).setup;
        setup.label.check(MAGIC, mapping.length())?;
        let (position, capacity) = (setup.start.load(Relaxed), setup.capacity.load(Relaxed));
        if !fits(&mapping, capacity as usize)
            || !position.is_multiple_of(LINE as u64)
            || position >> 62 != 1
        {
            return Err(damaged());
        }
        let ring = Ring { mapping, mask: capacity - LINE as u64, position };
        Ok(Self { ring, publish_at: position + capacity / 4 })
    }

    pub fn mapping(&self) -> &Mapping {
        &self.ring.mapping
    }

    #[inline(always)]
    pub fn header(&self) -> &Header {
        self.ring.header()
    }

    pub fn position(&self) -> u64 {
        self.ring.position
    }

    /// Returns the most records that the ring can hold.
    pub fn most_records(&self) -> usize {
        self.ring.capacity() as usize / LINE
    }

    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        // The acquire pairs with `RecordHead::commit`.
        self.ring.record().position.load(Acquire) == self.ring.position
    }

    /// Fetches the lines where a payload of this length would be, so that it crosses with its
    /// header and not after it.
    #[inline(always)]
    pub fn look_ahead(&self, length: usize) {
        self.ring.hint_payload(length, cache::will_read);
    }

    /// Returns the next record, if it is ready and takes one line. The caller then advances by a line.
    #[inline(always)]
    pub fn peek_line(&self) -> Option<(Head, RawSpan<'_>)> {
        // These are loaded first, so that the acquire below does not have them loaded again.
        let (place, position) = (self.ring.place(), self.ring.position);
        // SAFETY: the place is an aligned line of the mapping, and a record is all atomics. The
        // payload lies in the same line, which the writer leaves alone until `advance`.
        unsafe {
            let record = &*place.cast::<RecordHead>();
            if record.position.load(Acquire) != position {
                return None;
            }
            let form = record.form.load(Relaxed);
            // A block's number makes this too long as well.
            let length = (form >> 8) as usize;
            if length > BESIDE_HEAD {
                return None;
            }
            Some((record.head(form), RawSpan::new(place.add(size_of::<RecordHead>()), length)))
        }
    }

    /// Returns the next record, which must be ready, and its size for [`Self::advance`].
    #[inline(always)]
    pub fn peek(&self) -> (Head, Payload<'_>, u64) {
        let record = self.ring.record();
        let form = record.form.load(Relaxed);
        let head = record.head(form);
        let length = (form >> 8) as u32 as usize;
        if let Some(block) = ((form >> 40) as u8).checked_sub(1) {
            return (head, Payload::Block(block, length), LINE as u64);
        } else if length > LONGEST_PAYLOAD {
            return (head, Payload::Impossible, 0);
        }
        let (offset, size) = extent(length);
        // SAFETY: the longest record fits at any place, and stays until `advance`.
        let payload = unsafe { RawSpan::new(self.ring.place().add(offset), length) };
        (head, Payload::Here(payload), size)
    }

    /// Has `read` take the next record's payload, which has this length.
    #[inline(always)]
    pub fn read<R>(&self, length: usize, read: impl FnOnce() -> R) -> R {
        self.header().writer.trial.read(self.ring.position, length, read)
    }

    /// Returns whether it is time to [`Self::publish`].
    #[inline(always)]
    pub fn advance(&mut self, size: u64) -> bool {
        self.ring.position += size;
        self.ring.position >= self.publish_at
    }

    pub fn publish(&mut self) {
        // The release pairs with `Writer::consumed`.
        self.header().consumed.store(self.ring.position, Release);
        self.publish_at = self.ring.position + self.ring.capacity() / 4;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use memoffset::offset_of;

    fn pair() -> (Writer, Reader) {
        let mapping = Mapping::anonymous(SMALLEST + OVERHEAD).unwrap();
        (Writer::new(mapping.clone(), SMALLEST).unwrap(), Reader::adopt(mapping).unwrap())
    }

    fn write(writer: &mut Writer, number: u64, length: usize) -> bool {
        writer.write(length, |payload: &mut [u8]| {
            payload.fill(number as u8);
            Some(Head { kind: number as u8, words: [number, !number] })
        })
    }

    fn read(reader: &mut Reader, number: u64, length: usize) {
        let (head, Payload::Here(payload), size) = reader.peek() else { panic!("no payload") };
        assert_eq!(head, Head { kind: number as u8, words: [number, !number] });
        assert_eq!(payload.to_vec(), vec![number as u8; length]);
        if reader.advance(size) {
            reader.publish();
        }
    }

    #[test]
    fn layout_is_pinned() {
        let offsets = [
            offset_of!(Header, polled),
            offset_of!(Header, consumed),
            offset_of!(Header, writer),
            offset_of!(Header, claims),
            offset_of!(Header, handshake),
        ];
        assert_eq!(
            (offsets, size_of::<Header>(), size_of::<RecordHead>()),
            ([128, 256, 384, 512, 1024], 1536, 32)
        );
    }

    #[test]
    fn a_full_ring_refuses_and_an_emptied_one_takes_the_longest_record() {
        let (mut writer, mut reader) = pair();
        for length in (0..=LONGEST_PAYLOAD).step_by(31).chain([32, 33, 64, 65, LONGEST_PAYLOAD]) {
            let count = (0..).take_while(|&number| write(&mut writer, number, length)).count();
            assert!(count > 0 && count as u64 * extent(length).1 <= SMALLEST as u64);
            for number in 0..count {
                assert!(reader.is_ready());
                read(&mut reader, number as u64, length);
            }
            assert!(!reader.is_ready());
        }
        assert!(!write(&mut writer, 0, LONGEST_PAYLOAD + 1));
    }

    #[test]
    fn two_threads_agree_over_many_laps() {
        let (mut writer, mut reader) = pair();
        let length = |number: u64| (number * number % 701) as usize;
        std::thread::scope(|scope| {
            scope.spawn(move || {
                for number in 0..50_000 {
                    while !write(&mut writer, number, length(number)) {
                        std::thread::yield_now();
                    }
                }
            });
            for number in 0..50_000 {
                while !reader.is_ready() {
                    std::thread::yield_now();
                }
                read(&mut reader, number, length(number));
            }
        });
    }

    #[test]
    fn wild_values_from_the_peer_are_contained() {
        let (mut writer, reader) = pair();
        writer.ring.record().commit(0, Head { kind: 1, words: [0, 0] }, 0, LONGEST_PAYLOAD + 1);
        assert!(matches!(reader.peek().1, Payload::Impossible));
        reader.header().consumed.store(u64::MAX, Relaxed);
        assert!(!writer.has_room(SMALLEST as u64 + 64));
    }
}
