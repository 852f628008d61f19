//! What becomes of local connections that cannot be made for want of descriptors.

use super::Shm;
use super::connect::{Heard, adopt, listen_to};
use super::link::Link;
use crate::base::Error;
use crate::sys::clock::{self, SECOND};
use crate::sys::log::Log;
use crate::sys::poller::Watched;
use crate::sys::{refused, socket};
use crate::transport::Sink;
use crate::transport::acceptor::send_refusal;
use crate::transport::stall::Escalation;
use rustix::fd::{AsFd, BorrowedFd};
use rustix::io::Errno;

const QUIET_WAIT: u64 = 2 * SECOND;
/// Far longer than for this process's own descriptors, since the cause is often a peer that is only
/// busy, and has not taken those sent to it.
const LONGEST_WAIT: u64 = 60 * SECOND;

/// The wait for room under the limit on a user's descriptors in flight, over all of that user's
/// processes.
#[derive(Default)]
pub struct InFlight {
    since: u64,
    /// When a try last failed, or zero after one that worked.
    seen_at: u64,
    is_reported: bool,
}

impl InFlight {
    /// A descriptor could not be sent. Returns whether to try again.
    pub fn endure(&mut self, log: &Log) -> bool {
        let now = clock::now();
        if now - std::mem::replace(&mut self.seen_at, now) > QUIET_WAIT {
            self.since = now;
        }
        if now - self.since > QUIET_WAIT && !std::mem::replace(&mut self.is_reported, true) {
            log.notice(refused("share memory with a peer yet")(Errno::TOOMANYREFS));
        }
        now - self.since < LONGEST_WAIT
    }

    pub fn relieve(&mut self) {
        self.seen_at = 0;
    }
}

impl Link {
    /// Ends the link for want of resources, and tells the peer. What that has sent is still read.
    pub(super) fn refuse(&mut self, why: &Error) {
        self.sockets.iter().for_each(|socket| send_refusal(socket, why));
        let cause = || why.clone().within(format_args!("connecting to {}", self.identity.name()));
        self.ending.get_or_insert_with(cause);
    }

    /// Whether this side has yet to send its hello, or to take one that has come.
    fn waits_for_this_side(&self) -> bool {
        self.writer.is_none()
            || self.inbound.is_none() && self.sockets.iter().any(Watched::is_readable)
    }
}

impl Shm {
    /// Acts on a shortage that has lasted.
    pub(super) fn escalate(&mut self, sink: &mut dyn Sink) {
        match self.stall.escalate() {
            // The program may now end at any moment, and those peers then know why.
            Some(Escalation::Report(why)) => {
                let links = self.links.iter().flatten().filter(|link| link.waits_for_this_side());
                let sockets = links.flat_map(|link| &link.sockets).chain(&self.strangers);
                sockets.for_each(|socket| send_refusal(socket, &why));
                self.log.notice(why);
            }
            Some(Escalation::Refuse(why)) => self.refuse_all(&why, sink),
            None => {}
        }
    }

    fn refuse_all(&mut self, why: &Error, sink: &mut dyn Sink) {
        let listeners = self.listeners.clone();
        for listener in &listeners {
            listener.refuse_all(why, |socket| self.salvage(socket, why, sink));
        }
        let Some(listener) = listeners.first() else { return };
        listener.reserve.lend(|| {
            for socket in std::mem::take(&mut self.strangers) {
                self.salvage(socket.as_fd(), why, sink);
                send_refusal(socket, why);
            }
            for index in self.indices_where(Link::waits_for_this_side) {
                self.links[index].iter_mut().for_each(|link| link.refuse(why));
                self.attend(index);
            }
        });
    }

    /// Takes the hello on a connection that is being refused. The peer's sends have completed into
    /// its ring, which needs no descriptor once it is mapped.
    fn salvage(&mut self, socket: BorrowedFd, why: &Error, sink: &mut dyn Sink) {
        if socket::peer_of_same_user(socket).is_some()
            && let Heard::Hello(hello, files) = listen_to(socket, &self.identity, &mut self.stall)
            && let Ok(inbound) = adopt(&hello, files)
            && let Some(mut link) = self.link_for(&hello, sink)
        {
            self.welcome(&mut link, &hello, inbound);
            link.refuse(why);
            self.put(link);
        }
    }
}
