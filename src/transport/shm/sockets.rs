//! A worker's Unix sockets, whose number does not depend on how many peers it has.
//!
//! A datagram socket takes the wake-ups of all peers, and tells them by its existence that the worker
//! lives. A listener takes descriptors from the peers that cannot open this worker's file through
//! /proc. Each of its connections carries one packet, and is then closed.

use super::folder::Folder;
use crate::base::{Error, ErrorKind, Result};
use crate::sys::clock::{self, MILLISECOND, SECOND};
use crate::sys::log::{Level, Log};
use crate::sys::poller::{Poller, Watched};
use crate::sys::process::Pid;
use crate::sys::refused;
use crate::sys::shortage::{Reserve, lacks_resources};
use crate::sys::socket::{self, Packet, Waker};
use crate::transport::acceptor::Acceptor;
use crate::wire::address::WorkerId;
use rustix::fd::{AsFd, OwnedFd};
use rustix::io::{self, Errno};
use rustix::net::SocketAddrUnix;
use std::path::Path;
use std::sync::Arc;

/// The tokens of the events.
pub const PACKETS: u64 = 0;
pub const WAKEUPS: u64 = 1;

/// One tick takes at most so many connections or wake-ups from a socket.
const BATCH: usize = 8192;
const WAKEUP_SUFFIX: &str = ".wake";
/// A wait for room under the limit on descriptors in flight is reported after this time.
const QUIET_WAIT: u64 = 2 * SECOND;
/// It is given up after far longer than a shortage of this process's own descriptors, since the cause
/// is often a peer that is only busy, and has not taken those sent to it.
const LONGEST_WAIT: u64 = 60 * SECOND;

fn abstract_address(worker: &WorkerId, suffix: &str) -> SocketAddrUnix {
    let name = format!("tagwire-{:032x}{suffix}", u128::from_be_bytes(*worker));
    SocketAddrUnix::new_abstract_name(name.as_bytes()).expect("the name is short")
}

/// The wait for room under the limit on a user's descriptors in flight, over all of that user's
/// processes.
#[derive(Default)]
struct InFlightWait {
    since: u64,
    /// When a try last failed, or zero after one that worked.
    failed_at: u64,
    is_reported: bool,
}

pub struct Sockets {
    listeners: Vec<Arc<Acceptor>>,
    /// These connections are accepted, and their packets have yet to come or to be taken.
    accepted: Vec<Watched>,
    wakeups: Vec<Watched>,
    sender: Arc<OwnedFd>,
    folder: Option<Folder>,
    in_flight: InFlightWait,
    poller: Arc<Poller>,
}

impl Sockets {
    pub fn open(own: WorkerId, folder: Option<&Path>, poller: Arc<Poller>) -> Result<Self> {
        let failed = refused("listen on a Unix socket");
        let sender = Arc::new(socket::wakeup_sender().map_err(&failed)?);
        let mut listeners = vec![socket::listen(&abstract_address(&own, "")).map_err(&failed)?];
        let address = abstract_address(&own, WAKEUP_SUFFIX);
        let mut wakeups = vec![socket::bind_for_wakeups(&address).map_err(&failed)?];
        let mut folder = folder.map(|path| Folder::enter(path, &sender)).transpose()?;
        if let Some(folder) = &mut folder {
            listeners.push(folder.bind(&own, "", socket::listen)?);
            wakeups.push(folder.bind(&own, WAKEUP_SUFFIX, socket::bind_for_wakeups)?);
        }
        let listeners = listeners.into_iter().map(|it| Acceptor::new(poller.watch(it, PACKETS)?));
        let wakeups = wakeups.into_iter().map(|it| poller.watch(it, WAKEUPS));
        Ok(Self {
            listeners: listeners.collect::<Result<_>>()?,
            accepted: Vec::new(),
            wakeups: wakeups.collect::<Result<_>>()?,
            sender,
            folder,
            in_flight: InFlightWait::default(),
            poller,
        })
    }

    pub fn folder(&self) -> Option<&Folder> {
        self.folder.as_ref()
    }

    pub fn reserve(&self) -> Arc<Reserve> {
        self.listeners[0].reserve.clone()
    }

    fn address(&self, worker: &WorkerId, is_in_folder: bool, suffix: &str) -> SocketAddrUnix {
        match &self.folder {
            Some(folder) if is_in_folder => folder.address(worker, suffix),
            _ => abstract_address(worker, suffix),
        }
    }

    pub fn waker(&self, worker: &WorkerId, is_in_folder: bool) -> Waker {
        let address = self.address(worker, is_in_folder, WAKEUP_SUFFIX);
        Waker { sender: self.sender.clone(), address }
    }

    /// Takes the wake-ups that have come, and returns whether more may be left.
    pub fn take_wakeups(&self) -> bool {
        let is_full = |socket| (0..BATCH).all(|_| socket::take_wakeup(socket));
        self.wakeups.iter().filter(|&socket| is_full(socket)).count() > 0
    }

    /// Connects to a worker of this user's, and gives its process id too. It fails with `ACCESS` for
    /// another user's, and with `AGAIN` where it is to be tried later.
    pub fn dial(&self, worker: &WorkerId, is_in_folder: bool) -> io::Result<(OwnedFd, Pid)> {
        // Each try that fails leaves an empty connection in the listener's backlog, so they get rarer.
        let InFlightWait { since, failed_at, .. } = self.in_flight;
        let pause = (failed_at.saturating_sub(since) / 8).clamp(MILLISECOND, 100 * MILLISECOND);
        if clock::now() - failed_at < pause && failed_at.saturating_sub(since) < LONGEST_WAIT {
            return Err(Errno::AGAIN);
        }
        let socket = socket::connect(&self.address(worker, is_in_folder, ""))?;
        let pid = socket::peer_of_same_user(&socket).ok_or(Errno::ACCESS)?;
        Ok((socket, pid))
    }

    /// Sends a connection's packet. Too many descriptors in flight give `AGAIN` for a while.
    pub fn send(
        &mut self,
        connection: OwnedFd,
        bytes: &[u8],
        file: impl AsFd,
        log: &Log,
    ) -> io::Result<()> {
        let (sent, wait) = (socket::send(connection, bytes, &[file.as_fd()]), &mut self.in_flight);
        if sent != Err(Errno::TOOMANYREFS) {
            wait.failed_at = 0;
            return sent;
        }
        let now = clock::now();
        if now - std::mem::replace(&mut wait.failed_at, now) > QUIET_WAIT {
            wait.since = now;
        }
        if now - wait.since > QUIET_WAIT && !std::mem::replace(&mut wait.is_reported, true) {
            log.notice(refused("share memory with a peer yet")(Errno::TOOMANYREFS));
        }
        if now - wait.since < LONGEST_WAIT { Err(Errno::AGAIN) } else { sent }
    }

    /// Shows `take` the packets that have come, with their senders, and returns whether more may be
    /// left. The error is a want of resources, and its packet then stays for the next call.
    pub fn receive(
        &mut self,
        log: &Log,
        mut take: impl FnMut(Packet, Pid) -> Result<()>,
    ) -> Result<bool> {
        let mut shortage = Ok(());
        let mut is_done_with = |connection: &Watched, shortage: &mut Result<()>| {
            read(connection, log, &mut take).unwrap_or_else(|error| {
                *shortage = Err(error);
                false
            })
        };
        self.accepted.retain(|connection| !is_done_with(connection, &mut shortage));
        let mut are_more_left = false;
        for listener in &self.listeners {
            for count in 1..=BATCH {
                shortage.clone()?;
                let Some(connection) = listener.accept()? else { break };
                let connection = self.poller.watch(connection, PACKETS)?;
                if !is_done_with(&connection, &mut shortage) {
                    self.accepted.push(connection);
                }
                are_more_left |= count == BATCH;
            }
        }
        shortage.map(|()| are_more_left)
    }
}

/// Returns whether the connection is done with.
fn read(
    connection: &Watched,
    log: &Log,
    take: &mut impl FnMut(Packet, Pid) -> Result<()>,
) -> Result<bool> {
    let taken = match (socket::peer_of_same_user(connection), socket::peek(connection)) {
        (None, _) => Err(Error::new(ErrorKind::Unreachable, "it is another user's")),
        (_, Err(Errno::AGAIN | Errno::INTR)) => return Ok(false),
        (_, Err(errno)) if lacks_resources(errno) => {
            Err(refused("take a peer's shared memory")(errno))
        }
        (Some(pid), Ok(packet)) if !packet.bytes.is_empty() => take(packet, pid),
        _ => Ok(()),
    };
    match taken {
        Err(error) if error.kind() == ErrorKind::Resource => return Err(error),
        Err(error) => log.line(Level::Warn, format_args!("dropped a local connection: {error}")),
        Ok(()) => {}
    }
    socket::discard(connection);
    Ok(true)
}
