//! Picks the transport between two workers from their addresses alone, so that both pick the same.

use super::state::{Endpoint, LOCAL, TransportIndex};
use super::transports::{Platform, Transports};
use crate::base::{Error, ErrorKind, Result};
use crate::sys::log::Level;
use crate::transport::{Costs, Description, Facts, Reaches};
use crate::wire::address::Address;

#[derive(Clone, Copy)]
pub(super) struct Selection {
    /// The transport that connects first.
    pub first: TransportIndex,
    /// A better one, whose wire-up the first is to carry.
    pub upgrade: Option<TransportIndex>,
}

impl<P: Platform> Transports<P> {
    pub(super) fn reaches(&self, index: TransportIndex, peer: &Address) -> Reaches {
        self.get(index).reaches(&self.address, peer)
    }

    /// Picks the best transport from `best` on. The error says why each will not do.
    pub(super) fn select_from(
        &mut self,
        best: TransportIndex,
        peer: &Address,
    ) -> std::result::Result<Selection, String> {
        let mut obstacles = Vec::new();
        for index in best..self.indices().end {
            if let Reaches::No(why) | Reaches::ForWireup(why) = self.reaches(index, peer) {
                obstacles.push(why);
            } else if self.get_mut(index).wireup().is_none() {
                return Ok(Selection { first: index, upgrade: None });
            } else if let Some(first) = self.auxiliary_for(peer) {
                return Ok(Selection { first, upgrade: Some(index) });
            }
        }
        if self.others.is_empty() {
            obstacles.push("TAGWIRE_TRANSPORTS or TAGWIRE_DEVICES leaves no other transport");
        }
        Err(obstacles.join(", and "))
    }

    fn auxiliary_for(&mut self, peer: &Address) -> Option<TransportIndex> {
        self.indices().find(|&index| {
            self.get_mut(index).auxiliary().is_some()
                && !matches!(self.reaches(index, peer), Reaches::No(_))
        })
    }

    pub(super) fn select(&mut self, peer: &Address) -> Result<Selection> {
        if peer.identity.id == self.address.identity.id {
            return Ok(Selection { first: LOCAL, upgrade: None });
        }
        self.select_from(LOCAL, peer).map_err(|why| self.no_path(peer, why))
    }

    pub(super) fn no_path(&self, peer: &Address, why: impl std::fmt::Display) -> Error {
        let message = format!("no path to {}: {why}", peer.identity.name());
        self.log.line(Level::Warn, &message);
        Error::new(ErrorKind::Unreachable, message)
    }

    /// The costs that a peer has until its path is decided. A protocol may plan a frame by them, so
    /// every path meets them; and it may ask for rkeys, so they promise those if any path has them.
    pub(super) fn provisional_costs(&self) -> Costs {
        let all = || self.indices().map(|index| self.get(index).facts().costs);
        Costs {
            frame: all().map(|costs| costs.frame).min().unwrap_or(0),
            eager: all().map(|costs| costs.eager).min().unwrap_or(0),
            shares_memory: false,
            has_rkeys: all().any(|costs| costs.has_rkeys),
        }
    }

    /// Describes the transport that a peer has, once its path is decided.
    pub fn facts(&self, endpoint: &Endpoint) -> Option<Facts> {
        Some(self.get(endpoint.path?).facts())
    }

    /// The name of the path that a peer has, or had until it was lost.
    pub fn path_name(&self, endpoint: &Endpoint) -> &'static str {
        self.description(endpoint)
            .map(|it| it.name)
            .or(endpoint.details.path_name)
            .unwrap_or("none")
    }

    /// Says which path a peer has, and why it has no better.
    pub fn describe(&self, endpoint: &Endpoint) -> String {
        let Some(found) = self.description(endpoint) else { return "not connected yet".into() };
        let mut parts = vec![found.details];
        if endpoint.path == Some(endpoint.details.first) {
            parts.extend(self.obstacles(endpoint));
        }
        Description { details: parts.join("; "), ..found }.to_string()
    }

    /// Says only why a peer has no better path. Of a lost peer on this host it knows nothing.
    pub fn reasons(&self, endpoint: &Endpoint) -> String {
        let details = &endpoint.details;
        if details.first == LOCAL {
            return self.description(endpoint).map(|it| it.details).unwrap_or_default();
        }
        let is_on_first = details.path_name == Some(self.get(details.first).facts().name);
        let obstacles = self.obstacles(endpoint).filter(|_| is_on_first);
        let failure = details.failover.iter().map(|it| format!("a path failed: {}", it.cause));
        obstacles.chain(failure).collect::<Vec<_>>().join("; ")
    }

    fn description(&self, endpoint: &Endpoint) -> Option<Description> {
        self.get(endpoint.path?).describe(endpoint.id?)
    }

    /// Says why a peer has none of the transports that are better than its first.
    fn obstacles(&self, endpoint: &Endpoint) -> impl Iterator<Item = String> {
        let details = &endpoint.details;
        let obstacle = |better| match self.reaches(better, &details.address) {
            Reaches::No(why) | Reaches::ForWireup(why) if details.address.has_entries() => {
                Some(why.to_string())
            }
            _ => (better == LOCAL).then(|| "the peer connected that way".into()),
        };
        (LOCAL..details.first).filter_map(obstacle).chain(details.declined.clone())
    }
}
