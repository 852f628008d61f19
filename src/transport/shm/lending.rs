//! Passes the memory of an allocated region to a peer: a packet with a ticket and a descriptor.

use super::Shm;
use crate::base::{Error, ErrorKind, PeerId, Result};
use crate::memory::Area;
use crate::sys::log::Level;
use crate::sys::robust::RobustFutex;
use crate::sys::{refused, socket};
use crate::transport::Sharing;
use rustix::fd::OwnedFd;
use rustix::io::Errno;

pub struct Loan {
    ticket: Vec<u8>,
    files: rustix::io::Result<Vec<OwnedFd>>,
}

impl Loan {
    pub const BYTES: usize = size_of::<u64>();

    pub fn new(packet: &[u8], files: rustix::io::Result<Vec<OwnedFd>>) -> Self {
        Self { ticket: packet.into(), files }
    }

    fn map(self, ticket: u64, length: usize) -> Result<Area> {
        match &self.files.map_err(refused("take its descriptor"))?[..] {
            [file] if self.ticket == ticket.to_le_bytes() => Area::adopt(file, length),
            _ => Err(Error::new(ErrorKind::Protocol, "it lent other memory")),
        }
    }
}

impl Shm {
    pub fn lend(&mut self, peer: PeerId, ticket: u64, area: &Area) -> Sharing {
        let (Some(link), Some(file)) = (self.link(peer), area.file()) else {
            return Sharing::Unsupported;
        };
        // The hello comes first.
        let socket = link.sockets.first().filter(|_| link.writer.is_some());
        let send = |to| socket::send(to, &ticket.to_le_bytes(), &[file]);
        match socket.map_or(Err(Errno::AGAIN), send) {
            Ok(()) => {
                self.in_flight.relieve();
                Sharing::Shared
            }
            Err(Errno::TOOMANYREFS) if self.in_flight.endure(&self.log) => Sharing::Retry,
            Err(Errno::AGAIN | Errno::INTR) => Sharing::Retry,
            Err(_) => Sharing::Unsupported,
        }
    }

    pub fn borrow(&mut self, peer: PeerId, ticket: u64, length: usize) -> Option<Area> {
        self.attend(peer.index());
        let link = self.links.get_mut(peer.index())?.as_mut()?;
        let station = &link.inbound.as_ref()?.station;
        let owner = RobustFutex::new(station.mapping(), station.owner_word());
        let mapped = link.loan.take()?.map(ticket, length).map(|area| area.owned_by(owner));
        let name = link.identity.name();
        let warn = |error: &Error| {
            self.log.line(Level::Warn, format_args!("a region of {name} is not mapped: {error}"));
        };
        mapped.inspect_err(warn).ok()
    }
}
