//! Passes memory from `cuMemCreate` or a pool to a local peer, as file descriptors.
//!
//! The owner keeps the descriptors open, and a list of them in its memory. The peer reads the list
//! and takes the descriptors, both with the permission that cross-memory attach needs.

use super::driver::{self, Allocation};
use super::library::{call, raw};
use crate::base::{Error, Result};
use crate::sys::fork::Unshared;
use crate::sys::mutex::lock;
use crate::sys::process::{self, Pid};
use cudarc::driver::sys;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::{Arc, Mutex, Weak};
use zerocopy::{FromBytes, FromZeros, IntoBytes, transmute};

pub const DESCRIPTOR: sys::CUmemAllocationHandleType =
    sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// The process has no more than this many open at a time.
const MOST_DESCRIPTORS: usize = 64;
/// In the time that the driver takes to make one, staging moves about this much.
const WORTH_A_DESCRIPTOR: usize = 128 << 10;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct List {
    /// The ids of the process and of the export, by which the peer knows that the list is still there.
    name: [u64; 2],
    count: u64,
    is_pool: u64,
    /// What names the allocation within its pool.
    pointer: [u8; 64],
    /// Each chunk's descriptor and length.
    chunks: [[u64; 2]; MOST_DESCRIPTORS],
}

/// Memory that peers can map while this lasts.
pub struct Export {
    pub range: Range<u64>,
    list: List,
    files: Vec<Unshared>,
}

/// Transfers of the same memory that are under way together share their descriptors.
static OPEN: Mutex<Vec<Weak<Export>>> = Mutex::new(Vec::new());

/// The mappings that hold a range of addresses, if there is no gap and they are few.
fn chunks_of(range: &Range<u64>, most: usize) -> Option<Vec<Range<u64>>> {
    let mut chunks = vec![driver::mapping_at(range.start).ok()?];
    while let Some(end) = chunks.last().map(|chunk| chunk.end).filter(|&end| end < range.end) {
        chunks.push(driver::mapping_at(end).ok().filter(|_| chunks.len() < most)?);
    }
    Some(chunks)
}

fn export_chunk(start: u64) -> Option<OwnedFd> {
    let (mut chunk, mut file) = (0, -1);
    // SAFETY: each call only writes its result, and the descriptor is then this function's own.
    unsafe {
        call!(cuMemRetainAllocationHandle(&mut chunk, start as *mut _)).ok()?;
        let place = (&raw mut file).cast();
        let exported = call!(cuMemExportToShareableHandle(place, chunk, DESCRIPTOR, 0));
        let _ = raw!(cuMemRelease(chunk));
        exported.ok().map(|()| OwnedFd::from_raw_fd(file))
    }
}

fn export_pool(pool: u64, start: u64, pointer: &mut [u8; 64]) -> Option<OwnedFd> {
    let mut file = -1;
    // SAFETY: each call only writes its result, and the descriptor is then this function's own.
    unsafe {
        call!(cuMemPoolExportPointer((&raw mut *pointer).cast(), start)).ok()?;
        let (place, pool) = ((&raw mut file).cast(), pool as sys::CUmemoryPool);
        call!(cuMemPoolExportToShareableHandle(place, pool, DESCRIPTOR, 0)).ok()?;
        Some(OwnedFd::from_raw_fd(file))
    }
}

impl Export {
    /// Exports the addresses that `bytes` of data lie in, if the program has made the memory
    /// shareable by descriptor, and that is worth the time.
    pub fn of(
        allocation: &Allocation,
        addresses: Range<u64>,
        bytes: usize,
        process: u64,
    ) -> Option<Arc<Self>> {
        let most = MOST_DESCRIPTORS.min(bytes / WORTH_A_DESCRIPTOR);
        let [handle_types, pool] = driver::sharing_of(addresses.start);
        if most == 0 || handle_types & u64::from(DESCRIPTOR.0) == 0 {
            return None;
        }
        let _entered = allocation.context.enter().ok()?;
        let chunks =
            if pool == 0 { chunks_of(&addresses, most)? } else { vec![allocation.range()] };
        // Any chunk may be mapped anew, so the id stands for all of them.
        let mut hasher = DefaultHasher::new();
        chunks.iter().for_each(|chunk| (chunk, driver::fingerprint(chunk.start)).hash(&mut hasher));
        let name = [process, hasher.finish()];

        let mut open = lock(&OPEN);
        open.retain(|export| export.strong_count() > 0);
        let others: Vec<_> = open.iter().filter_map(Weak::upgrade).collect();
        if let Some(same) = others.iter().find(|other| other.list.name == name) {
            return Some(same.clone());
        } else if others.iter().map(|it| it.files.len()).sum::<usize>() + chunks.len()
            > MOST_DESCRIPTORS
        {
            return None;
        }
        let _stdio = crate::sys::stdio::guard();
        let (count, is_pool) = (chunks.len() as u64, (pool != 0).into());
        let (mut list, mut files) = (List { name, count, is_pool, ..List::new_zeroed() }, vec![]);
        for (chunk, entry) in chunks.iter().zip(&mut list.chunks) {
            let file = match pool {
                0 => export_chunk(chunk.start),
                _ => export_pool(pool, chunk.start, &mut list.pointer),
            }?;
            rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::CLOEXEC).ok()?;
            *entry = [file.as_raw_fd() as u64, chunk.end - chunk.start];
            files.push(file.into());
        }
        let export = Arc::new(Self { range: chunks[0].start..chunks.last()?.end, list, files });
        open.push(Arc::downgrade(&export));
        Some(export)
    }

    pub fn id(&self) -> u64 {
        self.list.name[1]
    }

    /// What a peer gives to [`receive`].
    pub fn place(&self) -> [u64; 8] {
        [&raw const self.list as u64, 0, 0, 0, 0, 0, 0, 0]
    }
}

/// A peer must not find the list once its descriptors may be other files'.
impl Drop for Export {
    fn drop(&mut self) {
        // SAFETY: the field is valid. The write is volatile, since only another process reads it.
        unsafe { (&raw mut self.list.name).write_volatile([0; 2]) };
    }
}

pub enum Received {
    /// The chunks in order, each with its length.
    Virtual(Vec<(OwnedFd, u64)>),
    Pool(OwnedFd, [u8; 64]),
}

/// Takes the descriptors of another process's export.
pub fn receive(pid: Pid, name: [u64; 2], [address, ..]: [u64; 8]) -> Result<Received> {
    let refused = crate::sys::refused("take the peer's descriptor of its device memory");
    let mut list = List::new_zeroed();
    let (into, length) = (list.as_mut_bytes().as_mut_ptr() as u64, size_of::<List>());
    // SAFETY: the list is writable, and any bytes are a valid one.
    unsafe { process::read(pid, into, address, length, address) }.map_err(&refused)?;
    let gone = || Error::invalid("the peer no longer exports that device memory");
    let listed = list.chunks.get(..list.count as usize).filter(|_| list.name == name);
    let take = |&[file, length]: &[u64; 2]| Ok((process::take_file(pid, file as i32)?, length));
    let taken: std::result::Result<Vec<_>, _> = listed.ok_or_else(gone)?.iter().map(take).collect();
    let mut chunks = taken.map_err(&refused)?;
    let found: [u64; 2] = transmute!(process::read_probe(pid, address).map_err(&refused)?);
    match list.is_pool {
        _ if found != name => Err(gone()),
        0 => Ok(Received::Virtual(chunks)),
        _ => Ok(Received::Pool(chunks.pop().ok_or_else(gone)?.0, list.pointer)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    const NAME: [u64; 2] = [5, 6];

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(2_000)
        })]

        #[test]
        fn only_a_whole_list_of_open_descriptors_is_taken(
            name in prop_oneof![4 => Just(NAME), 1 => any::<[u64; 2]>()],
            count in prop_oneof![0..4u64, 60..70u64, any::<u64>()],
            is_pool in prop_oneof![Just(0), any::<u64>()],
            (closed, number) in (0..2 * MOST_DESCRIPTORS, prop_oneof![i32::MIN..0, 1 << 30..i32::MAX]),
            length: u64,
        ) {
            let file = std::fs::File::open("/dev/null").unwrap();
            let chunks = std::array::from_fn(|index| {
                [if index == closed { number } else { file.as_raw_fd() } as u64, length]
            });
            let list = List { name, count, is_pool, pointer: [0; 64], chunks };
            let place = [&raw const list as u64, 0, 0, 0, 0, 0, 0, 0];
            let taken = match receive(std::process::id() as Pid, NAME, place) {
                Ok(Received::Virtual(chunks)) => Some(chunks.len() as u64),
                Ok(Received::Pool(..)) => Some(count),
                Err(_) => None,
            };
            let is_whole = count <= closed.min(MOST_DESCRIPTORS) as u64 && (count > 0 || is_pool == 0);
            prop_assert_eq!(taken, (name == NAME && is_whole).then_some(count));
        }
    }
}
