//! The words for processes, sets of ranks, sizes and times.

use super::job::{Job, Node};
use super::model::{Peer, State};

/// A list is cut short after so many parts.
const MOST_PARTS: usize = 6;

pub fn list(parts: &[String], separator: &str) -> String {
    let shown = parts[..parts.len().min(MOST_PARTS)].join(separator);
    if parts.len() > MOST_PARTS { format!("{shown}{separator}...") } else { shown }
}

/// Names ranks, given the first and the last of each run in rising order.
pub fn runs(runs: &[[u32; 2]]) -> String {
    let count: u64 = runs.iter().map(|[first, last]| u64::from(last - first) + 1).sum();
    let step = |pair: &[[u32; 2]]| pair[1][0] - pair[0][0];
    let is_strided = runs.len() > 3
        && count == runs.len() as u64
        && runs.windows(2).all(|pair| step(pair) == step(runs));
    let part = |&[first, last]: &[u32; 2]| match first == last {
        true => first.to_string(),
        false => format!("{first}-{last}"),
    };
    let text = list(&runs.iter().map(part).collect::<Vec<_>>(), ",");
    match runs {
        _ if count == 1 => format!("rank {text}"),
        [[first, _], .., [last, _]] if is_strided => {
            format!("ranks {first}-{last} by {}", step(runs))
        }
        _ if runs.len() > MOST_PARTS => format!("{count} ranks ({text})"),
        _ => format!("ranks {text}"),
    }
}

/// Gives the first and the last of each run of these ranks.
pub fn runs_of(mut ranks: Vec<u32>) -> Vec<[u32; 2]> {
    ranks.sort_unstable();
    let runs = ranks.chunk_by(|before, after| after - before <= 1);
    runs.map(|run| [run[0], run[run.len() - 1]]).collect()
}

pub fn bytes(count: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| count >> shift > 0) {
        Some((shift, unit)) if count.trailing_zeros() >= shift => {
            format!("{} {unit}", count >> shift)
        }
        _ => format!("{count} B"),
    }
}

pub fn seconds(seconds: f64) -> String {
    match seconds as u64 {
        0 => "under 1 s".into(),
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// Chooses the form of a verb whose subject is these processes.
pub fn verb<'a>(subjects: &[Node], singular: &'a str, plural: &'a str) -> &'a str {
    if subjects.iter().all(|it| *it == subjects[0]) { singular } else { plural }
}

impl State {
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Answered => "communicating",
            Self::Computing => "computing",
            Self::Sleeping => "computing or sleeping, outside any wait for a message",
            Self::Stopped => "stopped by a signal",
            Self::Traced => "stopped by a debugger",
            Self::Dead => "dead",
            Self::Unreadable => "running another release of Tagwire",
        }
    }
}

impl Job<'_> {
    pub fn label(&self, node: Node) -> String {
        let process = self.processes[node];
        let (pid, name) = (process.pid, process.snapshots.first().map(|it| &it.worker.name));
        match (process.rank(), name.filter(|name| **name != format!("process {pid}"))) {
            (Some(rank), _) => format!("rank {rank}"),
            (None, Some(name)) => format!("{name} (process {pid})"),
            (None, None) => format!("process {pid}"),
        }
    }

    pub fn label_all(&self, nodes: &[Node]) -> String {
        match nodes.iter().map(|&node| self.processes[node].rank()).collect() {
            Some(ranks) => runs(&runs_of(ranks)),
            None => {
                let mut labels: Vec<_> = nodes.iter().map(|&node| self.label(node)).collect();
                labels.dedup();
                list(&labels, ", ")
            }
        }
    }

    pub fn label_peer(&self, peer: &Peer) -> String {
        match (self.node_of(peer), self.rank_of(peer)) {
            (Some(node), _) => self.label(node),
            (None, Some(rank)) => format!("rank {rank}"),
            (None, None) => peer.name.clone(),
        }
    }
}

pub fn rank(rank: Option<u32>) -> String {
    rank.map_or("a rank of another job".into(), |rank| format!("rank {rank}"))
}

/// It is empty, or begins with a space.
pub fn on(communicator: &Option<String>) -> String {
    communicator.as_ref().map_or(String::new(), |name| format!(" on {name}"))
}
