//! The plugin's endpoint, and the registrations made on it.

use super::plugin::{self, set_up};
use super::table::{ADDRESS_BYTES, BATCH, Completion, Domain, Handle, Limits, Memory};
use super::table::{Operation, Registered, Status, Table};
use crate::memory::{Run, cuda};
use crate::sys::host;
use rustix::fd::{BorrowedFd, OwnedFd};
use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::ptr::{null, null_mut};
use zerocopy::FromZeros;

/// Every call on a closed endpoint gives this.
const CLOSED: Status = -libc::ESHUTDOWN;

pub struct Endpoint {
    pub table: &'static Table,
    /// It is null once the endpoint is closed.
    handle: Handle,
    pub limits: Limits,
    /// The next key to ask for. Keys start at random, and an odd random step makes each differ.
    key: u64,
    key_step: u64,
}

// SAFETY: under `FI_THREAD_DOMAIN` any thread may make a call while no other does, and each call
// takes a unique reference.
unsafe impl Send for Endpoint {}

fn checked(status: Status) -> Result<(), Status> {
    if status == 0 { Ok(()) } else { Err(status) }
}

impl Endpoint {
    pub fn open(domain: &Domain, wants_device_memory: bool) -> Result<Self, String> {
        let table = plugin::table()?;
        let [key, key_step]: [u64; 2] =
            zerocopy::transmute!(host::random::<16>().map_err(|error| error.to_string())?);
        let (mut limits, mut handle, mut call) = (Limits::new_zeroed(), null_mut(), null());
        // SAFETY: the domain's texts end in zeros, and the call writes only its results.
        let status = set_up(|| unsafe {
            (table.open)(domain, wants_device_memory, &mut limits, &mut handle, &mut call)
        });
        if status != 0 {
            // SAFETY: a failure names its call with a literal.
            let call = unsafe { CStr::from_ptr(call) }.to_string_lossy();
            return Err(format!("{call} has failed: {}", table.explain(status)));
        }
        Ok(Self { table, handle, limits, key, key_step: key_step | 1 })
    }

    #[inline(always)]
    fn handle(&mut self) -> Result<Handle, Status> {
        if self.handle.is_null() { Err(CLOSED) } else { Ok(self.handle) }
    }

    pub fn is_closed(&self) -> bool {
        self.handle.is_null()
    }

    pub fn address(&self) -> &[u8] {
        &self.limits.address[..self.limits.address_length as usize]
    }

    /// Gives a copy of the wait descriptor, if there is one.
    pub fn wait_descriptor(&mut self) -> Option<OwnedFd> {
        let number =
            self.handle().ok().map(|_| self.limits.wait_descriptor).filter(|it| *it >= 0)?;
        // SAFETY: the provider keeps it open for as long as the endpoint is.
        rustix::io::fcntl_dupfd_cloexec(unsafe { BorrowedFd::borrow_raw(number) }, 3).ok()
    }

    /// Adds a peer's address to the address vector, and returns the provider's number for it.
    pub fn insert(&mut self, address: &[u8]) -> Result<u64, Status> {
        let (handle, mut padded, mut peer) = (self.handle()?, [0; ADDRESS_BYTES], 0);
        // The provider reads a length of its own, or a text up to its end.
        let fits = address.len() < ADDRESS_BYTES;
        padded
            .get_mut(..address.len())
            .filter(|_| fits)
            .ok_or(-libc::EINVAL)?
            .copy_from_slice(address);
        // SAFETY: the endpoint is open, and its provider's addresses fit the array.
        checked(set_up(|| unsafe { (self.table.insert)(handle, &padded, &mut peer) }))?;
        Ok(peer)
    }

    /// # Safety
    /// The number is from `insert`, and no operation names it now or later.
    pub unsafe fn remove(&mut self, peer: u64) {
        if let Ok(handle) = self.handle() {
            // SAFETY: the endpoint is open, and the caller has done with the number.
            unsafe { (self.table.remove)(handle, peer) };
        }
    }

    /// # Safety
    /// The provider may use the memory as `access` allows, until it is deregistered or the endpoint
    /// is closed.
    pub unsafe fn register(&mut self, run: Run, access: u32) -> Result<Registered, Status> {
        let (handle, mut registered) = (self.handle()?, Registered::default());
        let device = match run.allocation {
            None => -1,
            Some(_) => cuda::ordinal_of(run.start).ok_or(-libc::EFAULT)?,
        };
        self.key = self.key.wrapping_add(self.key_step);
        let memory = Memory { start: run.start, length: run.length, key: self.key, access, device };
        // SAFETY: the endpoint is open, and the caller has exposed the memory.
        checked(unsafe { (self.table.register)(handle, &memory, &mut registered) })?;
        Ok(registered)
    }

    pub fn deregister(&mut self, registered: Registered) {
        if !self.is_closed() {
            // SAFETY: the value is from `register`, cannot be copied, and its endpoint is open.
            unsafe { (self.table.deregister)(registered.handle) };
        }
    }

    /// # Safety
    /// The operation's context and bytes are the provider's until its completion, and its peer is in
    /// the address vector.
    #[inline(always)]
    pub unsafe fn post(&mut self, operation: &Operation) -> Result<(), Status> {
        // SAFETY: the endpoint is open, and the caller has lent the memory.
        checked(unsafe { (self.table.post)(self.handle()?, operation) })
    }

    #[inline(always)]
    pub fn poll<'a>(
        &mut self,
        room: &'a mut MaybeUninit<[Completion; BATCH]>,
    ) -> Result<&'a [Completion], Status> {
        let first = room.as_mut_ptr().cast::<Completion>();
        // SAFETY: the endpoint is open, and there is room for a batch.
        let count = unsafe { (self.table.poll)(self.handle()?, first) };
        // SAFETY: the plugin has stored so many.
        Ok(unsafe { std::slice::from_raw_parts(first, count.try_into().map_err(|_| count)?) })
    }

    /// Returns whether the wait descriptor will tell when the provider next needs a poll.
    pub fn try_wait(&mut self) -> bool {
        // SAFETY: the endpoint is open, and its queue has a wait object.
        self.limits.wait_descriptor >= 0
            && self.handle().is_ok_and(|handle| unsafe { (self.table.try_wait)(handle) } == 0)
    }

    /// Afterwards the provider touches none of the memory that it was given.
    pub fn close(&mut self) {
        if let Ok(handle) = self.handle() {
            self.handle = null_mut();
            // SAFETY: the endpoint was open, and the null keeps any later call from using it.
            set_up(|| unsafe { (self.table.close)(handle) });
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.close();
    }
}
