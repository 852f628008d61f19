//! The socket at which a worker answers `tagwire status`.
//!
//! Connecting is the question, and the worker reads nothing. Each of its threads answers with one line
//! of JSON, until the asker hangs up. No call here blocks.

use super::launch;
use super::socket_name::{SocketName, id_of};
use crate::sys::clock::{self, SECOND};
use crate::sys::poller::{Poller, Watched};
use crate::sys::{host, socket};
use crate::wire::address::WorkerId;
use rustix::io::Errno;
use std::sync::Arc;

const MOST_ASKERS: usize = 16;
/// One tick accepts so many connections at most.
const MOST_ACCEPTS: usize = 64;
/// An asker that has not hung up after this time may be stopped, and is dropped.
const LONGEST_QUESTION: u64 = 30 * SECOND;
pub const PACKET_BYTES: usize = 2048;

struct Asker {
    socket: Watched,
    asked_at: u64,
    /// The threads that have answered, and whether each did so from a wait.
    answered: Vec<(usize, bool)>,
    answers: Vec<u8>,
    sent: usize,
}

impl Asker {
    /// A wait may make progress calls, so its thread may answer from one of those first.
    fn wants(&self, is_waiting: bool) -> bool {
        let thread = host::thread_id();
        !self.answered.iter().any(|&(it, did_wait)| it == thread && did_wait >= is_waiting)
    }

    /// Returns whether the asker is still there.
    fn flush(&mut self) -> bool {
        for packet in self.answers[self.sent..].chunks(PACKET_BYTES) {
            match socket::send(&self.socket, packet, &[]) {
                Ok(()) => self.sent += packet.len(),
                Err(error) => return error == Errno::AGAIN,
            }
        }
        true
    }
}

pub struct Answers {
    listener: Watched,
    poller: Arc<Poller>,
    askers: Vec<Asker>,
}

impl Answers {
    /// A worker that cannot have the socket works all the same.
    pub fn open(worker: &WorkerId, poller: Arc<Poller>) -> Option<Self> {
        let launch = launch::of_this_process();
        let name = SocketName { user: host::user(), worker: id_of(worker), launch };
        let listener = poller.watch_by_flag(socket::listen(&name.address()?).ok()?).ok()?;
        Some(Self { listener, poller, askers: Vec::new() })
    }

    pub fn has_askers(&self) -> bool {
        !self.askers.is_empty()
    }

    /// Sees to the sockets' events, and returns whether there is a new asker.
    pub fn poll(&mut self) -> bool {
        let now = clock::now();
        self.askers.retain_mut(|asker| {
            now - asker.asked_at < LONGEST_QUESTION && !asker.socket.is_hung_up() && asker.flush()
        });
        let before = self.askers.len();
        for _ in 0..MOST_ACCEPTS {
            let Ok(socket) = socket::accept(&self.listener) else {
                return self.askers.len() > before;
            };
            let is_allowed = socket::peer_of(&socket).is_some_and(|it| it.is_own || it.user == 0);
            // A process that computes is asked many times before it sees that those have hung up.
            if let Some(Ok(socket)) = is_allowed.then(|| self.poller.watch_by_flag(socket))
                && !socket.is_hung_up()
                && self.askers.len() < MOST_ASKERS
            {
                let (answered, answers) = (Vec::new(), Vec::new());
                self.askers.push(Asker { socket, asked_at: now, answered, answers, sent: 0 });
            }
        }
        self.poller.raise_flag();
        self.askers.len() > before
    }

    /// Whether some asker has no answer of this thread's yet.
    pub fn wants_answer(&self, is_waiting: bool) -> bool {
        self.askers.iter().any(|asker| asker.wants(is_waiting))
    }

    pub fn answer(&mut self, is_waiting: bool, line: &[u8]) {
        for asker in self.askers.iter_mut().filter(|asker| asker.wants(is_waiting)) {
            asker.answered.push((host::thread_id(), is_waiting));
            asker.answers.extend(line.iter().chain(b"\n"));
            asker.flush();
        }
    }
}
