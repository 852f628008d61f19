//! Unix sockets, and the calls that TCP shares with them. Nothing here blocks or raises SIGPIPE.

use super::process::Pid;
use super::stdio;
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use rustix::io::{Errno, Result};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
};
use rustix::net::{
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::sync::Arc;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(1));

fn socket(kind: SocketType) -> Result<OwnedFd> {
    let _stdio = stdio::guard();
    net::socket_with(AddressFamily::UNIX, kind, FLAGS, None)
}

pub fn listen(address: &SocketAddrUnix) -> Result<OwnedFd> {
    let socket = socket(SocketType::SEQPACKET)?;
    net::bind(&socket, address)?;
    net::listen(&socket, i32::MAX)?;
    Ok(socket)
}

/// Succeeds without the listener's help while its backlog has room.
pub fn connect(address: &SocketAddrUnix) -> Result<OwnedFd> {
    let socket = socket(SocketType::SEQPACKET)?;
    net::connect(&socket, address)?;
    Ok(socket)
}

/// Makes the socket at which a [`Waker`] reaches this process.
pub fn bind_for_wakeups(address: &SocketAddrUnix) -> Result<OwnedFd> {
    let socket = socket(SocketType::DGRAM)?;
    net::bind(&socket, address)?;
    Ok(socket)
}

/// Takes one wake-up, and returns whether there was any.
pub fn take_wakeup(socket: impl AsFd) -> bool {
    net::recv(socket, &mut [0; 1], RecvFlags::empty()).is_ok()
}

/// Makes the one socket that any number of [`Waker`]s send from.
pub fn wakeup_sender() -> Result<OwnedFd> {
    let socket = socket(SocketType::DGRAM)?;
    // Each wake-up counts against this buffer until it is taken. The kernel lowers the figure.
    let _ = net::sockopt::set_socket_send_buffer_size(&socket, 4 << 20);
    Ok(socket)
}

/// The way to wake another process, and to learn whether it lives. It takes no descriptor of its own.
pub struct Waker {
    pub sender: Arc<OwnedFd>,
    pub address: SocketAddrUnix,
}

impl Waker {
    /// A queue that is too full for this datagram holds others, which do as well.
    pub fn wake(&self) {
        let _ = net::sendto(&self.sender, &[0], SendFlags::NOSIGNAL, &self.address);
    }

    /// Whether the socket is closed. A process that has it open notices nothing.
    pub fn is_closed(&self) -> bool {
        matches!(net::connect(&self.sender, &self.address), Err(Errno::CONNREFUSED | Errno::NOENT))
    }
}

pub fn accept(listener: impl AsFd) -> Result<OwnedFd> {
    let _stdio = stdio::guard();
    net::accept_with(listener, FLAGS)
}

/// The process at the other end of a socket.
pub struct Credentials {
    /// It is zero in a foreign PID namespace, which is why rustix's call cannot be used.
    pub pid: Pid,
    pub user: u32,
    /// Whether that is this process's user.
    pub is_own: bool,
}

fn credentials(socket: RawFd) -> Option<Credentials> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: `peer` is what SO_PEERCRED fills, and `length` is its size.
    let failed = unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut length,
        )
    };
    let is_own = peer.uid == rustix::process::geteuid().as_raw();
    (failed == 0).then_some(Credentials { pid: peer.pid, user: peer.uid, is_own })
}

pub fn peer_of(socket: impl AsFd) -> Option<Credentials> {
    credentials(socket.as_fd().as_raw_fd())
}

/// Returns the process at the other end, if it is this user's.
pub fn peer_of_same_user(socket: impl AsFd) -> Option<Pid> {
    peer_of(socket).filter(|peer| peer.is_own).map(|peer| peer.pid)
}

/// Returns the process that made an inherited pair of sockets.
pub fn creator_of(socket: RawFd) -> Option<Pid> {
    credentials(socket).map(|peer| peer.pid)
}

pub fn send(socket: impl AsFd, bytes: &[u8], files: &[BorrowedFd]) -> Result<()> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(files));
    }
    net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL).map(drop)
}

/// A packet with no bytes is the end of the connection.
pub struct Packet {
    pub bytes: Vec<u8>,
    pub file: Option<OwnedFd>,
}

/// Returns the next packet, which stays queued until [`discard`]. So none is lost where this fails
/// for want of a descriptor.
pub fn peek(socket: impl AsFd) -> Result<Packet> {
    let mut bytes = [0; 512];
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::PEEK | RecvFlags::CMSG_CLOEXEC;
    let _stdio = stdio::guard();
    let packet = net::recvmsg(socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, flags)?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    if file.is_none() && packet.flags.contains(ReturnFlags::CTRUNC) {
        return Err(Errno::MFILE);
    }
    Ok(Packet { bytes: bytes[..packet.bytes].to_vec(), file })
}

pub fn discard(socket: impl AsFd) {
    // A reset that came after the peek is reported first, once.
    while let Err(Errno::CONNRESET | Errno::INTR) =
        net::recv(&socket, &mut [0; 1], RecvFlags::empty())
    {}
}

/// Ends the connection for the peer, even while a forked child holds the descriptor.
pub fn hang_up(socket: impl AsFd) {
    let _ = net::shutdown(socket, net::Shutdown::Both);
}

/// Lets the peer read the connection's end, while this side goes on reading.
pub fn stop_sending(socket: impl AsFd) {
    let _ = net::shutdown(socket, net::Shutdown::Write);
}
