//! Turns a collective into one member's steps: combine on each host, exchange between the hosts'
//! leaders, and spread on each host.
//!
//! A host's leader is its first member, except that the root of a collective leads its own host.

use super::collective::{Collective, Kind, Parts};
use super::messages::{Blocks, Schedule};
use super::reduce::LARGEST_ELEMENT;
use super::step::Step;
use super::topology::{Level, Topology};
use crate::base::{Reduction, Result, Slice};
use std::collections::VecDeque;

/// A gather or a scatter of up to so many bytes in all goes through the leaders. A longer one is bound
/// by the root's bandwidth, and goes straight between it and each member.
const LONGEST_THROUGH_LEADERS: usize = 256 << 10;

/// Whether a collective on one host is a single step on that host's team.
#[inline(always)]
pub fn takes_whole_host(collective: &Collective, has_tree: bool) -> bool {
    let Collective { kind, reduction, .. } = collective;
    let takes_tree =
        matches!(kind, Kind::Barrier | Kind::Broadcast | Kind::Reduce | Kind::Allreduce);
    reduction.is_none_or(|it| it.size() <= LARGEST_ELEMENT)
        && !(has_tree && takes_tree && reduction.is_none_or(|it| it.is_commutative()))
}

pub struct Planner<'a> {
    pub topology: &'a Topology,
    pub rank: usize,
    pub steps: &'a mut VecDeque<Step>,
}

impl Planner<'_> {
    pub fn plan(&mut self, mut collective: Collective) -> Result<()> {
        let (topology, rank, root) = (self.topology, self.rank, collective.root);
        if collective.overwrites_blocks(rank, topology.order.len()) {
            collective.send = collective.send.duplicate(topology.order.len())?;
        }
        let has_team = topology.neighbours().len() > 1;
        if topology.hosts() == 1
            && has_team
            && takes_whole_host(&collective, topology.levels[0].team > 0)
        {
            self.steps.push_back(Step::on_team(0, collective));
            return Ok(());
        }
        let Collective { kind, send, receive, reduction, .. } = &collective;
        let is_short = |length: usize| length * topology.order.len() <= LONGEST_THROUGH_LEADERS;
        let only_root = |block: &Slice| {
            let block = block.clone();
            move |member| if member == root { block.clone() } else { Slice::EMPTY }
        };
        match (kind, *reduction) {
            (_, Some(reduction)) => return self.plan_reduction(&collective, reduction),
            (Kind::Barrier, _) => self.barrier(),
            (Kind::Broadcast, _) => {
                self.among_leaders(root, |leaders, root| {
                    leaders.broadcast(send.whole(), root);
                    Ok(())
                })?;
                self.spread(send.whole(), root);
            }
            (Kind::Allgather, _) => self.gather(&collective)?,
            (Kind::Gather, _) if is_short(send.longest()) => self.gather(&collective)?,
            (Kind::Scatter, _) if is_short(receive.longest()) => self.scatter(&collective)?,
            (Kind::Gather | Kind::Gatherv, _) if rank == root => {
                self.among_all().pairwise(only_root(send.whole()), |from| receive.get(from))
            }
            (Kind::Gather | Kind::Gatherv, _) => {
                self.among_all().pairwise(only_root(send.whole()), |_| Slice::EMPTY)
            }
            (Kind::Scatter | Kind::Scatterv, _) if rank == root => {
                self.among_all().pairwise(|to| send.get(to), only_root(receive.whole()))
            }
            (Kind::Scatter | Kind::Scatterv, _) => {
                self.among_all().pairwise(|_| Slice::EMPTY, only_root(receive.whole()))
            }
            _ => self.among_all().alltoall(send, receive)?,
        }
        Ok(())
    }

    fn among_all(&mut self) -> Schedule<'_> {
        Schedule { steps: self.steps, ranks: None, size: self.topology.order.len(), me: self.rank }
    }

    /// Returns the index of this host's leader among the members here.
    fn local_leader(&self, root: usize) -> usize {
        let (host, local) = self.topology.locate(root);
        if host == self.topology.host { local } else { 0 }
    }

    /// If this member is a leader, has `plan` add its steps among the leaders, given the root's host.
    fn among_leaders(
        &mut self,
        root: usize,
        plan: impl FnOnce(&mut Schedule, usize) -> Result<()>,
    ) -> Result<()> {
        let topology = self.topology;
        if topology.local != self.local_leader(root) {
            return Ok(());
        }
        let (size, root_host) = (topology.hosts(), topology.locate(root).0);
        let mut ranks: Vec<_> =
            topology.starts[..size].iter().map(|&it| topology.order[it]).collect();
        ranks[root_host] = root as u32;
        let steps = &mut *self.steps;
        plan(&mut Schedule { steps, ranks: Some(&ranks), size, me: topology.host }, root_host)
    }

    /// Returns this member's teams with each one's member that is nearest to the leader, in the order in
    /// which data from the leader reaches them: first where it arrives, then from the top down.
    fn away_from(&self, root: usize) -> Vec<(&Level, usize)> {
        let leader = self.local_leader(root);
        let levels = self.topology.levels.iter().rev();
        let mut route: Vec<_> =
            levels.map(|level| (level, level.toward[leader] as usize)).collect();
        route.sort_by_key(|(level, source)| level.me == *source);
        route
    }

    /// Copies the leader's buffer to all the members on its host.
    fn spread(&mut self, buffer: &Slice, root: usize) {
        let route = self.away_from(root).into_iter();
        let step = |(level, source): (&Level, _)| {
            Step::on_team(level.team, Collective::broadcast(buffer.clone(), source))
        };
        let steps: Vec<_> = route.map(step).collect();
        self.steps.extend(steps);
    }

    /// Combines the arrays on this host toward its leader, and returns this member's last partial result.
    /// That lies in `result`, or in new memory without one, unless this member combined nothing.
    fn combine_locally(
        &mut self,
        input: &Slice,
        mut result: Option<Slice>,
        reduction: Reduction,
        root: usize,
    ) -> Result<Slice> {
        let mut route: Vec<_> = self
            .away_from(root)
            .into_iter()
            .rev()
            .map(|(it, sink)| (it.team, it.me, sink))
            .collect();
        if !reduction.is_commutative() && !route.is_empty() {
            route = vec![(0, self.topology.local, self.local_leader(root))];
        }
        let mut partial = input.clone();
        for (team, me, sink) in route {
            let into = match &result {
                _ if me != sink => Slice::EMPTY,
                Some(result) => result.clone(),
                None => result.insert(Slice::zeroed(input.len())?).clone(),
            };
            let collective = Collective::reduce(partial.clone(), into.clone(), reduction, sink);
            self.steps.push_back(Step::on_team(team, collective));
            if me == sink {
                partial = into;
            }
        }
        Ok(partial)
    }

    /// On one host, the top team of the tree runs `top`, between `up` and a broadcast on the others.
    fn around_top(
        &mut self,
        up: impl Fn(bool) -> Collective,
        top: impl Fn(bool) -> Collective,
        result: &Slice,
    ) {
        let levels = &self.topology.levels;
        for (index, level) in levels.iter().enumerate() {
            let collective = if level.is_top { top(index == 0) } else { up(index == 0) };
            self.steps.push_back(Step::on_team(level.team, collective));
        }
        for level in levels.iter().rev().filter(|level| !level.is_top) {
            self.steps
                .push_back(Step::on_team(level.team, Collective::broadcast(result.clone(), 0)));
        }
    }

    fn barrier(&mut self) {
        let arrival = |root| Collective::gather(Slice::EMPTY, Slice::EMPTY, root);
        if self.topology.hosts() == 1 {
            return self.around_top(|_| arrival(0), |_| Collective::barrier(), &Slice::EMPTY);
        }
        let route = self.away_from(0).into_iter().rev();
        let steps: Vec<_> =
            route.map(|(level, sink)| Step::on_team(level.team, arrival(sink))).collect();
        self.steps.extend(steps);
        let _ = self.among_leaders(0, |leaders, _| {
            leaders.barrier();
            Ok(())
        });
        self.spread(&Slice::EMPTY, 0);
    }

    fn plan_reduction(&mut self, collective: &Collective, reduction: Reduction) -> Result<()> {
        let (topology, root) = (self.topology, collective.root);
        let (input, result) = (collective.send.whole(), collective.receive.whole());
        let is_hierarchical = reduction.size() <= LARGEST_ELEMENT
            && (reduction.is_commutative() || topology.is_in_rank_order());
        let own_result = (self.rank == root).then(|| result.clone());
        match collective.kind {
            Kind::Scan | Kind::Exscan => {
                self.among_all().scan(input, result, reduction, collective.kind == Kind::Scan)
            }
            Kind::Reduce if is_hierarchical => {
                let partial = self.combine_locally(input, own_result.clone(), reduction, root)?;
                // A leader goes on in the memory that it has combined into, if it has any.
                let into =
                    own_result.or((partial.start() != input.start()).then(|| partial.clone()));
                self.among_leaders(root, |leaders, root| {
                    leaders.reduce(&partial, into, reduction, root)
                })
            }
            Kind::Reduce => self.among_all().reduce(input, own_result, reduction, root),
            Kind::Allreduce => self.allreduce(input, result, reduction, is_hierarchical),
            _ if is_hierarchical && reduction.is_commutative() => {
                self.reduce_scatter(collective, reduction)
            }
            _ => {
                let whole = Slice::zeroed(input.len())?;
                self.allreduce(input, &whole, reduction, is_hierarchical)?;
                let start: usize = (0..self.rank).map(|it| collective.send.span(it).len()).sum();
                self.among_all().copy(whole.part(start..start + result.len()), result.clone());
                Ok(())
            }
        }
    }

    fn allreduce(
        &mut self,
        input: &Slice,
        result: &Slice,
        reduction: Reduction,
        is_hierarchical: bool,
    ) -> Result<()> {
        if !is_hierarchical || self.topology.order.len() == 1 {
            let mut all = self.among_all();
            all.copy(input.clone(), result.clone());
            return all.allreduce(result, reduction);
        } else if self.topology.hosts() == 1 {
            let from = |is_first: bool| if is_first { input.clone() } else { result.clone() };
            let up = |is_first| Collective::reduce(from(is_first), result.clone(), reduction, 0);
            let top = |is_first| Collective::allreduce(from(is_first), result.clone(), reduction);
            self.around_top(up, top, result);
            return Ok(());
        }
        let partial = self.combine_locally(input, Some(result.clone()), reduction, 0)?;
        self.among_leaders(0, |leaders, _| {
            leaders.copy(partial, result.clone());
            leaders.allreduce(result, reduction)
        })?;
        self.spread(result, 0);
        Ok(())
    }

    /// Lays the members' blocks out host by host. That takes new memory, unless they lie so in `parts`.
    fn stage(&self, parts: Option<&Parts>, length: impl Fn(usize) -> usize) -> Result<Blocks> {
        let mut bounds = vec![0];
        for &member in &self.topology.order {
            bounds.push(bounds[bounds.len() - 1] + length(member as usize));
        }
        let total = bounds[bounds.len() - 1];
        let memory = match parts.map(Parts::whole) {
            Some(whole) if whole.len() == total && self.topology.is_in_rank_order() => {
                whole.clone()
            }
            _ => Slice::zeroed(total)?,
        };
        Ok(Blocks { memory, bounds })
    }

    /// Returns staged blocks as one block for each host.
    fn by_host(&self, staged: &Blocks) -> Blocks {
        let bounds = self.topology.starts.iter().map(|&start| staged.bounds[start]).collect();
        Blocks { memory: staged.memory.clone(), bounds }
    }

    /// Copies between the staged blocks and the caller's, in the direction that `order` gives the pair.
    fn copy_staged(
        &mut self,
        staged: &Blocks,
        parts: &Parts,
        order: fn(Slice, Slice) -> (Slice, Slice),
    ) {
        let topology = self.topology;
        for (position, &member) in topology.order.iter().enumerate() {
            let (from, into) =
                order(staged.get(position..position + 1), parts.get(member as usize));
            self.among_all().copy(from, into);
        }
    }

    /// Gathers or scatters between the leader's staged blocks and each member's own on this host.
    fn with_leader(&mut self, kind: Kind, staged: Option<&Blocks>, own: &Slice, root: usize) {
        let neighbours = self.topology.neighbours();
        let blocks =
            staged.into_iter().flat_map(|it| neighbours.clone().map(|at| it.get(at..at + 1)));
        let (blocks, own) = (Parts::list(blocks.collect()), Parts::one(own.clone()));
        let (send, receive) = match kind {
            Kind::Gather | Kind::Gatherv => (own, blocks),
            _ => (blocks, own),
        };
        if neighbours.len() == 1 {
            return self.among_all().copy(send.get(0), receive.get(0));
        }
        let collective = Collective::moving(kind, send, receive, self.local_leader(root));
        self.steps.push_back(Step::on_team(0, collective));
    }

    /// Plans a gather or an allgather.
    fn gather(&mut self, collective: &Collective) -> Result<()> {
        let Collective { send, receive, root, .. } = collective;
        let is_for_all = collective.kind == Kind::Allgather;
        let is_receiver = is_for_all || self.rank == *root;
        let length = |member| if is_for_all { receive.span(member).len() } else { send.longest() };
        let kind = if is_for_all && receive.is_list() { Kind::Gatherv } else { Kind::Gather };
        if !is_receiver && self.topology.local != self.local_leader(*root) {
            self.with_leader(kind, None, send.whole(), *root);
            return Ok(());
        }
        let staged = self.stage(is_receiver.then_some(receive), length)?;
        self.with_leader(kind, Some(&staged), send.whole(), *root);
        let hosts = self.by_host(&staged);
        self.among_leaders(*root, |leaders, root| {
            match is_for_all {
                true => leaders.allgather(&hosts),
                false => leaders.gather(&hosts, root),
            }
            Ok(())
        })?;
        if is_for_all {
            self.spread(&staged.memory, *root);
        }
        if is_receiver {
            self.copy_staged(&staged, receive, |staged, own| (staged, own));
        }
        Ok(())
    }

    fn scatter(&mut self, collective: &Collective) -> Result<()> {
        let Collective { send, receive, root, .. } = collective;
        let mut staged = None;
        if self.topology.local == self.local_leader(*root) {
            let is_root = self.rank == *root;
            let staged = staged.insert(self.stage(is_root.then_some(send), |_| receive.longest())?);
            if is_root {
                self.copy_staged(staged, send, |staged, own| (own, staged));
            }
            let hosts = self.by_host(staged);
            self.among_leaders(*root, |leaders, root| {
                leaders.down_tree(root, |below| hosts.get(below));
                Ok(())
            })?;
        }
        self.with_leader(Kind::Scatter, staged.as_ref(), receive.whole(), *root);
        Ok(())
    }

    fn reduce_scatter(&mut self, collective: &Collective, reduction: Reduction) -> Result<()> {
        let (send, is_leader) = (&collective.send, self.topology.local == 0);
        // A leader combines into the staged blocks, so they cannot be the caller's.
        let staged = self.stage((!is_leader).then_some(send), |member| send.span(member).len())?;
        self.copy_staged(&staged, send, |staged, own| (own, staged));
        let into = is_leader.then(|| staged.memory.clone());
        self.combine_locally(&staged.memory, into, reduction, 0)?;
        let hosts = self.by_host(&staged);
        self.among_leaders(0, |leaders, _| leaders.reduce_scatter(&hosts, reduction))?;
        self.with_leader(
            Kind::Scatterv,
            is_leader.then_some(&staged),
            collective.receive.whole(),
            0,
        );
        Ok(())
    }
}
