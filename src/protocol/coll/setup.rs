//! How a group finds its topology and gets its shared segments.
//!
//! The members gather each other's localities, and so all work out the same topology. The first member
//! on each host makes a segment, and the others there map it. The members then gather whether that
//! worked. A host on which it did not counts as a host for each of its members.

use super::collective::{Collective, Kind};
use super::group::{Mapping, Stage};
use super::messages::{Blocks, Schedule};
use super::segment::{self, Shared};
use super::step::Step;
use super::topology::{Members, Topology};
use crate::base::{Error, Handle, RawSpan, Result, Slice};
use crate::endpoint::{Platform, SegmentOf};
use crate::protocol::completion::Completions;
use crate::protocol::engine::Engine;
use crate::transport::{Segment, SegmentOffer, SharedMemory};
use crate::wire::group::Locality;
use crate::wire::hello::SegmentKey;
use zerocopy::{FromBytes, IntoBytes};

/// The set-up takes about as long as so many short collectives by messages, and many groups never run
/// as many.
const MOST_BEFORE_SETUP: u32 = 16;

/// Whether a collective runs by messages in a group that is not set up, after `count` others. A
/// reduction that rounds does not, since its bits would differ from those of the later ones. Nor does a
/// scatter, whose tree of messages needs every member to know the blocks' exact length.
pub(super) fn can_precede_setup(collective: &Collective, count: u32) -> bool {
    count < MOST_BEFORE_SETUP
        && !matches!(collective.kind, Kind::Alltoall | Kind::Scatter | Kind::ReduceScatter)
        && collective.reduction.is_none_or(|it| it.is_exact())
}

impl<P: Platform, C: Completions> Engine<P, C> {
    /// Goes on to the next stage of a group whose steps are over.
    pub(super) fn continue_setup(&mut self, id: Handle) -> Result<()> {
        let group = &mut self.coll.groups[id];
        match std::mem::replace(&mut group.stage, Stage::Apart(0)) {
            Stage::Locating(table) => {
                let localities =
                    <[Locality]>::ref_from_bytes(&table.span().to_vec()).map(Vec::from).ok();
                self.begin_mapping(id, localities.expect("the table has whole entries"))
            }
            Stage::Mapping(mapping) => {
                self.end_mapping(id, *mapping);
                Ok(())
            }
            _ => {
                let (own, table) = (
                    self.transports.local.locality(self.transports.address()),
                    self.gather_table(id, size_of::<Locality>())?,
                );
                let group = &mut self.coll.groups[id];
                table.write(group.rank * size_of::<Locality>(), own.as_bytes().into());
                group.stage = Stage::Locating(table);
                Ok(())
            }
        }
    }

    /// Adds the steps that fill a table with an entry from each member, and returns it.
    fn gather_table(&mut self, id: Handle, entry: usize) -> Result<Slice> {
        let group = &mut self.coll.groups[id];
        let (size, me) = (group.members.len(), group.rank);
        let table = Blocks::evenly(Slice::zeroed(size * entry)?, size, entry);
        Schedule { steps: &mut group.steps, ranks: None, size, me }.allgather(&table);
        Ok(table.memory)
    }

    fn begin_mapping(&mut self, id: Handle, localities: Vec<Locality>) -> Result<()> {
        let rank = self.coll.groups[id].rank;
        let (topology, teams) = Topology::new(&localities, rank);
        if topology.hosts() == localities.len() {
            self.coll.groups[id].stage = Stage::Ready(topology.into());
            return Ok(());
        }
        let failures = self.gather_table(id, 1)?;
        let (has_failed, neighbours) =
            (failures.part(rank..rank + 1), &topology.order[topology.neighbours()]);
        let (mut steps, mut segment) = (Vec::new(), None);
        if topology.local > 0 {
            let (from, key) = (neighbours[0], Slice::zeroed(size_of::<SegmentKey>())?);
            steps.extend([Step::Receive { from, into: key.clone() }, Step::Wait]);
            steps.push(Step::Map { from, key, has_failed });
        } else if neighbours.len() > 1 {
            segment = self.create_segment(&teams, &has_failed);
            for &to in &neighbours[1..] {
                // All the connections are made at once. One that fails is found again by its offer.
                let _ = self.open(self.coll.groups[id].members[to as usize]);
                let key = Slice::zeroed(size_of::<SegmentKey>())?;
                steps.extend([Step::Offer { to, key: key.clone() }, Step::Send { to, data: key }]);
            }
        }
        let group = &mut self.coll.groups[id];
        steps.into_iter().rev().for_each(|step| group.steps.push_front(step));
        group.stage =
            Stage::Mapping(Mapping { localities, topology, teams, segment, failures }.into());
        Ok(())
    }

    fn create_segment(&mut self, teams: &[Members], has_failed: &Slice) -> Option<SegmentOf<P>> {
        let made = self.transports.local.create_segment(segment::length_for(teams));
        made.inspect(segment::initialize).map_err(|why| self.fall_back(why, has_failed)).ok()
    }

    fn fall_back(&mut self, why: Error, has_failed: &Slice) {
        has_failed.write(0, RawSpan::from(&[1]));
        if !std::mem::replace(&mut self.coll.has_reported_fallback, true) {
            self.transports
                .log
                .notice(why.within("a group's collectives on this host use messages"));
        }
    }

    /// Runs [`Step::Offer`], and returns false if it must be tried again.
    pub(super) fn offer_segment(&mut self, id: Handle, to: u32, key: &Slice) -> bool {
        let group = &self.coll.groups[id];
        let Stage::Mapping(mapping) = &group.stage else { return true };
        let Some(segment) = &mapping.segment else { return true };
        match self.transports.local.offer_segment(group.members[to as usize], segment) {
            SegmentOffer::Made(made) => key.write(0, made.as_bytes().into()),
            SegmentOffer::Retry => return false,
            SegmentOffer::Unsupported => {}
        }
        true
    }

    pub(super) fn map_segment(&mut self, id: Handle, from: u32, key: &Slice, has_failed: &Slice) {
        let group = &mut self.coll.groups[id];
        let Stage::Mapping(mapping) = &mut group.stage else { return };
        let length = segment::length_for(&mapping.teams) as u64;
        let Some(key) = key.span().load::<SegmentKey>().filter(|key| key.length == length) else {
            return has_failed.write(0, RawSpan::from(&[1]));
        };
        match self.transports.local.map_segment(group.members[from as usize], &key) {
            Ok(segment) => mapping.segment = Some(segment),
            Err(why) => self.fall_back(why, has_failed),
        }
    }

    fn end_mapping(&mut self, id: Handle, mapping: Mapping<SegmentOf<P>>) {
        let Mapping { mut localities, mut topology, teams, segment, failures } = mapping;
        let (group, failures) = (&mut self.coll.groups[id], failures.span().to_vec());
        let failed = (localities.iter().zip(failures)).filter(|&(_, has_failed)| has_failed != 0);
        let failed: Vec<_> = failed.map(|(locality, _)| locality.host).collect();
        if !failed.is_empty() {
            localities
                .iter_mut()
                .filter(|it| failed.contains(&it.host))
                .for_each(|it| it.host = 0.into());
            topology = Topology::new(&localities, group.rank).0;
        }
        let ranks = &topology.order[topology.neighbours()];
        match segment {
            Some(segment) if ranks.len() > 1 => {
                let is_enrolled = ranks.iter().all(|&it| localities[it as usize].is_enrolled != 0);
                group.shared =
                    Some(Shared::new(segment, &teams, ranks, topology.local, is_enrolled));
                group.is_on_one_host = topology.hosts() == 1;
                group.has_tree = teams.len() > 1;
            }
            unused => unused.iter().for_each(Segment::discard),
        }
        group.stage = Stage::Ready(topology.into());
    }
}
