//! Listening and connecting by rdmacm, for clients that have no TCP path to their server.
//!
//! rdmacm gives a byte stream that is no descriptor. One thread joins each such stream to a Unix socket,
//! so the greetings, the request and the wire-up of verbs are the same as over TCP. Messages never
//! pass this way, and the thread runs only while there is something to relay.

use crate::sys::fork::{PerProcess, Unshared};
use crate::sys::rsocket::{self, Rsocket};
use crate::sys::{stdio, tcp, thread};
use libc::{POLLERR, POLLHUP, POLLIN, POLLOUT, pollfd};
use rustix::fd::{AsFd, AsRawFd};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use std::net::SocketAddr;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

const PIECE: usize = 4096;
/// The thread rests so long where a poll would return at once with nothing to do.
const PAUSE: Duration = Duration::from_millis(1);

/// A client's Unix socket, and the address that it called from.
pub type Arrival = (Unshared, Option<SocketAddr>);

enum Role {
    /// It sends each client on, and a byte over the Unix socket to say so.
    Listener { arrivals: Sender<Arrival>, patience: Duration },
    /// These bytes have been read from one side, and the other has not taken them yet.
    Stream { inbound: Vec<u8>, outbound: Vec<u8> },
}

/// An rsocket and its Unix socket. The end of either ends both.
struct Relay {
    far: Rsocket,
    near: Unshared,
    role: Role,
}

/// What the thread has yet to take on, and the socket that wakes it, while it runs.
#[derive(Default)]
struct Intake {
    relays: Vec<Relay>,
    waker: Option<Unshared>,
}

static INTAKE: PerProcess<Intake> = PerProcess::new();

fn pair() -> Result<(Unshared, Unshared)> {
    let (_stdio, flags) = (stdio::guard(), SocketFlags::CLOEXEC | SocketFlags::NONBLOCK);
    let (one, other) = socketpair(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    Ok((one.into(), other.into()))
}

/// Hands an rsocket to the thread, and gives the other end of its Unix socket.
fn start(far: Rsocket, role: Role) -> Result<Unshared> {
    let ((near, own), mut intake) = (pair()?, INTAKE.lock());
    if intake.waker.is_none() {
        let (waker, woken) = pair()?;
        thread::spawn("tagwire-rdmacm", || run(woken)).map_err(|_| Errno::AGAIN)?;
        intake.waker = Some(waker);
    }
    intake.relays.push(Relay { far, near, role });
    intake.waker.iter().for_each(|waker| _ = tcp::send(waker, &[0], &[]));
    Ok(own)
}

fn stream() -> Role {
    Role::Stream { inbound: Vec::new(), outbound: Vec::new() }
}

/// Gives a socket that leads to a listener. It hangs up if the listener cannot be reached.
pub fn dial(place: SocketAddr, patience: Duration) -> Result<Unshared> {
    start(Rsocket::dial(place, patience)?, stream())
}

/// Gives a socket that gets a byte for each arrival. Closing it ends the listening.
pub fn listen(place: SocketAddr, patience: Duration) -> Result<(Unshared, Receiver<Arrival>)> {
    let (arrivals, receiver) = channel();
    Ok((start(Rsocket::listen(place, patience)?, Role::Listener { arrivals, patience })?, receiver))
}

fn run(woken: Unshared) {
    let mut relays: Vec<Relay> = Vec::new();
    loop {
        tcp::discard(&woken);
        {
            let mut intake = INTAKE.lock();
            relays.append(&mut intake.relays);
            if relays.is_empty() {
                return intake.waker = None;
            }
        }
        let waker = pollfd { fd: woken.as_fd().as_raw_fd(), events: POLLIN, revents: 0 };
        let mut files: Vec<_> = relays.iter().flat_map(Relay::interests).chain([waker]).collect();
        if rsocket::poll(&mut files).is_err() {
            std::thread::sleep(PAUSE);
        }
        let mut events = files.chunks_exact(2).map(|pair| [pair[0].revents, pair[1].revents]);
        relays.retain_mut(|relay| {
            events.next().is_some_and(|it| it == [0; 2] || relay.serve(it).is_ok())
        });
    }
}

/// Takes "try again" for no bytes.
fn moved(result: Result<usize>) -> Result<usize> {
    result.or_else(|errno| if errno == Errno::AGAIN { Ok(0) } else { Err(errno) })
}

/// Fills an empty buffer from one side, and gives the other side as much as it takes. One side's end
/// is thus noticed only once all its bytes have been passed on.
fn pass(
    buffer: &mut Vec<u8>,
    read: impl Fn(&mut [u8]) -> Result<usize>,
    write: impl Fn(&[u8]) -> Result<usize>,
) -> Result<()> {
    if buffer.is_empty() {
        let mut piece = [0; PIECE];
        let length = read(&mut piece)?;
        buffer.extend_from_slice(&piece[..length]);
    }
    if !buffer.is_empty() {
        buffer.drain(..write(buffer)?);
    }
    Ok(())
}

impl Relay {
    fn interests(&self) -> [pollfd; 2] {
        let events = |to_read: &[u8], to_write: &[u8]| {
            (if to_read.is_empty() { POLLIN } else { 0 })
                | if to_write.is_empty() { 0 } else { POLLOUT }
        };
        let [far, near] = match &self.role {
            Role::Listener { .. } => [POLLIN; 2],
            Role::Stream { inbound, outbound } => {
                [events(inbound, outbound), events(outbound, inbound)]
            }
        };
        [(self.far.number, far), (self.near.as_fd().as_raw_fd(), near)].map(|(fd, events)| pollfd {
            fd,
            events,
            revents: 0,
        })
    }

    /// An error ends the relay.
    fn serve(&mut self, [far_events, near_events]: [i16; 2]) -> Result<()> {
        let Self { far, near, role } = self;
        match role {
            Role::Listener { .. } if near_events != 0 => Err(Errno::PIPE),
            Role::Listener { arrivals, patience } => {
                let arrival = far
                    .accept(*patience)
                    .and_then(|(client, from)| Ok((start(client, stream())?, from)));
                // A client that cannot be taken is hung up on, and the listener goes on.
                if let Ok(arrival) = arrival {
                    arrivals.send(arrival).map_err(|_| Errno::PIPE)?;
                    tcp::send(&*near, &[0], &[])?;
                }
                Ok(())
            }
            Role::Stream { inbound, outbound } => {
                let receive = |into: &mut [u8]| match far.receive(into) {
                    Ok(0) => Err(Errno::PIPE),
                    received => moved(received),
                };
                if far_events & (POLLIN | POLLHUP | POLLERR) != 0 || !inbound.is_empty() {
                    pass(inbound, receive, |bytes| tcp::send(&*near, bytes, &[]))?;
                }
                let send = |bytes: &[u8]| {
                    if far_events & POLLOUT != 0 { moved(far.send(bytes)) } else { Ok(0) }
                };
                pass(outbound, |into| tcp::receive(&*near, into), send)?;
                let is_stuck =
                    near_events & POLLHUP != 0 && far_events == 0 && !outbound.is_empty();
                if far_events & POLLERR != 0 && inbound.is_empty() {
                    return Err(Errno::PIPE);
                } else if is_stuck {
                    // A closed socket ends every poll at once, while the rsocket has yet to connect.
                    std::thread::sleep(PAUSE);
                }
                Ok(())
            }
        }
    }
}
