//! Says what a report lacks. A warning is for what would mislead a reader who did not know it.

use super::clocks::Clocks;
use super::records::{Ending, RankRecord};
use super::store::Member;
use super::traffic::rows_by_worker;
use super::units::{bytes, count, seconds, several, some_of, sum};

/// Names the members that pass a test, as in `2 ranks (0, 3)`.
fn those(members: &[Member], test: impl Fn(&Member) -> bool) -> Option<String> {
    let found: Vec<_> = members.iter().filter(|it| test(it)).collect();
    let noun = if found.first()?.place.is_some() { "rank" } else { "process" };
    let labels = some_of(found.iter().map(|it| it.label.clone()), 8);
    Some(format!("{} ({labels})", several(found.len(), noun)))
}

fn with_record(members: &[Member], test: impl Fn(&RankRecord) -> bool) -> Option<String> {
    those(members, |it| it.record().is_some_and(&test))
}

fn total(members: &[Member], of: impl Fn(&RankRecord) -> u64) -> Option<u64> {
    Some(sum(members.iter().filter_map(Member::record).map(of))).filter(|&it| it > 0)
}

/// Gives a line for each way in which the job's records fall short.
pub fn gaps(members: &[Member]) -> Vec<String> {
    let has_open_worker = |it: &Member| it.workers().any(|(_, it)| it.record.is_none());
    // A rank that did not finalize has its own line, and of course left its workers open.
    let ended_well = |it: &Member| {
        it.place.is_none() || it.record().is_some_and(|it| it.ending == Ending::Finalize)
    };
    let lines = [
        (with_record(members, |it| it.ending == Ending::Abort), "called MPI_Abort"),
        (with_record(members, |it| it.ending == Ending::Exit), "ended without MPI_Finalize"),
        (
            with_record(members, |it| it.ending == Ending::Finalizing),
            "never returned from MPI_Finalize",
        ),
        (
            those(members, |it| {
                it.place.is_some() && it.process.is_some() && it.record().is_none()
            }),
            "left no record, as after a crash or a kill",
        ),
        (
            those(members, |it| it.process.is_none()),
            "never reached `tagwire run`, for lack of its environment or of a route",
        ),
        (
            those(members, |it| ended_well(it) && has_open_worker(it)),
            "never destroyed a worker, whose traffic and paths are missing",
        ),
        (with_record(members, |it| it.lacks_memory), "had no memory for a part of the record"),
    ];
    let sentence = |(who, what): (Option<String>, _)| Some(format!("Incomplete: {} {what}.", who?));
    lines.into_iter().filter_map(sentence).collect()
}

/// Says so where the times are not those of a job on Tagwire.
pub fn off_tagwire(members: &[Member]) -> Option<String> {
    let carried =
        |it: &Member| it.worker_records().flat_map(|it| &it.peers).any(|it| it.path != "self");
    let is_idle = |it: &Member| it.workers().all(|(_, it)| it.record.is_some()) && !carried(it);
    let has_peers = |it: &RankRecord| !it.traffic.is_empty();
    if let Some(who) = those(members, |it| it.record().is_some() && it.workers().next().is_none()) {
        Some(format!(
            "{who} did not use Tagwire, so the times are those of the MPI's own transports."
        ))
    } else if members.len() > 1 && members.iter().all(is_idle) {
        with_record(members, has_peers).map(|_| {
            "Tagwire carried none of the traffic, so the times are those of the MPI's own transports.".into()
        })
    } else {
        None
    }
}

fn bytes_to_strangers(members: &[Member]) -> Option<u64> {
    let rows = rows_by_worker(members);
    let unplaced = members.iter().flat_map(Member::worker_records).map(|worker| {
        let known = worker.peers.iter().filter(|it| rows.contains_key(it.id.as_str()));
        known.fold(worker.bytes, |rest, it| rest.saturating_sub(it.bytes))
    });
    Some(sum(unplaced)).filter(|&it| it > 0)
}

pub fn notes(members: &[Member], clocks: &Clocks) -> Vec<String> {
    let has_unknown_mpi = |it: &Member| it.process.is_some_and(|it| it.has_unknown_mpi);
    let shares_windows = |it: &RankRecord| {
        let signs = ["MPI_Win_allocate_shared", "MPI_Win_shared_query"];
        it.calls.iter().any(|it| signs.contains(&it.name.as_str()))
    };
    let polls = |it: &RankRecord| {
        let is_poll = |name: &str| {
            name.starts_with("MPI_Test") || ["MPI_Iprobe", "MPI_Improbe"].contains(&name)
        };
        sum(it.calls.iter().filter(|it| is_poll(&it.name)).map(|it| it.time)) > it.ticks / 100
    };
    let locks = |it: &RankRecord| {
        let signs = ["MPI_Win_lock", "MPI_Win_lock_all", "MPI_Win_start", "MPI_Win_wait"];
        it.calls.iter().any(|it| signs.contains(&it.name.as_str()))
    };
    let lines = [
        those(members, |it| it.place.is_none() && !has_unknown_mpi(it)).map(|who| {
            format!("{who} used Tagwire or libucp without MPI_Init. Only their traffic and paths are known, and no times or sizes.")
        }),
        those(members, has_unknown_mpi).map(|who| {
            format!("{who} used an MPI that has the binary interface of neither Open MPI nor MPICH, so its calls are not known.")
        }),
        with_record(members, |it| it.threads > 1).map(|who| {
            format!("{who} called MPI from several threads. Their times add up, and can be longer than the run.")
        }),
        with_record(members, |it| it.threshold > 0).map(|_| {
            "The time lost to short waits is estimated from a sample of them. Long waits, and all other figures, are counted in full.".into()
        }),
        clocks.uncertainty().map(|it| {
            format!("The hosts' clocks were compared to within {}, and a wait for another host is no more exact than that.", seconds(it))
        }),
        with_record(members, polls).map(|who| {
            format!("{who} polled with tests or probes. That is time in MPI, and is blamed on no late rank.")
        }),
        with_record(members, locks).map(|_| {
            "Waits for a window's lock, post or completion are time in MPI, and are blamed on no late rank.".into()
        }),
        with_record(members, shares_windows).map(|_| {
            "The program has shared windows. Its own loads and stores there pass through no call, and are not counted.".into()
        }),
        total(members, |it| it.unplaced_collectives).map(|it| {
            format!("Collectives on neighbourhoods and inter-communicators ({}) have their times here, but no sizes, traffic or late ranks.", count(it))
        }),
        total(members, |it| it.unknown_starts).map(|it| {
            format!("Starts of persistent collectives and partitioned messages ({}) have their times here, but no sizes, traffic or late ranks.", count(it))
        }),
        total(members, |it| it.bytes_to_other_jobs).map(|it| {
            format!("{} went between MPI jobs, as after a spawn. That is only in the matrix of what Tagwire carried, and waits for it are blamed on no late rank.", bytes(it))
        }),
        bytes_to_strangers(members).map(|it| {
            format!("Tagwire also carried {} to processes outside this report.", bytes(it))
        }),
    ];
    lines.into_iter().flatten().collect()
}
