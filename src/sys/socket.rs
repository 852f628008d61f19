//! Unix packet sockets, and the calls that TCP shares with them. Nothing here blocks or raises SIGPIPE.

use super::process::Pid;
use super::stdio;
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use rustix::io::{Errno, Result};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
};
use rustix::net::{
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use std::io::{ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// The most descriptors in one packet.
const FILES: usize = 2;

fn socket() -> Result<OwnedFd> {
    let _stdio = stdio::guard();
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)
}

pub fn listen(address: &SocketAddrUnix) -> Result<OwnedFd> {
    let socket = socket()?;
    net::bind(&socket, address)?;
    net::listen(&socket, i32::MAX)?;
    Ok(socket)
}

/// Succeeds without the listener's help while its backlog has room.
pub fn connect(address: &SocketAddrUnix) -> Result<OwnedFd> {
    let socket = socket()?;
    net::connect(&socket, address)?;
    Ok(socket)
}

/// Whether no process has a socket's file. One that has hears nothing: the probe is of another type.
pub fn is_abandoned(path: &Path) -> bool {
    let _stdio = stdio::guard();
    let probed = UnixDatagram::unbound().and_then(|probe| probe.connect(path));
    probed.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}

pub fn accept(listener: impl AsFd) -> Result<OwnedFd> {
    let _stdio = stdio::guard();
    net::accept_with(listener, FLAGS)
}

/// The process at the other end, if it is this user's. Its id is zero in a foreign PID namespace,
/// which is why this cannot use rustix's call.
pub fn peer_of_same_user(socket: impl AsFd) -> Option<Pid> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    let socket = socket.as_fd().as_raw_fd();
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
    (failed == 0 && peer.uid == rustix::process::geteuid().as_raw()).then_some(peer.pid)
}

pub fn send(socket: impl AsFd, bytes: &[u8], files: &[BorrowedFd]) -> Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(FILES))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(files));
    }
    net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL).map(drop)
}

/// The next packet, which stays queued until [`discard`]; so none is lost for want of descriptors.
/// An empty packet is the end. The inner error is that its descriptors could not be taken.
pub fn peek(socket: impl AsFd) -> Result<(Vec<u8>, Result<Vec<OwnedFd>>)> {
    let mut bytes = [0; 512];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(FILES))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::PEEK | RecvFlags::CMSG_CLOEXEC;
    let _stdio = stdio::guard();
    let packet = net::recvmsg(socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, flags)?;
    let mut files = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            files.extend(rights);
        }
    }
    let is_cut = packet.flags.contains(ReturnFlags::CTRUNC) && files.len() < FILES;
    Ok((bytes[..packet.bytes].to_vec(), if is_cut { Err(Errno::MFILE) } else { Ok(files) }))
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
