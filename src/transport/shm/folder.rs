//! A folder in which workers of different network namespaces find each other's sockets.
//!
//! A socket's file outlives a killed process, so each new worker removes those that are dead.

use crate::base::{Error, ErrorKind, Result};
use crate::sys::shortage::lacks_resources;
use crate::sys::{errno_of, host, refused, socket, stdio};
use crate::wire::address::{Address, WorkerId};
use crate::wire::entries::{FolderId, ShmEntry};
use rustix::fd::{AsRawFd, OwnedFd};
use rustix::fs::{self, Mode, OFlags};
use rustix::net::SocketAddrUnix;
use std::io;
use std::path::Path;

pub struct Folder {
    pub id: FolderId,
    network: u64,
    /// Other hosts may use the folder too, and their sockets look dead from here.
    prefix: String,
    handle: OwnedFd,
    own: WorkerId,
}

impl Folder {
    /// Also gives the worker's listener there.
    pub fn enter(path: &Path, own: WorkerId) -> Result<(Self, OwnedFd)> {
        let _stdio = stdio::guard();
        let enter = || -> io::Result<_> {
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let handle = fs::open(path, flags, Mode::empty())?;
            let status = fs::fstat(&handle)?;
            let id = [status.st_dev.into(), status.st_ino.into()];
            let prefix = format!("tagwire-{:016x}-", u128::from_be_bytes(host::boot_id()) >> 64);
            let folder = Self { id, network: host::network_namespace(), prefix, handle, own };
            folder.sweep()?;
            // A socket that is only half made looks dead, so it gets its name afterwards.
            let draft = folder.path(&format!(".{}", folder.name(&own)));
            let listener = socket::listen(&SocketAddrUnix::new(&draft)?)?;
            fs::rename(&draft, folder.path(&folder.name(&own)))
                .inspect_err(|_| _ = fs::unlink(&draft))?;
            Ok((folder, listener))
        };
        enter().map_err(|error| {
            if lacks_resources(errno_of(&error)) {
                return refused("listen in TAGWIRE_SOCKET_DIR")(errno_of(&error));
            }
            let cause = format!("TAGWIRE_SOCKET_DIR={path:?}: cannot listen there: {error}");
            Error::new(ErrorKind::InvalidSetting, cause)
        })
    }

    /// Within one network namespace the abstract socket serves, which nobody can remove.
    pub fn leads_to(&self, peer: &Address) -> bool {
        peer.entry().and_then(|entry: ShmEntry| entry.folder()) == Some(self.id)
            && peer.place.network != self.network
    }

    fn name(&self, worker: &WorkerId) -> String {
        format!("{}{:032x}", self.prefix, u128::from_be_bytes(*worker))
    }

    /// Short enough for a socket's address, however long the folder's own path is.
    fn path(&self, name: &str) -> String {
        format!("/proc/thread-self/fd/{}/{name}", self.handle.as_raw_fd())
    }

    pub fn socket_of(&self, worker: &WorkerId) -> rustix::io::Result<SocketAddrUnix> {
        SocketAddrUnix::new(self.path(&self.name(worker)))
    }

    fn sweep(&self) -> io::Result<()> {
        use std::os::unix::fs::FileTypeExt;
        for entry in std::fs::read_dir(self.path(""))?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(&self.prefix)
                && entry.file_type().is_ok_and(|kind| kind.is_socket())
                && socket::is_abandoned(&entry.path())
            {
                let _ = fs::unlink(entry.path());
            }
        }
        Ok(())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::unlink(self.path(&self.name(&self.own)));
    }
}
