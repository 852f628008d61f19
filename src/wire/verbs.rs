//! The address entry of verbs, its wire-up messages, and what goes over its queue pairs.
//!
//! Each side sends three wire-up messages: [`OFFER`], [`CONNECTED`] and [`PROVEN`]. A message's first
//! word is its step.

use super::address::AddressEntry;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Says that the worker has RDMA ports, and of which link layers.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct VerbsEntry {
    pub has_infiniband: u8,
    pub has_ethernet: u8,
}

impl AddressEntry for VerbsEntry {
    const KIND: u16 = 3;
}

/// The kind of the rkeys that hold a [`VerbsRkey`].
pub const RKEY_KIND: u8 = 3;

/// A frame of this kind is empty and is not handed over. It is there to be acknowledged, or to
/// bring credits.
pub const SIGNALLED: u8 = 0x7f;

/// The payload starts with as many [`ExpectedPacket`] as the upper half of the second word says. It
/// then has a [`PortOffer`] for each port, unless that word has [`HAS_NO_PORT`].
pub const OFFER: u64 = 1;
/// No port could be opened, and the rest of the payload is a text that says why.
pub const HAS_NO_PORT: u64 = 2;
/// The second word has a bit for each of [`rails`] whose pairs are ready for the peer's.
pub const CONNECTED: u64 = 2;
/// The second word has a bit for each rail that has carried a trial read of a full packet.
pub const PROVEN: u64 = 3;

pub const MOST_PORTS: usize = 4;

/// The bytes that a receive has room for, with its [`FrameHeader`].
pub const BUFFER_BYTES: usize = 8 << 10;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct FrameHeader {
    pub words: [U64; 2],
    pub kind: u8,
    pub reserved: [u8; 3],
    /// Its sender has received so many frames on this connection.
    pub taken: U32,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct PortOffer {
    pub gid: [u8; 16],
    /// The pair for frames, and the pair for reads, writes and atomics.
    pub pairs: [U32; 2],
    /// The number of each pair's first packet.
    pub first_packet: U32,
    pub lid: U16,
    /// The MTU is 128 bytes times two to this power.
    pub mtu: u8,
    pub reads: u8,
    pub is_ethernet: u8,
    pub needs_global_route: u8,
    /// The address and the rkey of a byte that holds [`MARKER`]. A side that exits reads it over the
    /// pair for frames, to learn that those have arrived. A trial reads the bytes from there on.
    pub marker_address: U64,
    pub marker_key: U32,
    /// The peer may send so many frames beyond those that it knows to be taken.
    pub window: U16,
}

impl PortOffer {
    /// A port that could make no queue pairs keeps its place in an offer, as zeros.
    fn has_pairs(&self) -> bool {
        self.pairs[0] != 0
    }
}

/// How far the peer's RDMA had come on one rail of the connection that has just failed. They come in
/// the rails' order, since a pair's number is unique only within its HCA.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ExpectedPacket {
    pub pair: U32,
    pub packet: U32,
}

pub const MARKER: u8 = 1;

/// A write has taken effect only once a read behind it on the same pair has completed.
pub const READ_BACK: u32 = 1 << 31;

/// The body of an rkey that verbs has made.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct VerbsRkey {
    pub address: U64,
    pub length: U64,
    /// These are libibverbs's access flags, and [`READ_BACK`].
    pub access: U32,
    /// There is one for each port of the offer, in its order.
    pub keys: [U32; MOST_PORTS],
}

/// Matches the ports of two offers, so that both sides find the same list: each entry has an index
/// of ours and one of theirs. Ports whose addresses begin most alike go together.
pub fn rails(ours: &[PortOffer], theirs: &[PortOffer]) -> Vec<(usize, usize)> {
    if ours.as_bytes() > theirs.as_bytes() {
        return rails(theirs, ours).into_iter().map(|(theirs, ours)| (ours, theirs)).collect();
    }
    let mut candidates = Vec::new();
    for (left, own) in ours.iter().enumerate().filter(|it| it.1.has_pairs()) {
        for (right, other) in theirs
            .iter()
            .enumerate()
            .filter(|it| it.1.has_pairs() && it.1.is_ethernet == own.is_ethernet)
        {
            let differing = u128::from_be_bytes(own.gid) ^ u128::from_be_bytes(other.gid);
            // On InfiniBand, only the first half names the subnet.
            let differing = if own.is_ethernet != 0 { differing } else { differing >> 64 << 64 };
            candidates.push((differing.checked_ilog2(), left, right));
        }
    }
    candidates.sort();
    let mut rails: Vec<(usize, usize)> = Vec::new();
    for (_, left, right) in candidates {
        if rails.iter().all(|rail| rail.0 != left && rail.1 != right) {
            rails.push((left, right));
        }
    }
    rails
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::Ipv6Addr;
    use zerocopy::FromZeros;

    fn offers(ports: &[(&str, u8)]) -> Vec<PortOffer> {
        let offer = |&(gid, is_ethernet): &(&str, u8)| {
            let gid = gid.parse::<Ipv6Addr>().unwrap().octets();
            PortOffer { gid, is_ethernet, pairs: [2.into(), 3.into()], ..PortOffer::new_zeroed() }
        };
        ports.iter().map(offer).collect()
    }

    #[test]
    fn both_sides_pair_ports_of_one_network() {
        let ours = offers(&[
            ("::ffff:10.1.0.5", 1),
            ("fe80::9", 0),
            ("::ffff:10.2.0.5", 1),
            ("fe80::1", 0),
        ]);
        let theirs = offers(&[("::ffff:10.2.0.6", 1), ("::ffff:10.1.0.7", 1), ("fe80::2", 0)]);
        assert_eq!(rails(&ours, &theirs), [(1, 2), (0, 1), (2, 0)]);
        assert_eq!(rails(&theirs, &ours), [(2, 1), (1, 0), (0, 2)]);
        assert_eq!(rails(&ours[..1], &theirs[2..]), []);
    }

    #[test]
    fn a_port_without_pairs_hides_no_other() {
        let theirs = offers(&[("fe80::1", 0), ("fe80::2", 0)]);
        let ours = [PortOffer::new_zeroed(), offers(&[("fe80::3", 0)])[0]];
        assert_eq!((rails(&ours, &theirs), rails(&theirs, &ours)), (vec![(1, 0)], vec![(0, 1)]));
    }

    #[test]
    fn layouts_are_pinned() {
        let sizes = [size_of::<FrameHeader>(), size_of::<PortOffer>(), size_of::<VerbsRkey>()];
        assert_eq!(sizes, [24, 48, 36]);
    }
}
