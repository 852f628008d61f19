//! Safe code cannot reach undefined behaviour through regions, packers or keys.

mod common;

use common::*;
use std::sync::Arc;
use tagwire::internals::packed_rkey::PackedRkey;
use tagwire::*;

/// Changes the region that it is being given, and notes whether its slice changed with it.
struct Meddler {
    region: Arc<Region>,
    saw_a_change: bool,
}

impl Meddler {
    fn meddle(&mut self, bytes: &[u8]) -> bool {
        let before = bytes.to_vec();
        let changed: Vec<u8> = contents(&self.region).iter().map(|byte| !byte).collect();
        self.region.write(0, &changed).unwrap();
        self.saw_a_change |= std::hint::black_box(bytes) != before;
        true
    }
}

impl Packer for Meddler {
    fn pack(&mut self, _: usize, into: &mut [u8]) -> bool {
        self.meddle(into)
    }

    fn unpack(&mut self, _: usize, from: &[u8]) -> bool {
        self.meddle(from)
    }
}

#[test]
fn a_packer_gets_slices_that_nothing_else_can_change() {
    limited(|| {
        let link = Link::new(Path::Shm, Memory::Allocated, "auto");
        let (region, remote) = link.expose(64);
        let data =
            Packed { length: 64, packer: Meddler { region: region.into(), saw_a_change: false } };
        let data = link.get(remote.at(0), data).unwrap();
        assert!(!link.put(remote.at(0), data).unwrap().packer.saw_a_change);
    });
}

#[test]
fn a_key_with_an_edited_length_reaches_nothing_past_its_region() {
    const LENGTH: usize = 4096;
    on_each_link(|link| {
        let region = link.memory.expose(&link.target, LENGTH);
        let mut key = PackedRkey::decode(&region.key(Rights::ALL).unwrap()).unwrap();
        key.length = 1 << 30;
        let remote = link.to.open(&key.encode()).unwrap();
        link.put(remote.at(0), vec![1u8; LENGTH]).unwrap();
        for length in [8, 1000, LARGE] {
            let past = || remote.at(LENGTH as u64);
            assert_eq!(kind(link.put(past(), vec![2u8; length])), ErrorKind::OutOfBounds);
            assert_eq!(kind(link.get(past(), vec![2u8; length])), ErrorKind::OutOfBounds);
        }
        assert_eq!(contents(&region), [1; LENGTH]);
    });
}
