//! Leases, which keep an operation from ever reaching the provider with a stale key.
//!
//! Providers cannot be left to refuse one. Some check no key, some go on with a transfer after its
//! memory is deregistered, and some answer by dropping the messages under way. So an origin asks
//! before it first uses a region, and the region's end waits until each holder has released it.

use super::state::{Connection, Engine, Lease};
use crate::base::PeerId;
use crate::wire::ofi::{ACQUIRE, ALL_MEMORY, DENY, GRANT, RELEASE, REVOKE};

impl Engine {
    /// Says how far the lease on a peer's region has got, and asks for it the first time.
    pub fn lease(&mut self, peer: PeerId, region: u64) -> Lease {
        let Some(Connection { origin, .. }) = self.connections.get(peer) else {
            return Lease::Denied;
        };
        if let Some(&lease) = origin.leases.get(&region) {
            return lease;
        }
        origin.leases.insert(region, Lease::Asked);
        self.send_control(peer, ACQUIRE, region);
        Lease::Asked
    }

    pub fn take_lease_message(
        &mut self,
        peer: PeerId,
        class: u8,
        region: u64,
    ) -> Result<(), &'static str> {
        let Some(connection) = self.connections.get(peer) else { return Ok(()) };
        let Connection { origin, target, ending, .. } = connection;
        match class {
            ACQUIRE if ending.is_none() && self.exposed.contains_key(&region) => {
                target.leases.insert(region);
                self.send_control(peer, GRANT, region);
            }
            ACQUIRE => self.send_control(peer, DENY, region),
            GRANT | DENY => {
                if let Some(lease @ Lease::Asked) = origin.leases.get_mut(&region) {
                    *lease = if class == GRANT { Lease::Granted } else { Lease::Denied };
                }
            }
            REVOKE => {
                origin.is_revoked |= region == ALL_MEMORY;
                self.give_up(peer, region);
            }
            RELEASE if region == ALL_MEMORY => {
                target.leases.clear();
                target.is_released = true;
            }
            RELEASE => _ = target.leases.remove(&region),
            _ => return Err("an unknown control message"),
        }
        Ok(())
    }

    /// Starts no more operations on a peer's region, or on any of its memory, and then releases it.
    pub fn give_up(&mut self, peer: PeerId, region: u64) {
        let Some(Connection { origin, .. }) = self.connections.get(peer) else { return };
        origin.is_stopped |= region == ALL_MEMORY;
        // A revocation that has overtaken its grant is remembered, so that the grant has no effect.
        if origin.leases.remove(&region).is_some_and(|lease| lease != Lease::Granted) {
            origin.leases.insert(region, Lease::Denied);
        }
        if !origin.revoked.contains(&region) {
            origin.revoked.push(region);
        }
        self.release_unused(peer);
    }

    pub fn release_unused(&mut self, peer: PeerId) {
        let Some(Connection { origin, .. }) = self.connections.get(peer) else { return };
        let is_unused = |&mut region: &mut u64| {
            !origin.requests.values().any(|it| region == ALL_MEMORY || it.region == region)
        };
        let unused: Vec<_> = origin.revoked.extract_if(.., is_unused).collect();
        unused.into_iter().for_each(|region| self.send_control(peer, RELEASE, region));
    }

    /// Asks a region's holders to release it, and returns who they are.
    pub fn revoke(&mut self, region: u64) -> Vec<PeerId> {
        let holds = |connection: &&Connection| connection.target.leases.contains(&region);
        let holders: Vec<_> = self.connections.iter().filter(holds).map(|it| it.peer).collect();
        holders.iter().for_each(|&peer| self.send_control(peer, REVOKE, region));
        holders
    }
}
