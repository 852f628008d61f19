//! The libfabric transport behind the trait for remote memory: rkeys, and their registrations.

use super::state::Shared;
use super::table::{Opcode, REMOTE_READ, REMOTE_WRITE};
use super::worker::Ofi;
use crate::base::{Blocks, PeerId, Rights};
use crate::memory::{Area, Data, Run};
use crate::transport::{PostStatus, Registration, RemoteMemory, RemoteOp};
use crate::wire::ofi::{OfiRkey, RKEY_KIND};
use crate::wire::rkey::Rkey;
use std::sync::{Arc, Weak};

/// Frames are quicker than a registration and a read below this length.
const SHORTEST_REGISTERED: u64 = 32 << 10;

/// Keeps memory registered for peers.
struct Exposure {
    shared: Weak<Shared>,
    number: u64,
    /// A send's buffer is for one peer, which has done with it when the send ends.
    reader: Option<PeerId>,
}

impl Drop for Exposure {
    fn drop(&mut self) {
        let Some(shared) = self.shared.upgrade() else { return };
        let Some(reader) = self.reader else { return shared.withdraw(self.number) };
        let mut engine = shared.lock();
        if let Some(registered) = engine.exposed.remove(&self.number) {
            engine.endpoint.deregister(registered);
        }
        if let Some(connection) = engine.connections.get(reader) {
            connection.target.buffers -= 1;
        }
    }
}

impl Ofi {
    /// # Safety
    /// Peers may use the memory as `access` allows, while the result lasts.
    unsafe fn expose(
        &self,
        run: Run,
        access: u32,
        reader: Option<PeerId>,
    ) -> Option<(Rkey, Registration)> {
        let shared = self.shared()?;
        let mut engine = shared.lock();
        // SAFETY: the caller has exposed the memory, and the result deregisters it.
        let registered = unsafe { engine.register(run, access) }?;
        engine.serial += 1;
        let number = engine.serial;
        let body = OfiRkey {
            address: if engine.endpoint.limits.uses_virtual_addresses { run.start } else { 0 }
                .into(),
            length: run.length.into(),
            key: registered.key.into(),
            region: if reader.is_some() { 0 } else { number }.into(),
            is_readable: (access & REMOTE_READ != 0).into(),
            is_writable: (access & REMOTE_WRITE != 0).into(),
        };
        engine.exposed.insert(number, registered);
        if let Some(connection) = reader.and_then(|peer| engine.connections.get(peer)) {
            connection.target.buffers += 1;
        }
        let exposure = Exposure { shared: Arc::downgrade(shared), number, reader };
        Some((Rkey::new(RKEY_KIND, &body), Some(Arc::new(exposure))))
    }
}

impl RemoteMemory<Area> for Ofi {
    fn takes_region_rkeys(&self, peer: PeerId) -> bool {
        self.shared().is_some_and(|shared| shared.lock().takes_rma(peer))
    }

    fn register_buffer(&mut self, peer: PeerId, data: &Data) -> Option<(Rkey, Registration)> {
        let run = data.run()?;
        if run.length < SHORTEST_REGISTERED || !self.takes_region_rkeys(peer) {
            return None;
        }
        // SAFETY: the run is a send's buffer, which stays valid and unwritten until the send ends.
        unsafe { self.expose(run, REMOTE_READ, Some(peer)) }
    }

    fn register_region(&mut self, area: &Area, rights: Rights) -> Option<(Rkey, Registration)> {
        let run = area.run().filter(|run| area.takes_direct_copies() && run.length > 0)?;
        let grant = |needed, flag| if rights.contains(needed) { flag } else { 0 };
        let access = grant(Rights::READ, REMOTE_READ) | grant(Rights::WRITE, REMOTE_WRITE);
        // SAFETY: the region is exposed with these rights for as long as it keeps the registration.
        (access != 0).then(|| unsafe { self.expose(run, access, None) })?
    }

    fn post(
        &mut self,
        peer: PeerId,
        op: RemoteOp,
        data: Option<&mut Data>,
        rkey: &Rkey,
        blocks: &[Blocks],
    ) -> PostStatus {
        let start = || {
            let opcode = match op {
                RemoteOp::Read => Opcode::Read,
                RemoteOp::Write => Opcode::Write,
                RemoteOp::Add(_) | RemoteOp::CompareSwap { .. } => return None,
            };
            let (local, remote) = (data?.run()?, rkey.body(RKEY_KIND)?);
            // SAFETY: the data is the operation's own, and is in use until its completion ends.
            unsafe { self.shared()?.lock().start_rma(peer, opcode, local, &remote, blocks) }
        };
        start().unwrap_or(PostStatus::Unsupported)
    }
}
