//! librdmacm's rsockets: byte streams that rdmacm connects by IP address, with no TCP. They look like
//! sockets, but only librdmacm's own calls can use or wait for them.

use super::{stdio, thread};
use libc::{c_int, c_void, pollfd, sockaddr, socklen_t};
use libloading::Library;
use rustix::io::{Errno, Result};
use socket2::SockAddr;
use std::mem::ManuallyDrop;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

/// The level and the names of the options for a connection's queue lengths.
const SOL_RDMA: c_int = 0x10000;
const QUEUE_LENGTHS: [c_int; 2] = [0, 1];
/// Little goes over a connection, and its buffers are locked memory.
const BUFFER_BYTES: c_int = 16 << 10;

struct Functions {
    socket: unsafe extern "C" fn(c_int, c_int, c_int) -> c_int,
    bind: unsafe extern "C" fn(c_int, *const sockaddr, socklen_t) -> c_int,
    listen: unsafe extern "C" fn(c_int, c_int) -> c_int,
    accept: unsafe extern "C" fn(c_int, *mut sockaddr, *mut socklen_t) -> c_int,
    connect: unsafe extern "C" fn(c_int, *const sockaddr, socklen_t) -> c_int,
    receive: unsafe extern "C" fn(c_int, *mut c_void, usize, c_int) -> isize,
    send: unsafe extern "C" fn(c_int, *const c_void, usize, c_int) -> isize,
    poll: unsafe extern "C" fn(*mut pollfd, libc::nfds_t, c_int) -> c_int,
    set_option: unsafe extern "C" fn(c_int, c_int, c_int, *const c_void, socklen_t) -> c_int,
    control: unsafe extern "C" fn(c_int, c_int, ...) -> c_int,
    close: unsafe extern "C" fn(c_int) -> c_int,
}

fn functions() -> Result<&'static Functions> {
    // SAFETY: the types are those of rdma/rsocket.h, and the library is never unloaded.
    static FUNCTIONS: LazyLock<Option<Functions>> = LazyLock::new(|| unsafe {
        let _stdio = stdio::guard();
        let library = ManuallyDrop::new(Library::new("librdmacm.so.1").ok()?);
        Some(Functions {
            socket: *library.get("rsocket").ok()?,
            bind: *library.get("rbind").ok()?,
            listen: *library.get("rlisten").ok()?,
            accept: *library.get("raccept").ok()?,
            connect: *library.get("rconnect").ok()?,
            receive: *library.get("rrecv").ok()?,
            send: *library.get("rsend").ok()?,
            poll: *library.get("rpoll").ok()?,
            set_option: *library.get("rsetsockopt").ok()?,
            control: *library.get("rfcntl").ok()?,
            close: *library.get("rclose").ok()?,
        })
    });
    FUNCTIONS.as_ref().ok_or(Errno::LIBACC)
}

fn checked(result: impl TryInto<usize>) -> Result<usize> {
    result
        .try_into()
        .map_err(|_| Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO))
}

/// It never blocks, except while it closes.
pub struct Rsocket {
    calls: &'static Functions,
    pub number: c_int,
}

impl Rsocket {
    /// Makes an rsocket, and has `then` bind or connect it. The library may start threads meanwhile.
    fn open(
        place: SocketAddr,
        patience: Duration,
        then: impl FnOnce(&Self, &SockAddr) -> Result<usize>,
    ) -> Result<Self> {
        let (calls, address, _stdio) = (functions()?, SockAddr::from(place), stdio::guard());
        thread::without_signals(|| {
            // SAFETY: the call takes only numbers.
            let number =
                checked(unsafe { (calls.socket)(address.family().into(), libc::SOCK_STREAM, 0) })?;
            let socket = Self { calls, number: number as c_int };
            socket.set(libc::SOL_SOCKET, libc::SO_REUSEADDR, 1);
            socket.set(libc::SOL_SOCKET, libc::SO_SNDBUF, BUFFER_BYTES);
            socket.set(libc::SOL_SOCKET, libc::SO_RCVBUF, BUFFER_BYTES);
            QUEUE_LENGTHS.into_iter().for_each(|queue| socket.set(SOL_RDMA, queue, 32));
            socket.tune(patience)?;
            then(&socket, &address).map(|_| socket)
        })
    }

    fn set(&self, level: c_int, name: c_int, value: c_int) {
        // SAFETY: each of these options is an int.
        unsafe { (self.calls.set_option)(self.number, level, name, (&raw const value).cast(), 4) };
    }

    /// A silent host is probed well within `patience`.
    fn tune(&self, patience: Duration) -> Result<()> {
        self.set(
            libc::IPPROTO_TCP,
            libc::TCP_KEEPIDLE,
            (patience.as_secs() / 2).clamp(1, 3600) as c_int,
        );
        self.set(libc::SOL_SOCKET, libc::SO_KEEPALIVE, 1);
        // SAFETY: the command takes a long.
        checked(unsafe {
            (self.calls.control)(self.number, libc::F_SETFL, libc::O_NONBLOCK as libc::c_long)
        })
        .map(drop)
    }

    pub fn listen(place: SocketAddr, patience: Duration) -> Result<Self> {
        // SAFETY: the address has the length that it says.
        Self::open(place, patience, |Self { calls, number }, address| unsafe {
            checked((calls.bind)(*number, address.as_ptr().cast(), address.len()))?;
            checked((calls.listen)(*number, libc::SOMAXCONN))
        })
    }

    /// Starts to connect. The rsocket becomes writable once that has worked.
    pub fn dial(place: SocketAddr, patience: Duration) -> Result<Self> {
        Self::open(place, patience, |Self { calls, number }, address| {
            // SAFETY: the address has the length that it says.
            match checked(unsafe {
                (calls.connect)(*number, address.as_ptr().cast(), address.len())
            }) {
                Err(Errno::INPROGRESS) => Ok(0),
                connected => connected,
            }
        })
    }

    /// Gives the next client, and the address that it called from.
    pub fn accept(&self, patience: Duration) -> Result<(Self, Option<SocketAddr>)> {
        // SAFETY: the call writes an address of at most the given length, and its length.
        let accepted = unsafe {
            SockAddr::try_init(|address, length| {
                Ok(checked((self.calls.accept)(self.number, address.cast(), length))?)
            })
        };
        let (number, address) =
            accepted.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
        let socket = Self { calls: self.calls, number: number as c_int };
        socket.tune(patience).map(|()| (socket, address.as_socket()))
    }

    /// As for a socket, zero means the end of the stream.
    pub fn receive(&self, into: &mut [u8]) -> Result<usize> {
        // SAFETY: the call writes no more than the slice.
        checked(unsafe {
            (self.calls.receive)(self.number, into.as_mut_ptr().cast(), into.len(), 0)
        })
    }

    pub fn send(&self, bytes: &[u8]) -> Result<usize> {
        // SAFETY: the call reads no more than the slice.
        checked(unsafe { (self.calls.send)(self.number, bytes.as_ptr().cast(), bytes.len(), 0) })
    }
}

impl Drop for Rsocket {
    fn drop(&mut self) {
        // SAFETY: the number is this rsocket's, and nothing uses it afterwards.
        unsafe { (self.calls.close)(self.number) };
    }
}

/// Waits for rsockets and descriptors together, and drives the rsockets' connections meanwhile. It has
/// no time limit, since one that runs out leaves later calls in the process spinning.
pub fn poll(files: &mut [pollfd]) -> Result<usize> {
    // SAFETY: the call uses no more than the slice.
    checked(unsafe { (functions()?.poll)(files.as_mut_ptr(), files.len() as _, -1) })
}
