//! The KNEM driver, through the ioctl interface of its ABI 0x0d.

use super::mutex;
use rustix::fd::{AsRawFd, OwnedFd};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::ioctl::{Opcode, opcode};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

pub const PATH: &str = "/dev/knem";
const ABI: u32 = 0x0d;
const SINGLE_USE: u32 = 1 << 5;
const SUCCESS: u32 = 1;

// The directions are the driver's, and do not say which way the arguments travel.
const GET_INFO: Opcode = opcode::write::<Info>(b'K', 0x10);
const CREATE_REGION: Opcode = opcode::read_write::<Creation>(b'K', 0x21);
const DESTROY_REGION: Opcode = opcode::read::<u64>(b'K', 0x22);
const INLINE_COPY: Opcode = opcode::read::<InlineCopy>(b'K', 0x33);

#[derive(Default)]
#[repr(C)]
struct Info {
    abi: u32,
    features: u32,
    ignored_flags: u32,
    forced_flags: u32,
}

/// A run of this process's memory.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Span {
    pub start: u64,
    pub length: u64,
}

#[derive(Default)]
#[repr(C)]
struct Creation {
    spans: u64,
    count: u32,
    flags: u32,
    protection: u32,
    padding: u32,
    cookie: u64,
}

#[derive(Default)]
#[repr(C)]
struct InlineCopy {
    spans: u64,
    count: u32,
    writes: u32,
    cookie: u64,
    offset: u64,
    flags: u32,
    status: u32,
    status_index: u32,
    padding: u32,
}

pub struct Device {
    file: OwnedFd,
    /// These are the live regions. A forked child shares the descriptor, and could destroy them.
    cookies: Mutex<BTreeSet<u64>>,
    process: u32,
}

/// Pinned pages, which other processes reach by the cookie until this is dropped. The driver then
/// gives the same cookie to the next region, and lets the copies that have begun run on.
pub struct Region {
    device: Arc<Device>,
    pub cookie: u64,
}

impl Device {
    /// Opens the device and tries a copy. The error says why it is of no use.
    pub fn open() -> Result<Arc<Self>, String> {
        let _stdio = super::stdio::guard();
        let file = rustix::fs::open(PATH, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())
            .map_err(|errno| format!("cannot open {PATH}: {errno}"))?;
        let device =
            Arc::new(Self { file, cookies: Mutex::default(), process: std::process::id() });
        let mut info = Info::default();
        // SAFETY: the argument is the request's, and holds no address.
        unsafe { device.control(GET_INFO, &mut info) }.map_err(explain)?;
        if info.abi != ABI {
            return Err(format!("{PATH} has ABI {:#04x}, not {ABI:#04x}", info.abi));
        } else if info.forced_flags & SINGLE_USE != 0 {
            return Err(format!("{PATH} is set to destroy each region at its first use"));
        }
        static TRIAL: [u8; 8] = *b"tagwire!";
        // SAFETY: the memory is static, and only read.
        let region =
            unsafe { device.pin(&[Span::of(&TRIAL)], libc::PROT_READ) }.map_err(explain)?;
        let is_right = device.front(region.cookie).map_err(explain)? == TRIAL;
        is_right.then_some(device).ok_or_else(|| format!("a trial copy through {PATH} went wrong"))
    }

    /// # Safety
    /// The argument is the request's, and the driver may use the addresses in it.
    unsafe fn control<T>(&self, request: Opcode, argument: &mut T) -> Result<(), Errno> {
        // SAFETY: the descriptor is KNEM's, and the caller gives the type that the request takes.
        match unsafe { libc::ioctl(self.file.as_raw_fd(), request as _, &raw mut *argument) } {
            0 => Ok(()),
            _ => Err(super::last_errno()),
        }
    }

    /// Locks the cookies, or gives `None` in a forked child.
    fn cookies(&self) -> Option<MutexGuard<'_, BTreeSet<u64>>> {
        let lock = || mutex::lock(&self.cookies);
        (self.process == std::process::id()).then(lock)
    }

    /// Declares memory as a region, which pins its pages.
    ///
    /// # Safety
    /// Whoever learns the cookie may use the memory as the protection says.
    pub unsafe fn pin(self: &Arc<Self>, spans: &[Span], protection: i32) -> Result<Region, Errno> {
        let mut cookies = self.cookies().ok_or(Errno::BADF)?;
        let mut creation = Creation {
            spans: spans.as_ptr() as u64,
            count: spans.len() as u32,
            protection: protection as u32,
            ..Creation::default()
        };
        // SAFETY: the array outlives the call, and the caller lets peers use the memory.
        unsafe { self.control(CREATE_REGION, &mut creation) }?;
        cookies.insert(creation.cookie);
        Ok(Region { device: self.clone(), cookie: creation.cookie })
    }

    /// Like [`Self::pin`], for memory that will change. Pinned only for reading, a page that is
    /// untouched or copy-on-write would be left behind by its owner's first store.
    ///
    /// # Safety
    /// As for [`Self::pin`].
    pub unsafe fn pin_changing(
        self: &Arc<Self>,
        spans: &[Span],
        protection: i32,
    ) -> Result<Region, Errno> {
        // SAFETY: the region that is returned has just the rights that the caller allows, and nobody
        // learns the cookie of the other.
        let pin = |protection| unsafe { self.pin(spans, protection) };
        let writable = pin(protection | libc::PROT_WRITE)?;
        if protection & libc::PROT_WRITE == 0 { pin(protection) } else { Ok(writable) }
    }

    /// Copies between a span and a region from an offset on. It stops silently at the region's end.
    ///
    /// # Safety
    /// The span may be written, unless this `writes` the region.
    pub unsafe fn copy(
        &self,
        span: Span,
        cookie: u64,
        offset: u64,
        writes: bool,
    ) -> Result<(), Errno> {
        let (spans, writes) = (&raw const span as u64, writes.into());
        let mut copy = InlineCopy { spans, count: 1, writes, cookie, offset, ..Default::default() };
        // SAFETY: without flags the copy ends within the call, while the caller's span is valid.
        unsafe { self.control(INLINE_COPY, &mut copy) }?;
        if copy.status == SUCCESS { Ok(()) } else { Err(Errno::FAULT) }
    }

    /// Reads a region's first bytes. Those past its end are left zero.
    pub fn front<const N: usize>(&self, cookie: u64) -> Result<[u8; N], Errno> {
        let mut found = [0; N];
        let span = Span { start: found.as_mut_ptr() as u64, length: N as u64 };
        // SAFETY: the span covers the local array, which is there to be written.
        unsafe { self.copy(span, cookie, 0, false) }.map(|()| found)
    }

    fn destroy(&self, mut cookie: u64) {
        // SAFETY: the argument is the request's, and holds no address.
        let _ = unsafe { self.control(DESTROY_REGION, &mut cookie) };
    }

    /// Destroys the regions ahead of their holders. None may be made afterwards.
    pub fn destroy_all(&self) {
        if let Some(mut cookies) = self.cookies() {
            std::mem::take(&mut *cookies).into_iter().for_each(|cookie| self.destroy(cookie));
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if self.device.cookies().is_some_and(|mut cookies| cookies.remove(&self.cookie)) {
            self.device.destroy(self.cookie);
        }
    }
}

impl Span {
    pub fn of<T>(value: &T) -> Self {
        Self { start: &raw const *value as u64, length: size_of::<T>() as u64 }
    }
}

pub fn explain(errno: Errno) -> String {
    format!("{PATH} refused a request: {errno}")
}

/// Gives the place and value of a word that changes just before each `fork`, or `None` during one.
/// After a fork, a store moves its process to a new page, and a region keeps the old one.
pub fn fork_mark() -> Option<(Span, u64)> {
    static EDGES: AtomicU64 = AtomicU64::new(0);
    static IS_COUNTING: OnceLock<bool> = OnceLock::new();
    extern "C" fn count() {
        EDGES.fetch_add(1, SeqCst);
    }
    // SAFETY: the handlers only change an atomic, and the C library drops them at `dlclose`.
    let start = || unsafe { libc::pthread_atfork(Some(count), Some(count), Some(count)) } == 0;
    let is_counting = *IS_COUNTING.get_or_init(start);
    let edges = EDGES.load(SeqCst);
    (is_counting && edges.is_multiple_of(2)).then(|| (Span::of(&EDGES), edges))
}

#[cfg(test)]
mod tests {
    use super::*;
    use memoffset::offset_of;

    macro_rules! layout {
        ($name:ty: $($field:ident)*) => { [$(offset_of!($name, $field),)* size_of::<$name>()] };
    }

    #[test]
    fn layouts_are_pinned() {
        assert_eq!(layout!(Info: abi features ignored_flags forced_flags), [0, 4, 8, 12, 16]);
        assert_eq!(layout!(Span: start length), [0, 8, 16]);
        assert_eq!(layout!(Creation: spans count flags protection cookie), [0, 8, 12, 16, 24, 32]);
        assert_eq!(
            layout!(InlineCopy: spans count writes cookie offset flags status status_index),
            [0, 8, 12, 16, 24, 32, 36, 40, 48]
        );
    }

    #[test]
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    fn requests_are_pinned() {
        assert_eq!(
            [GET_INFO, CREATE_REGION, DESTROY_REGION, INLINE_COPY].map(|request| request as u32),
            [0x4010_4b10, 0xc020_4b21, 0x8008_4b22, 0x8030_4b33]
        );
    }
}
