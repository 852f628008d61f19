//! A job's processes, and the ways in which their snapshots name each other.

use super::model::{Launch, Members, Peer, Process, Snapshot};
use std::collections::{BTreeMap, BTreeSet};

/// The index of one of a job's processes.
pub type Node = usize;

/// One user's processes that no launcher has started count as a job too.
pub struct Job<'a> {
    /// They are in the order of their ranks.
    pub processes: Vec<&'a Process>,
    by_worker: BTreeMap<&'a str, Node>,
    by_rank: BTreeMap<u32, Node>,
}

/// Some of a job's processes.
#[derive(Clone, Default)]
pub struct Set {
    pub nodes: Vec<Node>,
    /// How many more there are, of which nothing is known.
    pub unseen: u64,
}

impl From<Option<Node>> for Set {
    fn from(node: Option<Node>) -> Self {
        Self { nodes: node.into_iter().collect(), unseen: node.is_none().into() }
    }
}

/// Whether two hosts' processes look like parts of one job that has no name.
fn fit_together(one: &[&Process], other: &[&Process]) -> bool {
    let kind =
        |it: &Process| Some((it.user, it.launch.as_ref().filter(|it| it.is_name_local)?.ranks));
    let ranks: BTreeSet<_> = one.iter().map(|it| it.rank()).collect();
    kind(one[0]).is_some_and(|it| Some(it) == kind(other[0]))
        && one.iter().all(|it| it.host != other[0].host)
        && other.iter().all(|it| !ranks.contains(&it.rank()))
}

impl<'a> Job<'a> {
    pub fn all_of(processes: &'a [Process]) -> Vec<Self> {
        let mut parts: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for process in processes {
            let name = (process.launch.as_ref())
                .map(|it| (&it.job, it.is_name_local.then_some(&process.host)));
            parts.entry((process.user, name.is_none(), name)).or_default().push(process);
        }
        let mut jobs: Vec<Vec<_>> = Vec::new();
        for part in parts.into_values() {
            match jobs.iter_mut().find(|job| fit_together(job, &part)) {
                Some(job) => job.extend(part),
                None => jobs.push(part),
            }
        }
        jobs.into_iter().map(Self::new).collect()
    }

    fn new(mut processes: Vec<&'a Process>) -> Self {
        processes.sort_by_key(|it| (it.rank(), &it.host, it.pid));
        let (mut by_worker, mut by_rank) = (BTreeMap::new(), BTreeMap::new());
        // A rank's child has the same variables, and mostly a higher process id.
        for (node, process) in processes.iter().enumerate().rev() {
            by_worker.extend(process.workers.iter().map(|id| (id.as_str(), node)));
            by_rank.extend(process.rank().map(|rank| (rank, node)));
        }
        Self { processes, by_worker, by_rank }
    }

    pub fn launch(&self) -> Option<&'a Launch> {
        self.processes[0].launch.as_ref()
    }

    /// It is zero where no launcher has told.
    pub fn ranks(&self) -> u32 {
        self.launch().map_or(0, |launch| launch.ranks)
    }

    pub fn node_of(&self, peer: &Peer) -> Option<Node> {
        self.node_of_worker(&peer.id)
    }

    pub fn node_of_worker(&self, id: &str) -> Option<Node> {
        self.by_worker.get(id).copied()
    }

    pub fn node_of_rank(&self, rank: u32) -> Option<Node> {
        self.by_rank.get(&rank).copied()
    }

    /// Open MPI's component gives its workers names that begin with the rank.
    pub fn rank_of(&self, peer: &Peer) -> Option<u32> {
        if let Some(node) = self.node_of(peer) {
            return self.processes[node].rank();
        }
        let rank = peer.name.strip_prefix("rank ")?.split(' ').next()?.parse().ok()?;
        // Otherwise the peer is of another job.
        (rank < self.ranks() && self.node_of_rank(rank).is_none()).then_some(rank)
    }

    /// Gives the first and the last of each run of ranks of which nothing is known.
    pub fn unseen_ranks(&self) -> Vec<[u32; 2]> {
        let (mut runs, mut next) = (Vec::new(), 0);
        for rank in self.by_rank.range(..self.ranks()).map(|it| *it.0).chain([self.ranks()]) {
            if next < rank {
                runs.push([next, rank - 1]);
            }
            next = rank.saturating_add(1);
        }
        runs
    }

    pub fn everyone(&self) -> Set {
        match self.ranks() {
            0 => Set { nodes: (0..self.processes.len()).collect(), unseen: 1 },
            ranks => self.set_of(&Members::Ranks(vec![[0, ranks - 1]])),
        }
    }

    pub fn set_of(&self, members: &Members) -> Set {
        let (nodes, count): (Vec<_>, u64) = match members {
            Members::Workers(ids) => {
                let nodes = ids.iter().filter_map(|id| self.by_worker.get(id.as_str()));
                (nodes.copied().collect(), ids.len() as u64)
            }
            Members::Ranks(runs) => {
                let runs = || runs.iter().filter(|[first, last]| first <= last);
                let nodes = runs().flat_map(|&[first, last]| self.by_rank.range(first..=last));
                let count = runs().map(|[first, last]| u64::from(last - first) + 1).sum();
                (nodes.map(|it| *it.1).collect(), count)
            }
        };
        Set { unseen: count - nodes.len() as u64, nodes }
    }

    /// Gives each thread that has stood still for long enough to need an explanation.
    pub fn stalled(&self) -> impl Iterator<Item = (Node, &'a Snapshot)> {
        self.processes.iter().enumerate().flat_map(|(node, &process)| {
            process.threads().into_iter().filter(|it| it.is_stalled()).map(move |it| (node, it))
        })
    }
}
