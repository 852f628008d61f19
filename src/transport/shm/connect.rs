//! Sets a link up.
//!
//! Each side sends one hello, with its outbound ring and its station, on any socket that joins the
//! two. So a first message needs no answer, and two sides that dial at once have nothing to settle.

use super::cma::Access;
use super::lending::Loan;
use super::link::{Inbound, Link};
use super::ring::{Reader, Writer};
use super::station::{BELLS, Station};
use super::{Shm, Token};
use crate::base::{ErrorKind, PeerId, Result};
use crate::sys::log::Level;
use crate::sys::poller::Watched;
use crate::sys::{process, refused, socket, yama};
use crate::transport::Sink;
use crate::transport::stall::Stall;
use crate::wire::address::{Address, Identity, WorkerId};
use crate::wire::call::other_alias;
use crate::wire::entries::ShmEntry;
use crate::wire::hello::Hello;
use crate::wire::refusal::Refusal;
use rustix::fd::{AsFd, OwnedFd};
use rustix::io::Errno;
use rustix::net::SocketAddrUnix;
use std::sync::atomic::Ordering::Relaxed;
use zerocopy::IntoBytes;

/// The first links get longer rings; the rest keep memory low where there are many peers.
const ROOMY_LINKS: usize = 16;
const ROOMY_RING: usize = 64 << 10;
const LEAN_RING: usize = 32 << 10;
/// Packets taken from one socket, and connections from the listener, in one tick.
const MOST_PACKETS: usize = 1024;
const MOST_NEWCOMERS: usize = 64;

pub fn socket_of(worker: &WorkerId) -> rustix::io::Result<SocketAddrUnix> {
    let name = format!("tagwire-{:032x}", u128::from_be_bytes(*worker));
    SocketAddrUnix::new_abstract_name(name.as_bytes())
}

/// What a socket holds, apart from knocks.
pub(super) enum Heard {
    Nothing,
    End,
    /// It stays queued until it is discarded.
    Hello(Hello, [OwnedFd; 2]),
    Loan(Loan),
    Refusal(String),
    Nonsense(&'static str),
}

pub(super) fn listen_to(socket: impl AsFd + Copy, own: &Identity, stall: &mut Stall) -> Heard {
    for _ in 0..MOST_PACKETS {
        match socket::peek(socket) {
            Err(Errno::AGAIN) => return Heard::Nothing,
            // A reset is reported ahead of what is still queued.
            Err(Errno::CONNRESET | Errno::INTR) => {}
            Ok((bytes, files)) if bytes.len() == Loan::BYTES => {
                socket::discard(socket);
                return Heard::Loan(Loan::new(&bytes, files));
            }
            Err(errno) | Ok((_, Err(errno))) => {
                stall.lack(refused("take a peer's shared memory")(errno));
                return Heard::Nothing;
            }
            Ok((bytes, _)) if bytes.is_empty() => return Heard::End,
            Ok((bytes, _)) if bytes.len() == 1 => socket::discard(socket),
            Ok((bytes, Ok(files))) => {
                if let Some(why) = Refusal::read(&bytes) {
                    socket::discard(socket);
                    return Heard::Refusal(why);
                }
                return match (Hello::check(&bytes, own), files.try_into()) {
                    (Ok(hello), Ok(files)) => Heard::Hello(hello, files),
                    (Ok(_), Err(_)) => Heard::Nonsense("its handshake came without its memory"),
                    (Err(why), _) => Heard::Nonsense(why),
                };
            }
        }
    }
    stall.retry_later();
    Heard::Nothing
}

pub(super) fn adopt(hello: &Hello, [ring, station]: [OwnedFd; 2]) -> Result<Inbound> {
    Ok(Inbound {
        reader: Reader::adopt(ring)?,
        station: Station::adopt(station)?,
        bell: hello.bell.get() as usize,
    })
}

impl Shm {
    /// Fails only for want of this process's own resources, and can then be tried again.
    pub fn open(&mut self, peer: PeerId, address: &Address, alias: WorkerId) -> Result<()> {
        if self.link(peer).is_some() {
            return Ok(());
        }
        let mut link = Link::new(
            peer,
            address.identity,
            address.entry().and_then(|it: ShmEntry| it.node()),
            alias,
        );
        link.is_in_folder = self.folder.as_ref().is_some_and(|folder| folder.leads_to(address));
        if link.identity.id == self.identity.id {
            let (writer, file) = self.create_ring(&link)?;
            let station = Station::adopt(&self.station_file)?;
            link.inbound =
                Some(Inbound { reader: Reader::adopt(file)?, station, bell: peer.index() });
            link.writer = Some(writer);
            link.access = match self.allowed.own {
                true => Access::Own,
                false => Access::Denied("TAGWIRE_TRANSPORTS leaves out self".into()),
            };
            self.log_path(&link);
        } else {
            self.greet(&mut link)?;
        }
        self.put(link);
        Ok(())
    }

    fn log_path(&self, link: &Link) {
        self.log.line(
            Level::Info,
            format_args!("path to {} is {}", link.identity.name(), self.knem.path(link)),
        );
    }

    fn create_ring(&self, link: &Link) -> Result<(Writer, OwnedFd)> {
        let capacity = if link.peer.index() < ROOMY_LINKS { ROOMY_RING } else { LEAN_RING };
        let (writer, file) = Writer::create(capacity, link.node)?;
        writer.header().writer.enrolled.store(self.enrolled.into(), Relaxed);
        Ok((writer, file))
    }

    /// Gets this side's hello as far on its way as the kernel allows now.
    fn greet(&mut self, link: &mut Link) -> Result<()> {
        if link.writer.is_some() || link.ending.is_some() {
            return Ok(());
        }
        let (writer, ring) = link.unsent.take().map_or_else(|| self.create_ring(link), Ok)?;
        if link.sockets.is_empty() {
            self.dial(link)?;
        }
        // The peer makes its trial read as soon as it has the hello.
        if self.allowed.cma && self.names_ptracer {
            yama::admit(link.pid);
        }
        self.knem.announce(Some(&writer), &link.access);
        let probe = if self.allowed.cma { self.probe.as_ptr() as u64 } else { 0 };
        let hello = Hello::new(
            self.identity,
            &link.identity,
            probe,
            (link.peer.index() % BELLS) as u32,
            link.alias,
            self.node,
        );
        let files = [ring.as_fd(), self.station_file.as_fd()];
        match link
            .sockets
            .first()
            .map_or(Err(Errno::AGAIN), |to| socket::send(to, hello.as_bytes(), &files))
        {
            Ok(()) => {
                link.writer = Some(writer);
                self.in_flight.relieve();
            }
            // The socket's own event tells of its end.
            Err(Errno::PIPE | Errno::CONNRESET) => {}
            Err(errno @ Errno::TOOMANYREFS) if !self.in_flight.endure(&self.log) => {
                link.refuse(&refused("send a handshake")(errno));
            }
            Err(Errno::AGAIN | Errno::INTR | Errno::TOOMANYREFS) => {
                link.unsent = Some((writer, ring));
                self.stall.retry_later();
            }
            Err(errno) => return Err(refused("send a handshake")(errno)),
        }
        Ok(())
    }

    fn dial(&mut self, link: &mut Link) -> Result<()> {
        let address = match self.folder.as_ref().filter(|_| link.is_in_folder) {
            Some(folder) => folder.socket_of(&link.identity.id),
            None => socket_of(&link.identity.id),
        };
        match address.and_then(|address| socket::connect(&address)) {
            Ok(socket) if socket::peer_of_same_user(&socket).is_some() => {
                let socket = self.poller.watch(socket, Token::Link(link.peer.index()).bits())?;
                self.attach(link, socket)?;
            }
            Ok(_) | Err(Errno::ACCESS) => link.mourn(
                ErrorKind::Unreachable,
                "belongs to another user, and shares no memory with this one",
            ),
            Err(Errno::CONNREFUSED | Errno::NOENT) => {
                link.mourn(ErrorKind::PeerLost, "does not answer: it has ended");
            }
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(errno) => return Err(refused("open a socket")(errno)),
        }
        Ok(())
    }

    /// Gives a link a socket, and starts to watch the process behind it.
    fn attach(&mut self, link: &mut Link, socket: Watched) -> Result<()> {
        link.pid = socket::peer_of_same_user(&socket).unwrap_or(0);
        link.sockets.push(socket);
        // A forked child can keep the socket open. Before Linux 5.3 the socket is all there is.
        match link.pidfd.is_none().then(|| process::watch(link.pid)) {
            Some(Ok(pidfd)) => {
                link.pidfd = Some(self.poller.watch(pidfd, Token::Link(link.peer.index()).bits())?)
            }
            Some(Err(Errno::SRCH)) => link.mourn(ErrorKind::PeerLost, "has ended"),
            Some(Err(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM))) => {
                return Err(refused("watch a peer")(errno));
            }
            _ => {}
        }
        Ok(())
    }

    /// Completes a link with what the peer's hello brought.
    pub(super) fn welcome(&mut self, link: &mut Link, hello: &Hello, inbound: Inbound) {
        if link.inbound.is_some() || hello.sender.id != link.identity.id {
            return link.reject("it sent a second handshake, or another worker's");
        }
        link.inbound = Some(inbound);
        link.access = link.try_access(self.allowed.cma, hello.probe.get());
        self.knem.announce(link.writer.as_ref(), &link.access);
        self.log_path(link);
    }

    /// Reads a link's sockets, checks on its process, and sends its hello if that is still owed.
    pub(super) fn attend(&mut self, index: usize) {
        let Some(mut link) = self.links.get_mut(index).and_then(Option::take) else { return };
        // First, so that all that a dead process sent is there to be read below.
        let mut ended = link.pidfd.as_ref().is_some_and(Watched::is_readable);
        let (mut at, mut packets) = (0, 0);
        while let Some(socket) = link.sockets.get(at) {
            match listen_to(socket, &self.identity, &mut self.stall) {
                Heard::Nothing => {}
                Heard::End => ended = true,
                Heard::Loan(_) | Heard::Refusal(_) if packets == MOST_PACKETS => {
                    link.reject("it lent memory unasked")
                }
                Heard::Nonsense(why) => link.reject(why),
                Heard::Refusal(why) => {
                    (link.refusal, packets) = (Some(why), packets + 1);
                    continue;
                }
                Heard::Hello(..) if link.rejected => {}
                Heard::Loan(loan) => {
                    // One that is still here was of a region that was destroyed before its grant.
                    (link.loan, packets) = (Some(loan), packets + 1);
                    continue;
                }
                Heard::Hello(hello, files) => match adopt(&hello, files) {
                    Ok(inbound) => {
                        socket::discard(socket);
                        self.welcome(&mut link, &hello, inbound);
                        continue;
                    }
                    Err(error) if error.kind() == ErrorKind::Resource => self.stall.lack(error),
                    Err(error) => link.reject(error),
                },
            }
            at += 1;
        }
        if let Some(why) =
            link.refusal.take_if(|_| ended || link.inbound.is_some()).filter(|_| ended)
        {
            link.mourn(ErrorKind::Resource, &format!("refused the connection: {why}"));
        } else if ended {
            link.mourn(
                ErrorKind::PeerLost,
                "is gone: its process ended, or it destroyed its worker",
            );
        }
        if let Err(error) = self.greet(&mut link) {
            self.stall.lack(error);
        }
        // A peer that does not have this side's station yet knocks instead of ringing.
        if link.is_ready() {
            self.station.ring(index);
        }
        self.put(link);
    }

    /// Takes new connections, and the hellos on those that have not said who they are.
    pub(super) fn admit(&mut self, sink: &mut dyn Sink) {
        self.backlogged = false;
        if let Err(error) = (0..self.listeners.len()).try_for_each(|at| self.accept_all(at)) {
            self.stall.lack(error);
        }
        for socket in std::mem::take(&mut self.strangers) {
            let refusal = match listen_to(&socket, &self.identity, &mut self.stall) {
                Heard::Nothing => {
                    self.strangers.push(socket);
                    continue;
                }
                Heard::End => continue,
                Heard::Nonsense(why) => why.into(),
                Heard::Loan(_) | Heard::Refusal(_) => "it sent no handshake".into(),
                Heard::Hello(hello, files) => match adopt(&hello, files) {
                    Ok(inbound) => {
                        socket::discard(&socket);
                        self.join(socket, &hello, inbound, sink);
                        continue;
                    }
                    Err(error) if error.kind() == ErrorKind::Resource => {
                        self.stall.lack(error);
                        self.strangers.push(socket);
                        continue;
                    }
                    Err(error) => error.to_string(),
                },
            };
            self.log.line(Level::Warn, format_args!("dropped a local connection: {refusal}"));
            socket::hang_up(socket);
        }
    }

    fn accept_all(&mut self, listener: usize) -> Result<()> {
        let listener = &self.listeners[listener];
        for _ in 0..MOST_NEWCOMERS {
            let Some(socket) = listener.accept()? else { return Ok(()) };
            if socket::peer_of_same_user(&socket).is_some() {
                self.strangers.push(self.poller.watch(socket, Token::Newcomers.bits())?);
            } else {
                self.log.line(Level::Warn, "dropped a local connection from another user");
            }
        }
        self.backlogged = true;
        self.stall.retry_later();
        Ok(())
    }

    /// Takes the link of a hello's sender out of the table, or makes one. `None` where that worker
    /// may not connect.
    pub(super) fn link_for(&mut self, hello: &Hello, sink: &mut dyn Sink) -> Option<Link> {
        let alias = Some(hello.alias).filter(|&alias| alias != [0; 16]);
        if hello.sender.id == self.identity.id {
            return None;
        }
        let peer = sink.admit(hello.sender, alias)?;
        let existing = self.links.get_mut(peer.index()).and_then(Option::take);
        existing.or_else(|| {
            Some(Link::new(
                peer,
                hello.sender,
                hello.node(),
                alias.map(other_alias).unwrap_or_default(),
            ))
        })
    }

    fn join(&mut self, socket: Watched, hello: &Hello, inbound: Inbound, sink: &mut dyn Sink) {
        let Some(mut link) = self.link_for(hello, sink) else {
            return socket::hang_up(socket);
        };
        let peer = link.peer;
        let renamed = socket.rename(Token::Link(peer.index()).bits());
        if let Err(error) = self.attach(&mut link, socket).and(renamed) {
            self.log.line(
                Level::Warn,
                error.within(format_args!(
                    "only the socket of {} tells of its end",
                    link.identity.name()
                )),
            );
        }
        self.welcome(&mut link, hello, inbound);
        self.put(link);
        self.attend(peer.index());
    }
}
