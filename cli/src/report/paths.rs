//! Each pair's path, whether it is a fallback, and what would mend that.

use std::collections::BTreeMap;

use super::model::{Advice, Path};
use super::records::Peer;
use super::store::Member;
use super::traffic::rows_by_worker;
use super::units::{count, sum};

/// These reasons tell nothing that the other side of the pair does not tell better.
const VAGUE: [&str; 2] = ["the peer connected that way", "cma is tried when the peer answers"];

/// A worker gives this reason for a peer on another host too, where shm would be of no use.
const NO_SHM: &str = "leaves out shm";

/// A part of a reason that shows a fallback, and the remedy. The first that is found holds.
const REMEDIES: [(&str, &str); 12] = [
    ("a path failed", "Check the adapter, its cable and its switch port."),
    (NO_SHM, "Add shm and cma to TAGWIRE_TRANSPORTS on both ranks, or unset it."),
    (
        "another network namespace",
        "Mount one folder in both containers, and name it in TAGWIRE_SOCKET_DIR.",
    ),
    ("another user's", "Run the ranks of a host as one user."),
    ("/proc does not tell", "Mount /proc where the ranks run."),
    (
        "SINGLE_COPY or TAGWIRE_TRANSPORTS leaves it out",
        "Unset TAGWIRE_SINGLE_COPY, and let TAGWIRE_TRANSPORTS have cma.",
    ),
    (
        "another PID namespace",
        "Put the ranks of a host in one PID namespace; in Docker, add --pid=host.",
    ),
    (
        "ptrace_scope",
        "Set kernel.yama.ptrace_scope to 1 or 0, leave TAGWIRE_PTRACER on, and let any seccomp filter pass process_vm_readv and process_vm_writev.",
    ),
    (
        "single copy is off",
        "Let the sandbox pass process_vm_readv and process_vm_writev; in Docker, add --cap-add SYS_PTRACE.",
    ),
    ("ulimit -l", "Raise `ulimit -l` to unlimited for the ranks."),
    ("verbs is off", "Run `tagwire info` on both hosts, which says why verbs is unusable."),
    ("ofi is off", "Run `tagwire info` on both hosts, which says why libfabric is unusable."),
];

fn remedy(name: &str, reason: &str, is_one_host: bool) -> Option<&'static str> {
    // KNEM makes a single copy as CMA does, whatever has ruled that out.
    let is_best = name.starts_with("shm+");
    let applies = |sign: &str| reason.contains(sign) && (is_one_host || sign != NO_SHM);
    REMEDIES.iter().find(|(sign, _)| !is_best && applies(sign)).map(|it| it.1)
}

/// Of the accounts that a pair's workers give, the greatest is shown.
fn weight(peer: &Peer, is_one_host: bool) -> (bool, bool, bool) {
    let (name, reason) = (&peer.path, &peer.why.0);
    let is_clear = !reason.is_empty() && !VAGUE.iter().any(|it| reason.contains(it));
    (remedy(name, reason, is_one_host).is_some(), is_clear, name != "none")
}

/// Lists the fallbacks first, and then the paths with the most pairs.
pub fn paths(members: &[Member]) -> Vec<Path> {
    let rows = rows_by_worker(members);
    let kernel = |row: usize| members[row].process.map(|it| it.identity.kernel());
    let mut pairs: BTreeMap<[usize; 2], (&Peer, u64)> = BTreeMap::new();
    for (row, member) in members.iter().enumerate() {
        for peer in member.worker_records().flat_map(|it| &it.peers) {
            let Some(&other) = rows.get(peer.id.as_str()) else { continue };
            let (best, bytes) = pairs.entry([row.min(other), row.max(other)]).or_insert((peer, 0));
            *bytes = bytes.saturating_add(peer.bytes);
            let is_one_host = kernel(row) == kernel(other);
            if weight(peer, is_one_host) > weight(best, is_one_host) {
                *best = peer;
            }
        }
    }
    let mut paths = BTreeMap::new();
    for (pair, (Peer { path: name, why, .. }, bytes)) in pairs {
        let remedy = remedy(name, &why.0, kernel(pair[0]) == kernel(pair[1]));
        let path = paths.entry((name, why, remedy)).or_insert_with(|| {
            let (name, reason) = (name.clone(), why.0.clone());
            Path { name, reason, fallback: remedy.is_some(), remedy, bytes: 0, pairs: Vec::new() }
        });
        path.bytes = path.bytes.saturating_add(bytes);
        path.pairs.push(pair);
    }
    let mut paths: Vec<_> = paths.into_values().collect();
    paths.sort_by_key(|it| std::cmp::Reverse((it.fallback, it.pairs.len())));
    paths
}

/// Lists the fallbacks that belong to no one pair.
pub fn advice(members: &[Member]) -> Vec<Advice> {
    let workers = || members.iter().flat_map(Member::worker_records);
    let (refused, throttles) =
        (sum(workers().map(|it| it.refused_copies)), sum(workers().map(|it| it.throttles)));
    let on_copies = (refused > 0).then(|| Advice {
        problem: format!(
            "Direct copies that were refused and took two copies: {}.",
            count(refused)
        ),
        remedy: "Run with TAGWIRE_LOG=warn, which prints the cause.",
    });
    let on_budget = (throttles > 0).then(|| Advice {
        problem: format!(
            "Times that unexpected messages held a sender back: {}.",
            count(throttles)
        ),
        remedy: "Post receives earlier, or raise TAGWIRE_UNEXPECTED_BUDGET.",
    });
    on_copies.into_iter().chain(on_budget).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_be_better_is_a_fallback() {
        let no_shm = "TAGWIRE_TRANSPORTS leaves out shm";
        assert!(remedy("tcp", no_shm, true).is_some());
        assert_eq!(remedy("verbs", no_shm, false), None);
        assert_eq!(remedy("tcp", "it is on another host", false), None);
        let no_port = format!("{no_shm}; verbs is off: the peer has no port");
        assert!(remedy("tcp", &no_port, false).unwrap().contains("verbs"));
        let yama = "the kernel refused a copy; kernel.yama.ptrace_scope is above 1";
        assert_eq!(remedy("shm+knem", &format!("cma is off: {yama}"), true), None);
        let found = remedy(
            "shm",
            &format!("single copy is off: {yama}; knem: TAGWIRE_TRANSPORTS leaves it out"),
            true,
        );
        assert!(found.unwrap().contains("ptrace_scope"));
    }
}
