//! Which members of a group share a host, and the teams that they form there.
//!
//! All the members on a host form one team. Where they are many, they also form a tree of smaller
//! teams, by cache and by NUMA node, so that a reduction, a broadcast or a barrier has no member read
//! every slot. The first member of each small team stands for it in a team of the next level.

use crate::wire::group::Locality;
use std::collections::BTreeMap;
use std::ops::Range;

/// A team of the tree has at most so many members. Members that are not bound to processors may
/// outnumber them, and then each level costs a turn of the scheduler, so their teams are larger.
const WIDEST_BOUND: usize = 16;
const WIDEST_UNBOUND: usize = 64;

/// A team of the tree that this member is in.
pub struct Level {
    /// It is an index into this member's teams.
    pub team: usize,
    pub me: usize,
    pub is_top: bool,
    /// For each member on the host, the index of the team's member that is nearest to it in the tree.
    pub toward: Box<[u32]>,
}

/// A team on this member's host, as indices among the host's members.
pub type Members = Vec<usize>;

pub struct Topology {
    /// The members' ranks, host by host, and the inverse of that order.
    pub order: Box<[u32]>,
    positions: Box<[u32]>,
    /// Where each host begins in the order, and where the last ends.
    pub starts: Box<[usize]>,
    /// This member's host, and its index among the members there.
    pub host: usize,
    pub local: usize,
    /// They go from the bottom of the tree up. Where there is no tree, the host's team is the only one.
    pub levels: Vec<Level>,
}

impl Topology {
    /// Also returns all the teams on this member's host, the whole host's first. A member that is alone
    /// there has none.
    pub fn new(localities: &[Locality], rank: usize) -> (Self, Vec<Members>) {
        let (mut hosts, mut known) = (Vec::<Vec<u32>>::new(), BTreeMap::new());
        for (member, locality) in (0..).zip(localities) {
            let host = match locality.host.get() {
                0 => hosts.len(),
                name => *known.entry(name).or_insert(hosts.len()),
            };
            hosts.resize_with(hosts.len().max(host + 1), Vec::new);
            hosts[host].push(member);
        }
        let order: Box<[u32]> = hosts.concat().into();
        let mut positions: Box<[u32]> = order.clone();
        (0..).zip(&order).for_each(|(position, &member)| positions[member as usize] = position);
        let mut starts = vec![0];
        hosts.iter().for_each(|host| starts.push(starts[starts.len() - 1] + host.len()));
        let mut topology =
            Self { order, positions, starts: starts.into(), host: 0, local: 0, levels: Vec::new() };
        (topology.host, topology.local) = topology.locate(rank);
        let neighbours: Vec<_> =
            hosts[topology.host].iter().map(|&it| localities[it as usize]).collect();
        let teams = topology.form_teams(&neighbours);
        (topology, teams)
    }

    /// Returns the topology of members that each have a host of their own.
    pub fn apart(size: usize, rank: usize) -> Self {
        let order: Box<[u32]> = (0..size as u32).collect();
        let (positions, starts) = (order.clone(), (0..=size).collect());
        Self { order, positions, starts, host: rank, local: 0, levels: Vec::new() }
    }

    fn form_teams(&mut self, neighbours: &[Locality]) -> Vec<Members> {
        let count = neighbours.len();
        if count == 1 {
            return Vec::new();
        }
        let mut teams = vec![(0..count).collect::<Members>()];
        let tree = tree_of(neighbours);
        if tree.is_empty() {
            let toward = (0..count as u32).collect();
            self.levels.push(Level { team: 0, me: self.local, is_top: true, toward });
        }
        let mut representatives: Members = (0..count).collect();
        for level in tree {
            let is_top = level.len() == 1;
            for team in level.into_iter().filter(|team| team.len() > 1) {
                let index_of = |member: &usize| team.iter().position(|other| other == member);
                if let Some(me) = index_of(&self.local) {
                    let toward = representatives.iter().map(|it| index_of(it).unwrap_or(0) as u32);
                    let own = self.levels.len() + 1;
                    self.levels.push(Level { team: own, me, is_top, toward: toward.collect() });
                }
                representatives
                    .iter_mut()
                    .filter(|it| team.contains(it))
                    .for_each(|it| *it = team[0]);
                teams.push(team);
            }
        }
        teams
    }

    /// Returns a member's host, and its index among the members there.
    pub fn locate(&self, rank: usize) -> (usize, usize) {
        let position = self.positions[rank] as usize;
        let host = self.starts.partition_point(|&start| start <= position) - 1;
        (host, position - self.starts[host])
    }

    pub fn hosts(&self) -> usize {
        self.starts.len() - 1
    }

    /// Returns where this member's host lies in the order.
    pub fn neighbours(&self) -> Range<usize> {
        self.starts[self.host]..self.starts[self.host + 1]
    }

    pub fn is_in_rank_order(&self) -> bool {
        self.order.is_sorted()
    }
}

/// Returns the teams of each level, or no level where the host's members are few enough.
fn tree_of(neighbours: &[Locality]) -> Vec<Vec<Members>> {
    let place = |member: usize| (neighbours[member].node.get(), neighbours[member].cache.get());
    let mut members: Members = (0..neighbours.len()).collect();
    let is_bound = members.iter().any(|&member| place(member) != (0, 0));
    let widest = if is_bound { WIDEST_BOUND } else { WIDEST_UNBOUND };
    members.sort_by_key(|&member| place(member));
    let mut levels = Vec::new();
    while members.len() > widest {
        let are_near = |&one: &usize, &other: &usize| match levels.len() {
            0 => place(one) == place(other),
            1 => place(one).0 == place(other).0,
            _ => true,
        };
        let cut = |run: &[usize]| -> Vec<Members> {
            run.chunks(run.len().div_ceil(run.len().div_ceil(widest))).map(Vec::from).collect()
        };
        let teams: Vec<Members> = members.chunk_by(are_near).flat_map(cut).collect();
        members = teams.iter().map(|team| team[0]).collect();
        levels.push(teams);
    }
    if !levels.is_empty() {
        levels.push(vec![members]);
    }
    levels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_host_is_divided_by_cache_and_then_by_node() {
        // Two sockets of twelve caches, with the ranks dealt out to the sockets in turn.
        let locality = |rank: u32| Locality {
            host: 7.into(),
            node: (1 + rank % 2).into(),
            cache: (1 + rank % 2 * 12 + rank / 16).into(),
            is_enrolled: 1,
        };
        let localities: Vec<_> = (0..192).map(locality).collect();
        let (topology, teams) = Topology::new(&localities, 1);
        let sizes: Vec<_> = teams.iter().map(Vec::len).collect();
        assert_eq!(sizes, [&[192][..], &[8; 24], &[12, 12, 2]].concat());
        for team in &teams[1..25] {
            assert!(team.iter().all(|&it| localities[it].cache == localities[team[0]].cache));
        }
        let levels: Vec<_> = topology.levels.iter().map(|it| (it.team, it.me, it.is_top)).collect();
        assert_eq!(levels, [(1, 0, false), (2, 0, false), (3, 1, true)]);
    }
}
