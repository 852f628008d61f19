//! A folder in which workers of different network namespaces find each other's sockets.
//!
//! A socket's file outlives a killed process, so each new worker removes those that are dead.

use crate::base::{Error, ErrorKind, Result};
use crate::sys::shortage::lacks_resources;
use crate::sys::socket::Waker;
use crate::sys::{errno_of, host, refused, stdio};
use crate::wire::address::{Address, WorkerId};
use crate::wire::entries::{FolderId, ShmEntry};
use rustix::fd::{AsRawFd, OwnedFd};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::{self, Errno};
use rustix::net::SocketAddrUnix;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct Folder {
    pub id: FolderId,
    setting: PathBuf,
    network: u64,
    /// It names this host. Others may use the folder too, and their sockets look dead from here.
    prefix: String,
    handle: OwnedFd,
    /// The paths of this worker's sockets.
    bound: Vec<String>,
}

fn failed(folder: &Path) -> impl Fn(Errno) -> Error {
    move |errno| {
        if lacks_resources(errno) {
            return refused("listen in TAGWIRE_SOCKET_DIR")(errno);
        }
        let cause = format!("TAGWIRE_SOCKET_DIR={folder:?}: cannot listen there: {errno}");
        Error::new(ErrorKind::InvalidSetting, cause)
    }
}

impl Folder {
    /// `prober` is a datagram socket, with which the sockets there are tried.
    pub fn enter(path: &Path, prober: &Arc<OwnedFd>) -> Result<Self> {
        let _stdio = stdio::guard();
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let handle = fs::open(path, flags, Mode::empty()).map_err(failed(path))?;
        let status = fs::fstat(&handle).map_err(failed(path))?;
        let folder = Self {
            id: [status.st_dev.into(), status.st_ino.into()],
            setting: path.into(),
            network: host::network_namespace(),
            prefix: format!("tagwire-{:016x}-", u128::from_be_bytes(host::boot_id()) >> 64),
            handle,
            bound: Vec::new(),
        };
        folder.remove_dead_sockets(prober).map_err(|error| failed(path)(errno_of(&error)))?;
        Ok(folder)
    }

    /// Makes one of this worker's sockets, whose file is removed when the folder is dropped.
    pub fn bind(
        &mut self,
        own: &WorkerId,
        suffix: &str,
        make: fn(&SocketAddrUnix) -> io::Result<OwnedFd>,
    ) -> Result<OwnedFd> {
        // A socket that is only half made looks dead, so it gets its name afterwards.
        let name = self.name(own, suffix);
        let (draft, path) = (self.path(&format!(".{name}")), self.path(&name));
        let socket = SocketAddrUnix::new(&draft).and_then(|address| make(&address));
        let named = socket.and_then(|socket| fs::rename(&draft, &path).map(|()| socket));
        self.bound.push(if named.is_ok() { path } else { draft });
        named.map_err(failed(&self.setting))
    }

    /// Within one network namespace the abstract sockets serve, which nobody can remove.
    pub fn leads_to(&self, peer: &Address) -> bool {
        peer.entry().and_then(|entry: ShmEntry| entry.folder()) == Some(self.id)
            && peer.place.network != self.network
    }

    fn name(&self, worker: &WorkerId, suffix: &str) -> String {
        format!("{}{:032x}{suffix}", self.prefix, u128::from_be_bytes(*worker))
    }

    /// The result is short enough for a socket's address, however long the folder's own path is.
    fn path(&self, name: &str) -> String {
        format!("/proc/thread-self/fd/{}/{name}", self.handle.as_raw_fd())
    }

    pub fn address(&self, worker: &WorkerId, suffix: &str) -> SocketAddrUnix {
        SocketAddrUnix::new(self.path(&self.name(worker, suffix))).expect("the path is short")
    }

    fn remove_dead_sockets(&self, prober: &Arc<OwnedFd>) -> std::io::Result<()> {
        for entry in std::fs::read_dir(self.path(""))?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(&self.prefix)
                && entry.file_type().is_ok_and(|kind| kind.is_socket())
                && let Ok(address) = SocketAddrUnix::new(entry.path())
                && (Waker { sender: prober.clone(), address }).is_closed()
            {
                let _ = fs::unlink(entry.path());
            }
        }
        Ok(())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        self.bound.iter().for_each(|path| _ = fs::unlink(path));
    }
}
