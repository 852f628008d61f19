//! TCP sockets. Nothing here blocks or raises SIGPIPE.

use super::stdio;
use crate::base::{RawSpan, RawSpanMut};
use rustix::fd::{AsFd, AsRawFd, OwnedFd};
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

/// Turns the keepalive off. It is a century, so that a deadline in nanoseconds still fits 64 bits.
pub const ENDLESS_PATIENCE: Duration = Duration::from_secs(100 * 365 * 86_400);

fn socket(address: IpAddr) -> Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let _stdio = stdio::guard();
    net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
}

/// Listens, and gives the address that was bound. A restarted process can take its old port at once.
pub fn listen(address: SocketAddr) -> Result<(OwnedFd, SocketAddr)> {
    let socket = socket(address.ip())?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    net::bind(&socket, &address)?;
    net::listen(&socket, i32::MAX)?;
    let bound = net::getsockname(&socket)?.try_into()?;
    Ok((socket, bound))
}

/// Keeps a socket's traffic on one device. Before Linux 5.7 this needs a privilege, and without it
/// the socket's address decides.
pub fn confine(socket: &OwnedFd, device: &str) {
    let _ = socket2::SockRef::from(socket).bind_device(Some(device.as_bytes()));
}

/// Starts to connect, from a given address and device where there is one.
pub fn dial(to: SocketAddr, from: Option<(IpAddr, &str)>) -> Result<OwnedFd> {
    let socket = socket(to.ip())?;
    if let Some((address, device)) = from {
        net::bind(&socket, &SocketAddr::new(address, 0))?;
        confine(&socket, device);
    }
    match net::connect(&socket, &to) {
        Ok(()) | Err(Errno::INPROGRESS | Errno::INTR) => Ok(socket),
        Err(errno) => Err(errno),
    }
}

/// Sends without delay, and ends an idle connection whose other host is silent for `patience`.
pub fn tune(socket: impl AsFd, patience: Duration) -> Result<()> {
    const PROBES: u32 = 3;
    if patience == ENDLESS_PATIENCE {
        return sockopt::set_tcp_nodelay(&socket, true);
    }
    let step = Duration::from_secs((patience.as_secs() / u64::from(PROBES + 1)).max(1));
    // Probes of a full socket otherwise back off to two minutes. Linux before 6.15 lacks this.
    const TCP_RTO_MAX_MS: libc::c_int = 44;
    let longest = step.as_millis().min(120_000) as libc::c_int;
    set_option(&socket, libc::IPPROTO_TCP, TCP_RTO_MAX_MS, longest);
    sockopt::set_tcp_nodelay(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, step)?;
    sockopt::set_tcp_keepintvl(&socket, step)?;
    sockopt::set_tcp_keepcnt(&socket, PROBES)?;
    sockopt::set_socket_keepalive(&socket, true)
}

/// The result of a system call that moves bytes. One that would block has moved none.
fn moved(result: isize) -> Result<usize> {
    usize::try_from(result).or_else(|_| match super::last_errno() {
        Errno::AGAIN | Errno::INTR => Ok(0),
        errno => Err(errno),
    })
}

/// Sends `first` and then `second`, and returns how many bytes the kernel took. That is zero where
/// it has no room, or is still connecting.
pub fn send<'a>(socket: impl AsFd, first: &[u8], second: impl Into<RawSpan<'a>>) -> Result<usize> {
    let (socket, second) = (socket.as_fd().as_raw_fd(), second.into());
    let part = |span: RawSpan| libc::iovec { iov_base: span.as_ptr() as _, iov_len: span.len() };
    // SAFETY: the kernel only reads the two spans, and zeros are a valid message header.
    moved(unsafe {
        if second.is_empty() {
            libc::send(socket, first.as_ptr().cast(), first.len(), libc::MSG_NOSIGNAL)
        } else {
            let mut parts = [part(first.into()), part(second)];
            let mut message = std::mem::zeroed::<libc::msghdr>();
            message.msg_iov = parts.as_mut_ptr();
            message.msg_iovlen = parts.len();
            libc::sendmsg(socket, &message, libc::MSG_NOSIGNAL)
        }
    })
}

/// Returns how many bytes were read, which may be none. The end of the stream is the error `PIPE`.
pub fn receive<'a>(socket: impl AsFd, into: impl Into<RawSpanMut<'a>>) -> Result<usize> {
    let (socket, into) = (socket.as_fd().as_raw_fd(), into.into());
    // SAFETY: the span is writable for its length.
    match unsafe { libc::recv(socket, into.as_mut_ptr().cast(), into.len(), 0) } {
        0 => Err(Errno::PIPE),
        result => moved(result),
    }
}

pub fn peer_address(socket: impl AsFd) -> Option<SocketAddr> {
    net::getpeername(socket).ok()??.try_into().ok()
}

pub fn local_address(socket: impl AsFd) -> Option<SocketAddr> {
    net::getsockname(socket).ok()?.try_into().ok()
}

/// Has the socket refuse more while it has so many bytes that have not left this host.
pub fn limit_unsent(socket: impl AsFd, bytes: libc::c_int) {
    set_option(&socket, libc::IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, bytes);
}

/// Throws away what has arrived.
pub fn discard(socket: impl AsFd) {
    // With this flag the kernel copies nothing, but tools that check system calls want a buffer.
    let (mut bytes, flags) = ([MaybeUninit::<u8>::uninit(); 4096], net::RecvFlags::TRUNC);
    for _ in 0..1024 {
        if !matches!(net::recv(&socket, &mut bytes, flags), Ok((_, 1..))) {
            break;
        }
    }
}

/// How many bytes the other host has yet to acknowledge.
pub fn unacknowledged(socket: impl AsFd) -> usize {
    queue_length(socket, libc::TIOCOUTQ)
}

/// How many bytes have not even left this host.
pub fn unsent(socket: impl AsFd) -> usize {
    queue_length(socket, libc::SIOCOUTQNSD as _)
}

fn queue_length(socket: impl AsFd, request: libc::Ioctl) -> usize {
    let mut bytes: libc::c_int = 0;
    // SAFETY: both requests write one int.
    unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), request, &raw mut bytes) };
    bytes as usize
}

/// Lets the kernel take in about this many bytes that nobody reads. `SO_RCVBUF` is capped far lower,
/// and would stop the buffer from growing further. A low-water mark enlarges it for good.
pub fn make_room(socket: impl AsFd, bytes: libc::c_int) {
    for mark in [bytes, 1] {
        set_option(&socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, mark);
    }
}

/// Sets an option that rustix lacks. A refusal is no error.
fn set_option(socket: impl AsFd, level: libc::c_int, name: libc::c_int, value: libc::c_int) {
    let (socket, length) = (socket.as_fd().as_raw_fd(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: the kernel reads one int.
    unsafe { libc::setsockopt(socket, level, name, (&raw const value).cast(), length) };
}

/// How long the other host has left this one's packets unanswered. A peer that only computes
/// answers them all, even with a full socket, which is why `TCP_USER_TIMEOUT` will not do.
pub fn silence(socket: impl AsFd) -> Duration {
    // SAFETY: zeros are a valid `tcp_info`, and the kernel writes no more than `length`.
    let info = unsafe {
        let mut info = std::mem::zeroed::<libc::tcp_info>();
        let mut length = size_of_val(&info) as libc::socklen_t;
        libc::getsockopt(
            socket.as_fd().as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &mut length,
        );
        info
    };
    let unanswered = info.tcpi_retransmits >= 2 || info.tcpi_probes >= 2;
    Duration::from_millis(if unanswered { info.tcpi_last_ack_recv.into() } else { 0 })
}
