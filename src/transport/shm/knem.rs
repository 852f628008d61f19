//! Direct copies through KNEM, between local peers of which one cannot use CMA.
//!
//! A message's cookie lasts until its receiver has answered or its sender has closed the link. A
//! region's can go at any time, and then names the next region. So a region has a second cookie,
//! for its generation, which an origin reads before each copy with its `copying` flag up, as for CMA.

use super::cma;
use super::link::{Access, Link};
use super::links::Links;
use super::ring::Writer;
use crate::base::{Blocks, PeerId, Rights};
use crate::memory::{Area, Data};
use crate::memory::{Buffer, Region, RegionAddress};
use crate::sys::knem::{self, Device, Span};
use crate::sys::log::{Level, Log};
use crate::transport::{Description, Registration, RemoteOp};
use crate::wire::rkey::Rkey;
use rustix::io::Errno;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// Less than this goes through shared memory, which takes no system call.
const SHORTEST: usize = 32 << 10;

const RKEY_KIND: u8 = 2;

/// What a side says in its outbound ring: it has no device, has one, or has one and lacks CMA.
const UNABLE: u32 = 0;
const ABLE: u32 = 1;
const IN_NEED: u32 = 2;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Cookies {
    cookie: u64,
    length: u64,
    proof_cookie: u64,
    /// What the second cookie reads while the first is good: the region's generation, and its owner's
    /// fork mark. A message has zeros.
    proof: [u8; 24],
}

/// The fork mark begins here in a proof.
const FORK_MARK: usize = 16;

pub struct Knem {
    /// The error says why there is none.
    device: Result<Arc<Device>, String>,
    /// Why the device was given up. It stays open for the regions that are left.
    refusal: Option<String>,
    allows_cma: bool,
    log: Log,
}

/// Says why this process cannot use KNEM, if it cannot.
pub fn obstacle() -> Option<String> {
    Device::open().err()
}

impl Knem {
    pub fn new(is_allowed: bool, allows_cma: bool, log: Log) -> Self {
        let left_out = || Err("TAGWIRE_TRANSPORTS leaves it out".into());
        let device = is_allowed.then(Device::open).unwrap_or_else(left_out);
        Self { device, refusal: None, allows_cma, log }
    }

    fn usable(&self) -> Result<&Arc<Device>, &String> {
        self.refusal.as_ref().map_or(self.device.as_ref(), Err)
    }

    pub fn announce(&self, writer: Option<&Writer>, access: &Access) {
        let state = match access {
            _ if self.usable().is_err() => UNABLE,
            Access::Denied(_) => IN_NEED,
            Access::Untried if !self.allows_cma || cma::obstacle().is_some() => IN_NEED,
            _ => ABLE,
        };
        writer.inspect(|writer| writer.header().writer.knem.store(state, Relaxed));
    }

    /// Returns the device, if it is the way to this peer.
    fn serving(&self, link: &Link) -> Option<&Arc<Device>> {
        let device = self.usable().ok()?;
        match link.reader.as_ref()?.header().writer.knem.load(Relaxed) {
            IN_NEED => Some(device),
            ABLE if matches!(link.details.access, Access::Denied(_)) => Some(device),
            _ => None,
        }
    }

    pub fn path(&self, link: &Link) -> Description {
        let (name, details) = match (&link.details.access, self.serving(link)) {
            (Access::Own, _) => ("self", "the peer is this worker".into()),
            (Access::Denied(why), Some(_)) => ("shm+knem", format!("same host; cma is off: {why}")),
            (_, Some(_)) => ("shm+knem", "same host; cma is off for the peer".into()),
            (Access::Denied(why), None) => {
                let no_knem = self.usable().err().map_or("the peer has none", String::as_str);
                ("shm", format!("same host; single copy is off: {why}; knem: {no_knem}"))
            }
            (Access::Untried, None) => {
                ("shm", "same host; cma is tried when the peer answers".into())
            }
            (Access::Proven, None) => {
                ("shm+cma", "same host, and a trial read of its memory worked".into())
            }
        };
        Description { name, details }
    }

    pub fn close(&mut self) {
        if let Ok(device) = std::mem::replace(&mut self.device, Err("it is closed".into())) {
            device.destroy_all();
        }
    }

    /// Gives the device up where it refuses. Memory that cannot be pinned, or a cookie that is stale
    /// or another region's by now, says nothing about the next request.
    fn check<T>(&mut self, links: &Links, answer: Result<T, Errno>) -> Option<T> {
        const PASSING: [Errno; 7] = [
            Errno::PERM,
            Errno::FAULT,
            Errno::NOMEM,
            Errno::AGAIN,
            Errno::INTR,
            Errno::INVAL,
            Errno::ACCESS,
        ];
        if let Some(&errno) = answer.as_ref().err().filter(|errno| !PASSING.contains(errno)) {
            self.log.line(Level::Warn, format_args!("knem is off: {}", knem::explain(errno)));
            self.refusal = Some(knem::explain(errno));
            for link in links.iter() {
                self.announce(link.writer.as_ref(), &link.details.access);
            }
        }
        answer.ok()
    }

    /// Returns the device, if it is the way to a peer whose link is not ending.
    pub fn device_for(&self, links: &Links, peer: PeerId) -> Option<&Arc<Device>> {
        self.serving(links.get(peer.index()).filter(|link| link.ending.is_none())?)
    }

    pub fn register_buffer(
        &mut self,
        links: &Links,
        peer: PeerId,
        data: &Data,
    ) -> Option<(Rkey, Registration)> {
        let device = self.device_for(links, peer).filter(|_| data.length() >= SHORTEST)?;
        let span = Span { start: data.address()?, length: data.length() as u64 };
        // SAFETY: it is a send's buffer, which is there to be read while the registration lasts.
        let region = self.check(links, unsafe { device.pin(&[span], libc::PROT_READ) })?;
        let cookies =
            Cookies { cookie: region.cookie, length: span.length, ..Cookies::new_zeroed() };
        Some((Rkey::new(RKEY_KIND, &cookies), Some(Arc::new(region))))
    }

    pub fn register_region(
        &mut self,
        links: &Links,
        area: &Area,
        rights: Rights,
    ) -> Option<(Rkey, Registration)> {
        let bit = |right, bit| if rights.contains(right) { bit } else { 0 };
        let protection = bit(Rights::READ, libc::PROT_READ) | bit(Rights::WRITE, libc::PROT_WRITE);
        if area.length() < SHORTEST || protection == 0 {
            return None;
        }
        let RegionAddress { start, generation } = area.address()?;
        let device = self.usable().ok()?;
        let (mark, forks) = knem::fork_mark()?;
        let data = Span { start, length: area.length() as u64 };
        let checked = Span { start: generation.address, length: generation.value.len() as u64 };
        // SAFETY: the region is exposed with these rights, and has its generation, while the
        // registration lasts.
        let pin = |spans: &[Span], protection| unsafe { device.pin_changing(spans, protection) };
        let pin_both = || Ok([pin(&[checked, mark], libc::PROT_READ)?, pin(&[data], protection)?]);
        let regions = pin_both();
        let regions = self.check(links, regions)?;
        let [proof_cookie, cookie] = regions.each_ref().map(|region| region.cookie);
        let proof = [&generation.value[..], forks.as_bytes()].concat().try_into().ok()?;
        let cookies = Cookies { cookie, length: data.length, proof_cookie, proof };
        Some((Rkey::new(RKEY_KIND, &cookies), Some(Arc::new(regions))))
    }

    /// Reads or writes one run of a peer's memory, or declines.
    pub fn copy(
        &mut self,
        links: &Links,
        peer: PeerId,
        op: RemoteOp,
        data: &mut Data,
        rkey: &Rkey,
        blocks: &[Blocks],
    ) -> Option<()> {
        let (RemoteOp::Read | RemoteOp::Write, &[Blocks { offset, length, count: 1, .. }]) =
            (op, blocks)
        else {
            return None;
        };
        let device = self.usable().ok().filter(|_| (SHORTEST..=data.length()).contains(&length))?;
        let link = links.get(peer.index()).filter(|link| link.ending.is_none())?;
        let region: Cookies = rkey.body(RKEY_KIND)?;
        // The driver would cut the copy short, and report success.
        offset.checked_add(length).filter(|&end| end as u64 <= region.length)?;
        let span = Span { start: data.address()?, length: length as u64 };
        // SAFETY: the span is within the buffer, which is there to be written if the operation reads.
        let copy =
            || unsafe { device.copy(span, region.cookie, offset as u64, op == RemoteOp::Write) };
        let copy_if_region_lasts = || {
            let lasts = device.front(region.proof_cookie)? == region.proof && link.is_peer_open();
            lasts.then_some(()).ok_or(Errno::INVAL).and_then(|()| copy())?;
            // A fork during the copy may have moved the owner to other pages, so a request follows.
            let has_forked = |proof: [u8; 24]| proof[FORK_MARK..] != region.proof[FORK_MARK..];
            match device.front(region.proof_cookie).is_ok_and(has_forked) {
                true => Err(Errno::INVAL),
                false => Ok(()),
            }
        };
        let is_message = region.proof == [0; 24];
        let copied = if is_message { copy() } else { link.while_copying(copy_if_region_lasts) };
        self.check(links, copied)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use memoffset::offset_of;

    #[test]
    fn layout_is_pinned() {
        let ends = [
            offset_of!(Cookies, length),
            offset_of!(Cookies, proof_cookie),
            offset_of!(Cookies, proof),
            size_of::<Cookies>(),
        ];
        assert_eq!(ends, [8, 16, 24, 48]);
        assert_eq!(offset_of!(super::super::ring::WriterState, knem), 12);
    }
}
