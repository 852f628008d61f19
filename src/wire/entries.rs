//! The address entries of shared memory and of TCP.

use super::address::AddressEntry;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The most TCP entries that an address has.
pub const MOST_TCP_ENTRIES: usize = 32;

/// The device and the inode of a folder.
pub type FolderId = [U64; 2];

/// Where a worker's process holds its file of shared memory. It is only a hint: a peer checks what it
/// finds there, and has another way where it finds nothing.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct FileAddress {
    /// It is zero where it is unknown.
    pub pid_namespace: U64,
    pub pid: U32,
    pub descriptor: U32,
}

/// Says that the worker takes shared-memory connections.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ShmEntry {
    /// One more than the NUMA node, or zero.
    node: U32,
    /// Zeros where there is none.
    folder: FolderId,
    pub file: FileAddress,
}

impl AddressEntry for ShmEntry {
    const KIND: u16 = 1;
}

impl ShmEntry {
    pub fn new(node: Option<u32>, folder: Option<FolderId>, file: FileAddress) -> Self {
        let node = node.map_or(0, |node| node + 1).into();
        Self { node, folder: folder.unwrap_or_default(), file }
    }

    /// The NUMA node on which the worker wants the rings that it reads.
    pub fn node(&self) -> Option<u32> {
        self.node.get().checked_sub(1)
    }

    /// The folder in which it also listens, for peers in other network namespaces.
    pub fn folder(&self) -> Option<FolderId> {
        (self.folder != FolderId::default()).then_some(self.folder)
    }
}

/// A socket address on which the worker listens. Whether it leads there from a given peer is for
/// the handshake to prove.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct TcpEntry {
    /// IPv6, or IPv4 mapped into it.
    address: [u8; 16],
    port: U16,
    /// Higher for a faster device.
    pub merit: U32,
    /// One where the worker's settings let TCP carry nothing but the wire-up of another transport.
    pub is_for_wireup: u8,
}

impl AddressEntry for TcpEntry {
    const KIND: u16 = 2;
}

impl TcpEntry {
    pub fn new(at: SocketAddr, merit: u32) -> Self {
        let address = match at.ip() {
            IpAddr::V4(narrow) => narrow.to_ipv6_mapped().octets(),
            IpAddr::V6(wide) => wide.octets(),
        };
        Self { address, port: at.port().into(), merit: merit.into(), is_for_wireup: 0 }
    }

    pub fn socket_address(&self) -> SocketAddr {
        SocketAddr::new(Ipv6Addr::from(self.address).to_canonical(), self.port.get())
    }
}
