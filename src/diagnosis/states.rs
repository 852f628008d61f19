//! The table of what each process does, in which processes that do the same share their lines.

use super::job::{Job, Node};
use super::labels::{self, on};
use super::model::{Message, Operation, Peer, Pending, Snapshot};
use std::collections::BTreeMap;

/// With more rows than this, processes are compared in less detail.
const FEW_ROWS: usize = 8;
const MOST_ROWS: usize = 24;
const MOST_OPERATIONS: usize = 3;

/// How much of a process's state its lines give.
#[derive(Clone, Copy, PartialEq)]
enum Detail {
    Exact,
    /// A peer is given by its distance from the process's own rank.
    Relative,
    /// Only the calls count.
    Calls,
}

struct Row {
    /// A thread's line has this mark in place of its time.
    lines: Vec<String>,
    nodes: Vec<Node>,
    detail: Detail,
}

const TIME: &str = "\0";

struct Writer<'a> {
    job: &'a Job<'a>,
    node: Node,
    detail: Detail,
}

impl Writer<'_> {
    fn peer(&self, peer: &Option<Peer>) -> String {
        let Some(peer) = peer else { return "any sender".into() };
        match (self.job.rank_of(peer), self.job.processes[self.node].rank(), self.job.ranks()) {
            (Some(theirs), Some(own), ranks @ 1..) if self.detail == Detail::Relative => {
                let ranks = i64::from(ranks);
                let ahead = (i64::from(theirs) - i64::from(own)).rem_euclid(ranks);
                format!("rank own{:+}", if 2 * ahead > ranks { ahead - ranks } else { ahead })
            }
            _ => self.job.label_peer(peer),
        }
    }

    fn message(&self, direction: &str, message: &Message, has_length: bool) -> String {
        let Message { peer, tag, communicator, bytes, is_moving, is_internal, .. } = message;
        let tag = match tag {
            _ if *is_internal => "internal to MPI".into(),
            Some(tag) => format!("tag {tag}"),
            None => "any tag".into(),
        };
        let parts = [
            Some(format!("{direction} {}, {tag}", self.peer(peer))),
            communicator.clone(),
            has_length.then(|| labels::bytes(*bytes)),
            is_moving.then(|| "under way".into()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    fn operation(&self, Pending { operation, count, .. }: &Pending) -> String {
        let text = match operation {
            Operation::Receive(message) => self.message("receive from", message, true),
            Operation::Probe(message) => self.message("probe from", message, false),
            Operation::Send(message) => self.message("send to", message, true),
            Operation::Unexpected(message) => self.message("from", message, true),
            Operation::Collective(it) => {
                let root = it.root.map_or(String::new(), |root| format!(", root {root}"));
                let size = (it.bytes > 0).then(|| format!(", {}", labels::bytes(it.bytes)));
                format!("{}{}{root}{}", it.kind, on(&it.communicator), size.unwrap_or_default())
            }
            Operation::Lock(it) => {
                let kind = if it.is_exclusive { "exclusive" } else { "shared" };
                format!("{kind} lock of {} in {}", labels::rank(it.target), it.window)
            }
            Operation::Other(text) => text.clone(),
        };
        if *count > 1 { format!("{text} ({count} times)") } else { text }
    }

    /// Gives nothing for an empty list.
    fn operations<'a>(&self, all: impl Iterator<Item = &'a Pending>) -> Option<String> {
        let all: Vec<_> = all.collect();
        let (shown, rest) = all.split_at(all.len().min(MOST_OPERATIONS));
        let mut parts: Vec<_> = shown.iter().map(|it| self.operation(it)).collect();
        if !rest.is_empty() {
            let more = rest.iter().fold(0u64, |sum, it| sum.saturating_add(it.count));
            parts.push(format!("and {more} more"));
        }
        Some(parts.join("; ")).filter(|_| !all.is_empty() && self.detail != Detail::Calls)
    }

    fn thread(&self, thread: &Snapshot) -> String {
        let call = thread.call.as_ref().map_or(String::new(), |call| format!(" in {call}"));
        let caller = thread.caller.as_ref().map_or(String::new(), |it| format!(" ({it})"));
        let awaited = self.operations(thread.operations.iter().filter(|it| it.is_awaited));
        match (thread.is_waiting, awaited) {
            (false, _) => format!("polling{call}{caller}, with no new message for {TIME}"),
            (true, None) => format!("waiting {TIME}{call}{caller}"),
            (true, Some(awaited)) => format!("waiting {TIME}{call}{caller}: {awaited}"),
        }
    }

    fn lines(&self) -> Vec<String> {
        let process = self.job.processes[self.node];
        let mut lines: Vec<_> = process.threads().iter().map(|it| self.thread(it)).collect();
        if lines.is_empty() {
            return vec![process.state.label().into()];
        }
        for heading in ["posted", "pending", "unexpected", "holding"] {
            let listed = process.operations().filter(|it| {
                let own = match it.operation {
                    Operation::Receive(_) => "posted",
                    Operation::Unexpected(_) => "unexpected",
                    Operation::Lock(_) => "holding",
                    _ => "pending",
                };
                own == heading && !it.is_awaited
            });
            lines.extend(self.operations(listed).map(|text| format!("{heading}: {text}")));
        }
        lines
    }
}

fn fold(job: &Job, nodes: Vec<Node>, detail: Detail) -> Vec<Row> {
    let mut rows: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for node in nodes {
        rows.entry(Writer { job, node, detail }.lines()).or_default().push(node);
    }
    rows.into_iter().map(|(lines, nodes)| Row { lines, nodes, detail }).collect()
}

impl Row {
    /// Gives the time of the processes' threads with this index.
    fn time(&self, job: &Job, thread: usize) -> String {
        let of = |&node: &Node| Some(job.processes[node].threads().get(thread)?.seconds);
        let times = || self.nodes.iter().filter_map(of);
        let (least, most) = (times().fold(f64::MAX, f64::min), times().fold(0.0, f64::max));
        match (labels::seconds(least), labels::seconds(most)) {
            (shortest, longest) if shortest != longest && least < 0.8 * most => {
                format!("{shortest} to {longest}")
            }
            (_, longest) => longest,
        }
    }

    fn write(&self, job: &Job, out: &mut Vec<String>) {
        let (subject, first) = (job.label_all(&self.nodes), self.nodes[0]);
        let exact = Writer { job, node: first, detail: Detail::Exact }.lines();
        let lines = if self.nodes.len() == 1 { &exact } else { &self.lines };
        for (index, line) in lines.iter().enumerate() {
            let line = line.replacen(TIME, &self.time(job, index), 1);
            out.push(if index == 0 {
                format!("  {subject}: {line}")
            } else {
                format!("      {line}")
            });
        }
        if self.detail == Detail::Calls && *lines != exact {
            let example = exact[0].replacen(TIME, &self.time(job, 0), 1);
            out.push(format!("      their messages differ; {} is {example}", job.label(first)));
        }
    }
}

pub fn write(job: &Job, out: &mut Vec<String>) {
    let mut rows = fold(job, (0..job.processes.len()).collect(), Detail::Exact);
    for detail in [Detail::Relative, Detail::Calls] {
        if rows.len() > FEW_ROWS {
            // A few rows may each have this large a share of the processes, and those stay.
            let is_large = |row: &Row| row.nodes.len() > 1.max(job.processes.len() / FEW_ROWS);
            let small: Vec<_>;
            (rows, small) = rows.into_iter().partition(is_large);
            rows.extend(fold(job, small.into_iter().flat_map(|it| it.nodes).collect(), detail));
        }
    }
    rows.iter_mut().for_each(|row| row.nodes.sort_unstable());
    rows.sort_by_key(|row| row.nodes[0]);
    let (shown, rest) = rows.split_at(rows.len().min(MOST_ROWS));
    shown.iter().for_each(|row| row.write(job, out));
    if !rest.is_empty() {
        let nodes: Vec<_> = rest.iter().flat_map(|row| &row.nodes).copied().collect();
        out.push(format!("  {}: in {} other states", job.label_all(&nodes), rest.len()));
    }
}
