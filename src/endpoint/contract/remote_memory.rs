//! The rules for a peer's memory. The first side of a pair is the origin, and the second the target.

use super::{Pair, frame, pattern};
use crate::base::{Blocks, PeerId, RawSpan, Rights};
use crate::endpoint::{Linux, Platform, Transports};
use crate::memory::{Area, Bytes, Copied, Data, Refused, Region};
use crate::transport::{Direction, PostStatus, Reach, Registration, RemoteAddress};
use crate::transport::{RemoteOp, SharedMemory};
use crate::wire::rkey::Rkey;

const LENGTH: usize = 300_000;
const ALL_RIGHTS: Rights = Rights::READ.union(Rights::WRITE).union(Rights::ATOMIC);

/// How the rules get memory on a platform.
pub trait TestMemory: Platform {
    fn region(&self, bytes: &[u8]) -> Self::Region;
    /// Gives all of a region as an operation's buffer, which must not outlast the region.
    fn buffer(region: &Self::Region) -> Self::Buffer;
    /// Withdraws a region from peers. Its bytes stay, to show whether any peer still writes them.
    fn destroy(region: &Self::Region);
    fn contents(region: &Self::Region) -> Vec<u8>;
}

impl TestMemory for Linux {
    fn region(&self, bytes: &[u8]) -> Area {
        let mut area = Area::allocate(bytes.len()).unwrap();
        RawSpan::from(bytes).copy_to(area.window(0, bytes.len()).unwrap());
        area
    }

    fn buffer(area: &Area) -> Data {
        // SAFETY: each rule keeps the area, and leaves it alone, until the operation has ended.
        unsafe { Bytes::new(area.start(), area.length()) }.into()
    }

    fn destroy(area: &Area) {
        area.retire();
    }

    fn contents(area: &Area) -> Vec<u8> {
        area.view(0, area.length()).unwrap().to_vec()
    }
}

/// A region of the target's that starts as `pattern(1, LENGTH)`.
struct Exposed<P: Platform> {
    rkey: Rkey,
    registration: Registration,
    region: P::Region,
}

impl<P: TestMemory> Pair<P> {
    fn region(&self, side: usize, bytes: &[u8]) -> P::Region {
        self.0[side].transports.platform.region(bytes)
    }

    fn expose(&mut self, rights: Rights) -> Exposed<P> {
        let region = self.region(1, &pattern(1, LENGTH));
        assert!(self.0[1].path().rkey_domain().is_some(), "the peer takes no rkeys");
        let (rkey, registration) = self.0[1].path().register_region(&region, rights).unwrap();
        Exposed { rkey, registration, region }
    }

    /// Does an operation on a buffer with these bytes, and leaves the buffer's contents in them.
    /// It gives `None` where the transport declines. The target takes no part.
    fn operate(
        &mut self,
        op: RemoteOp,
        bytes: &mut Vec<u8>,
        rkey: &Rkey,
        blocks: &[Blocks],
    ) -> Option<Copied> {
        let (region, began) = (self.region(0, bytes), std::time::Instant::now());
        let (origin, mut buffer) = (&mut self.0[0], P::buffer(&region));
        let mut status = PostStatus::Retry;
        let outcome = loop {
            assert!(began.elapsed() < super::PATIENCE, "{op:?} never ended");
            match &status {
                PostStatus::Retry => {
                    status = origin.path().post(op, Some(&mut buffer), rkey, blocks)
                }
                PostStatus::Pending(it) if it.outcome().is_some() => break it.outcome(),
                PostStatus::Pending(_) => {}
                PostStatus::Unsupported => break None,
            }
            origin.progress();
        };
        *bytes = P::contents(&region);
        outcome
    }

    /// Checks that an operation is declined or fails, changes nothing, and costs no frame.
    fn assert_refused(mut self, op: RemoteOp, target: &Exposed<P>, blocks: Blocks) {
        let mut bytes = vec![0; blocks.bytes()];
        assert_ne!(self.operate(op, &mut bytes, &target.rkey, &[blocks]), Some(Ok(())), "{op:?}");
        assert!(bytes.iter().all(|&byte| byte == 0), "a refused operation read the target");
        assert!(P::contents(&target.region) == pattern(1, LENGTH), "a refused operation wrote");
        for from in 0..2 {
            self.send(from, &frame(from, 100));
            self.expect(1 - from, &[frame(from, 100)]);
        }
    }
}

fn reads_and_writes_move_exactly_their_blocks<P: TestMemory>(mut pair: Pair<P>) {
    let (target, mut model) = (pair.expose(ALL_RIGHTS), pattern(1, LENGTH));
    let strided = Blocks { offset: 7, length: 30_000, count: 3, stride: 70_001 };
    let lists: [&[Blocks]; 5] = [
        &[Blocks::run(0, LENGTH)],
        &[Blocks::run(LENGTH - 1, 1)],
        &[Blocks::run(4093, 5000)],
        &[Blocks::run(900, 100), Blocks::run(3, 50)],
        &[strided],
    ];
    for (number, blocks) in lists.into_iter().enumerate() {
        let each =
            |it: &Blocks| (0..it.bytes()).map(|at| it.part(at, 1).offset).collect::<Vec<_>>();
        let offsets: Vec<_> = blocks.iter().flat_map(each).collect();
        let mut bytes = vec![0; offsets.len()];
        match pair.operate(RemoteOp::Read, &mut bytes, &target.rkey, blocks) {
            // A transport may leave short operations to frames, and no others.
            None if offsets.len() < LENGTH => continue,
            outcome => assert_eq!(outcome, Some(Ok(()))),
        }
        assert!(offsets.iter().map(|&at| model[at]).eq(bytes), "read {number} gave other bytes");
        let mut bytes = pattern(number + 2, offsets.len());
        assert_eq!(pair.operate(RemoteOp::Write, &mut bytes, &target.rkey, blocks), Some(Ok(())));
        offsets.iter().zip(bytes).for_each(|(&at, byte)| model[at] = byte);
        assert!(P::contents(&target.region) == model, "write {number} changed other bytes");
    }
}

fn an_atomic_fetches_the_old_word_or_does_nothing<P: TestMemory>(mut pair: Pair<P>) {
    let (target, mut model, mut old) = (pair.expose(ALL_RIGHTS), pattern(1, LENGTH), vec![0; 8]);
    let added = pair.operate(RemoteOp::Add(5), &mut old, &target.rkey, &[Blocks::run(16, 8)]);
    if let Some(outcome) = added {
        assert_eq!((outcome, &old[..]), (Ok(()), &model[16..24]));
        let new = u64::from_ne_bytes(old.try_into().unwrap()) + 5;
        model[16..24].copy_from_slice(&new.to_ne_bytes());
    }
    assert!(P::contents(&target.region) == model);
}

fn a_registered_buffer_can_be_read<P: TestMemory>(mut pair: Pair<P>) {
    let (region, mut bytes) = (pair.region(1, &pattern(3, LENGTH)), vec![0; LENGTH - 5]);
    // Shared memory declines where a copy by address is the better way.
    let Some((rkey, _registration)) = pair.0[1].path().register_buffer(&P::buffer(&region)) else {
        return assert!(pair.0[1].path().costs().shares_memory);
    };
    let read = pair.operate(RemoteOp::Read, &mut bytes, &rkey, &[Blocks::run(5, LENGTH - 5)]);
    assert!(read == Some(Ok(())) && bytes == pattern(8, LENGTH - 5));
}

fn an_rkey_ends_with_its_region<P: TestMemory>(mut pair: Pair<P>, op: RemoteOp) {
    let target = pair.expose(ALL_RIGHTS);
    pair.assert_refused(op, &target, Blocks::run(1, LENGTH));
}

fn a_stale_rkey_reaches_nothing<P: TestMemory>(mut pair: Pair<P>, op: RemoteOp) {
    let mut stale = pair.expose(ALL_RIGHTS);
    stale.registration = None;
    P::destroy(&stale.region);
    // An adapter may give the same key to the next registration.
    let next = pair.expose(ALL_RIGHTS);
    pair.assert_refused(op, &stale, Blocks::run(0, LENGTH));
    assert!(P::contents(&next.region) == pattern(1, LENGTH), "it reached a later region");
}

fn an_operation_ends_before_its_peer_is_lost<P: TestMemory>(mut pair: Pair<P>) {
    let (target, region) = (pair.expose(ALL_RIGHTS), pair.region(0, &vec![0; LENGTH]));
    let (mut buffer, mut status) = (P::buffer(&region), PostStatus::Retry);
    pair.until("it is posted", |[origin, _]| {
        let all = [Blocks::run(0, LENGTH)];
        status = origin.path().post(RemoteOp::Read, Some(&mut buffer), &target.rkey, &all);
        !matches!(status, PostStatus::Retry)
    });
    let PostStatus::Pending(completion) = status else { panic!("the read was declined") };
    pair.0[0].endpoints().disconnect(PeerId::first(0), crate::base::ErrorKind::Closed.into());
    pair.until("the peer is lost", |[origin, _]| origin.recorder.loss.is_some());
    assert!(completion.outcome().is_some(), "the buffer is still in use");
}

/// `open` makes two new workers, whose transport must take the rkeys of regions.
pub fn check_remote_memory<P: TestMemory>(open: impl Fn() -> [Transports<P>; 2]) {
    let pair = || Pair::connect(open(), 1);
    reads_and_writes_move_exactly_their_blocks(pair());
    an_atomic_fetches_the_old_word_or_does_nothing(pair());
    a_registered_buffer_can_be_read(pair());
    an_operation_ends_before_its_peer_is_lost(pair());
    for op in [RemoteOp::Read, RemoteOp::Write] {
        an_rkey_ends_with_its_region(pair(), op);
        a_stale_rkey_reaches_nothing(pair(), op);
    }
}

/// The fake leaves rights to the protocols, so this is for real transports alone.
pub(super) fn an_rkey_grants_only_its_rights(mut pair: Pair<Linux>) {
    let target = pair.expose(Rights::READ);
    pair.assert_refused(RemoteOp::Write, &target, Blocks::run(0, LENGTH));
}

/// A local peer needs no rkey, and a region's generation does the work of one.
pub(super) fn copies_by_address_end_with_the_region(mut pair: Pair<Linux>) {
    let peer = PeerId::first(0);
    pair.send(1, &frame(0, 8));
    pair.expect(0, &[frame(0, 8)]);
    if pair.0[0].transports.local.reach(peer) == Reach::None {
        return eprintln!("copies by address were not checked, since this machine forbids them");
    }
    let (ours, theirs) = (pair.region(0, &pattern(2, 100)), pair.region(1, &pattern(1, 200)));
    let place = theirs.address().unwrap();
    let mut copy = |direction, offset| {
        let remote =
            RemoteAddress { address: place.start + offset, generation: Some(place.generation) };
        pair.0[0].transports.local.copy(peer, direction, &mut Linux::buffer(&ours), 0..100, remote)
    };
    assert_eq!([copy(Direction::Outbound, 100), copy(Direction::Inbound, 0)], [Ok(()); 2]);
    assert_eq!(Linux::contents(&ours), pattern(1, 100));
    Linux::destroy(&theirs);
    assert_eq!([copy(Direction::Outbound, 100), copy(Direction::Inbound, 0)], [Err(Refused); 2]);
    assert_eq!(Linux::contents(&theirs), [pattern(1, 100), pattern(2, 100)].concat());
}
