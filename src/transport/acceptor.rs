//! A listening socket, which can tell those who wait at it that this process has no descriptors.

use crate::base::{Error, Result};
use crate::sys::exit::{self, Delivery};
use crate::sys::poller::Watched;
use crate::sys::shortage::Reserve;
use crate::sys::{refused, socket};
use crate::wire::refusal::Refusal;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::Errno;
use std::sync::{Arc, Mutex};
use zerocopy::IntoBytes;

/// This is more than a listener's queue holds by default.
const MOST_REFUSED: usize = 8192;

pub struct Acceptor {
    socket: Watched,
    pub reserve: Arc<Reserve>,
    /// Why the last connection could not be accepted. It is told so if the worker or process ends.
    shortage: Mutex<Option<Error>>,
}

impl Acceptor {
    pub fn new(socket: Watched) -> Result<Arc<Self>> {
        let reserve = Reserve::shared()?;
        let acceptor = Arc::new(Self { socket, reserve, shortage: Mutex::default() });
        exit::register(Arc::<Self>::downgrade(&acceptor));
        Ok(acceptor)
    }

    /// Returns the next connection, if there is one. After an error it stays queued.
    pub fn accept(&self) -> Result<Option<OwnedFd>> {
        self.reserve.top_up();
        let accepted = self.next().map_err(refused("accept a connection"));
        if let Ok(mut shortage) = self.shortage.lock() {
            *shortage = accepted.as_ref().err().cloned();
        }
        accepted
    }

    fn next(&self) -> rustix::io::Result<Option<OwnedFd>> {
        loop {
            match socket::accept(&self.socket) {
                Err(Errno::AGAIN) => return Ok(None),
                // The kernel looks for a descriptor before it looks for a connection.
                Err(_) if !self.socket.is_readable() => return Ok(None),
                Err(Errno::INTR | Errno::CONNABORTED | Errno::PROTO) => {}
                accepted => return accepted.map(Some),
            }
        }
    }

    /// Closes each connection that is queued, with the reason. `inspect` may read it first, and has
    /// two descriptors to use meanwhile.
    pub fn refuse_all(&self, why: &Error, mut inspect: impl FnMut(BorrowedFd)) {
        self.reserve.lend(|| {
            for socket in std::iter::from_fn(|| self.next().ok()?).take(MOST_REFUSED) {
                inspect(socket.as_fd());
                let _ = socket::send(socket, Refusal::new(&why.to_string()).as_bytes(), &[]);
            }
        });
    }

    fn refuse_if_short(&self) {
        if let Some(why) = exit::lock_briefly(&self.shortage).and_then(|mut why| why.take()) {
            self.refuse_all(&why, |_| ());
        }
    }
}

impl Delivery for Acceptor {
    fn is_pending(&self) -> bool {
        self.refuse_if_short();
        false
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        self.refuse_if_short();
        socket::hang_up(&self.socket);
    }
}
