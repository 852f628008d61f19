//! Peers that come through a listener, and ending any peer on purpose.

use super::Mesh;
use crate::base::{Error, ErrorKind, PeerId, Result};
use crate::fabric::Sink;
use crate::sys::fork::Unshared;
use crate::sys::host;
use crate::sys::log::Level;
use crate::transport::directory::Route;
use crate::transport::door::{Answered, Request};
use crate::transport::route;
use crate::wire::address::{Address, Identity};
use crate::wire::call::{self, Call, LONGEST_NOTE};
use std::net::SocketAddr;

impl Mesh {
    /// Starts to connect to a listener. Sends to the peer wait until the server has accepted.
    pub fn call(
        &mut self,
        places: &[SocketAddr],
        secret: &[u8],
        client_id: u64,
        data: &[u8],
    ) -> Result<PeerId> {
        if data.len() > LONGEST_NOTE {
            return Err(Error::invalid(format_args!(
                "a client's data has at most {LONGEST_NOTE} bytes"
            )));
        }
        let alias = host::random()?;
        let unknown = Address::of_caller(Identity::new([0; 16], [0; 16], "the server")?);
        let peer = self.directory.add_as(alias, unknown);
        self.directory[peer].route = Route::Calling;
        let request = Call {
            kind: call::REQUEST,
            client_id,
            alias: call::other_alias(alias),
            address: Some(self.address.clone()),
            note: data.into(),
        };
        self.hurry();
        self.doors
            .call(peer, places, secret, &request)
            .map(|()| peer)
            .inspect_err(|_| self.directory.remove(peer))
    }

    pub fn is_calling(&self, peer: PeerId) -> bool {
        self.directory[peer].route == Route::Calling
    }

    /// On failure the client is rejected, with the reason.
    pub fn accept(&mut self, mut request: Request) -> Result<PeerId> {
        let route = match route::choose(&self.address, &request.address) {
            _ if self.directory.find(&request.alias).is_some() => {
                Err("its connection's name is taken".into())
            }
            // A worker's own rings have only one end.
            _ if request.address.identity.id == self.address.identity.id => self
                .network
                .as_ref()
                .map(|_| Route::Network)
                .ok_or("a worker needs tcp to be its own client".into()),
            chosen => chosen,
        };
        let route = route.map_err(|obstacle| {
            let message = format!("no path to {}: {obstacle}", request.address.identity.name());
            request.refuse(&message);
            Error::new(ErrorKind::Unreachable, message)
        })?;
        let peer = self.directory.add_as(request.alias, request.address.clone());
        let address = Some(self.address.clone());
        let reply = |kind| Call { kind, address, ..Call::default() };
        let has_tcp = self.network.is_some() && !request.address.tcp.is_empty();
        // Shared memory is set up before the reply. It takes more descriptors than the socket, which
        // can stay where those are short.
        let joined = match (route == Route::Local).then(|| self.join(peer, None)) {
            Some(Ok(())) => {
                request.reply(&reply(call::MOVE));
                Ok(())
            }
            Some(Err(error)) if !has_tcp => Err(error),
            failed => {
                if let Some(Err(error)) = failed {
                    self.log.line(Level::Warn, error.within("a local client stays on tcp"));
                }
                self.join(peer, request.reply(&reply(call::STAY)))
            }
        };
        joined.map(|()| peer).inspect_err(|error| {
            request.refuse(&error.to_string());
            self.directory.remove(peer);
        })
    }

    /// Gives a peer its link: the socket, or else shared memory.
    fn join(&mut self, peer: PeerId, socket: Option<Unshared>) -> Result<()> {
        self.hurry();
        let entry = &mut self.directory[peer];
        entry.route = match (socket, &mut self.network) {
            (None, _)
                if self.allowed.shm && entry.address.identity.id != self.address.identity.id =>
            {
                self.local.open(peer, &entry.address, entry.other_alias()).map(|()| Route::Local)?
            }
            (Some(socket), Some(network)) => {
                network.sockets.adopt(peer, &entry.address, socket).map(|()| Route::Network)?
            }
            _ => {
                return Err(Error::new(
                    ErrorKind::Protocol,
                    "the server chose a transport that this worker lacks",
                ));
            }
        };
        Ok(())
    }

    /// Returns whether anything happened.
    pub(super) fn tick_sessions(&mut self, events: &[u64], sink: &mut impl Sink) -> bool {
        let mut worked = !events.is_empty();
        for (peer, answered) in
            if self.doors.is_unused() { Vec::new() } else { self.doors.tick(events) }
        {
            worked = true;
            // The server's shared memory may have come before its reply.
            if !self.is_calling(peer) {
                continue;
            }
            let joined = answered.and_then(|Answered { address, socket }| {
                self.directory[peer].address = address;
                self.join(peer, socket)
            });
            if let Err(cause) = joined {
                self.directory[peer].route = Route::Ended;
                sink.lost(peer, cause);
            }
        }
        for (peer, cause) in std::mem::take(&mut self.cuts) {
            worked = true;
            self.doors.give_up(peer);
            match (self.directory[peer].route, &mut self.network) {
                (Route::Ended, _) => {}
                (Route::Local, _) => self.local.cut(peer, cause),
                (Route::Network, Some(network)) => {
                    network.cut(peer, cause, &mut self.directory, sink)
                }
                _ => {
                    self.directory[peer].route = Route::Ended;
                    sink.lost(peer, cause);
                }
            }
        }
        worked
    }
}
