//! Copies between the device memory of two local peers.

use super::Shm;
use super::link::Link;
use crate::base::{Blocks, PeerId};
use crate::memory::Data;
use crate::sys::log::Level;
use crate::sys::process::Pid;
use crate::wire::rkey::Rkey;
use std::sync::atomic::Ordering::SeqCst;

impl Link {
    /// The driver cannot open its own process's handles, and has no need to.
    fn is_of_this_process(&self) -> bool {
        matches!(self.access, super::cma::Access::Own) || self.pid == std::process::id() as Pid
    }
}

impl Shm {
    pub(super) fn export_late(&self, peer: PeerId, data: &Data) -> Option<Rkey> {
        data.on_device()?.export(self.link(peer)?.is_of_this_process())
    }

    pub fn import(
        &mut self,
        peer: PeerId,
        data: &mut Data,
        export: &Rkey,
        wanted: &[Blocks],
    ) -> Option<()> {
        let link = self.links.get_mut(peer.index())?.as_mut()?;
        let exporter = (!link.is_of_this_process()).then_some(&mut link.exporter);
        let imported = data.on_device_mut()?.import(export, exporter, wanted);
        let warn = |error: &_| {
            let name = link.identity.name();
            self.log.line(Level::Warn, format_args!("device data of {name} is staged: {error}"));
        };
        imported.inspect_err(warn).ok()?.then_some(())
    }

    /// SeqCst: pairs with the peer's `withdraw`.
    pub fn is_intact(&self, peer: PeerId) -> bool {
        self.link(peer).filter(|link| link.ending.is_none()).is_some_and(|link| {
            (link.inbound.iter()).all(|it| it.reader.header().writer.closed.load(SeqCst) == 0)
        })
    }
}
