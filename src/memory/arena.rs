//! The one file in which a process allocates the segments that local peers map.
//!
//! No offset is used twice, so a peer that still maps a freed segment reads zeros, and can harm no
//! later one. The file is closed with its last segment.

use crate::base::Result;
use crate::sys::fork::PerProcess;
use crate::sys::host;
use crate::sys::mapping::{Mapping, SharedFile, whole_pages};
use crate::sys::process::Pid;
use crate::wire::hello::SegmentKey;
use rustix::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Weak};

struct Arena {
    file: SharedFile,
    id: [u8; 16],
    process: u32,
}

#[derive(Default)]
struct Current {
    arena: Weak<Arena>,
    next_offset: u64,
}

static CURRENT: PerProcess<Current> = PerProcess::new();

fn file_name(id: [u8; 16]) -> String {
    format!("tagwire-regions-{:032x}", u128::from_be_bytes(id))
}

/// Opens the file that holds another process's segment, where /proc allows that.
pub fn open(owner: Pid, key: &SegmentKey) -> Result<Option<SharedFile>> {
    SharedFile::open(owner, key.descriptor.get(), &file_name(key.file))
}

/// A segment of this process's, whose pages are freed when this is dropped.
pub struct Allocation {
    pub mapping: Mapping,
    arena: Arc<Arena>,
    keeps_pages: bool,
}

impl Allocation {
    /// The memory is zeroed, and a page takes memory only once it is touched, as with `malloc`.
    pub fn new(length: usize) -> Result<Self> {
        // A file would take any length, however little memory there is.
        drop(Mapping::anonymous(length)?);
        let mut current = CURRENT.lock();
        let arena = match current.arena.upgrade() {
            Some(arena) if arena.file.holds(current.next_offset, length) => arena,
            _ => {
                let id = host::random()?;
                let file = SharedFile::create(&file_name(id), length)?;
                let arena = Arc::new(Arena { file, id, process: std::process::id() });
                *current = Current { arena: Arc::downgrade(&arena), next_offset: 0 };
                arena
            }
        };
        let mapping = arena.file.map(current.next_offset, length)?;
        current.next_offset += whole_pages(length);
        Ok(Self { mapping, arena, keeps_pages: false })
    }

    /// Leaves it to whichever process is the last to need the pages to free them.
    pub fn keeping_pages(mut self) -> Self {
        self.keeps_pages = true;
        self
    }

    pub fn file(&self) -> &SharedFile {
        &self.arena.file
    }

    pub fn key(&self) -> SegmentKey {
        SegmentKey {
            file: self.arena.id,
            offset: self.mapping.offset().into(),
            length: (self.mapping.length() as u64).into(),
            descriptor: (self.file().as_fd().as_raw_fd() as u32).into(),
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // A forked child leaves the memory to its parent.
        if !self.keeps_pages && self.arena.process == std::process::id() {
            self.mapping.discard();
        }
    }
}
