//! Makes the report from the records.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::SystemTime;

use super::clocks::Clocks;
use super::lateness::{self, Losses};
use super::model::{Call, Communicator, Job, Rank, Report, Time, Usage, Wait};
use super::records::RankRecord;
use super::store::{Member, Store};
use super::units::{printable, several, sum};
use super::{notes, paths, traffic};

/// Unlike `sum`, this gives a positive zero for no numbers.
fn total(seconds: impl Iterator<Item = f64>) -> f64 {
    seconds.fold(0.0, |sum, it| sum + it)
}

fn time(record: &RankRecord, losses: &Losses, caused_seconds: f64) -> Time {
    let usages = record.calls.iter().map(|call| Usage {
        name: call.name.clone(),
        count: call.count,
        bytes: call.bytes,
        seconds: record.seconds(call.time as f64),
        late_seconds: total(
            losses.range((call.number, 0)..=(call.number, usize::MAX)).map(|it| *it.1),
        ),
        longest_seconds: record.seconds(call.longest as f64),
    });
    let mut calls: Vec<_> = usages.collect();
    calls.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    Time {
        run_seconds: record.seconds(record.ticks as f64),
        threads: record.threads,
        mpi_seconds: total(calls.iter().map(|it| it.seconds)),
        late_seconds: total(losses.values().copied()),
        caused_seconds,
        calls,
    }
}

fn ranks(members: &[Member], losses: &[Losses]) -> Vec<Rank> {
    let mut caused = vec![0.0; members.len()];
    losses.iter().flatten().for_each(|(&(_, late), seconds)| caused[late] += seconds);
    let rank = |(row, member): (usize, &Member)| {
        let identity = member.process.map(|it| &it.identity);
        Rank {
            label: member.label.clone(),
            job: member.place.map(|it| it.0),
            rank: member.place.map(|it| it.1),
            host: identity.map(|it| it.host.0.clone()),
            pid: identity.map(|it| it.pid),
            program: identity.map(|it| it.program.0.clone()),
            workers: member.workers().map(|(_, it)| it.name.0.clone()).collect(),
            carried_bytes: sum(member.worker_records().map(|it| it.bytes)),
            time: member.record().map(|it| time(it, &losses[row], caused[row])),
        }
    };
    members.iter().enumerate().map(rank).collect()
}

fn calls(ranks: &[Rank]) -> Vec<Call> {
    let mut by_name: BTreeMap<_, Call> = BTreeMap::new();
    for (row, rank) in ranks.iter().enumerate() {
        for usage in rank.time.iter().flat_map(|it| &it.calls) {
            let Call { total, slowest_rank, slowest_seconds } =
                by_name.entry(&usage.name).or_default();
            total.name.clone_from(&usage.name);
            total.count = total.count.saturating_add(usage.count);
            total.bytes = total.bytes.saturating_add(usage.bytes);
            total.seconds += usage.seconds;
            total.late_seconds += usage.late_seconds;
            total.longest_seconds = total.longest_seconds.max(usage.longest_seconds);
            if usage.seconds >= *slowest_seconds {
                (*slowest_rank, *slowest_seconds) = (row, usage.seconds);
            }
        }
    }
    let mut calls: Vec<_> = by_name.into_values().collect();
    calls.sort_by(|a, b| b.total.seconds.total_cmp(&a.total.seconds));
    calls
}

fn waits(members: &[Member], losses: &[Losses]) -> Vec<Wait> {
    let of_rank = |(rank, losses): (usize, &Losses)| {
        let calls = members[rank].record().map_or(&[][..], |it| &it.calls);
        let waits = losses.iter().filter_map(|(&(number, late_rank), &seconds)| {
            let call = calls.iter().find(|it| it.number == number)?.name.clone();
            Some(Wait { rank, late_rank, call, seconds })
        });
        waits.collect::<Vec<_>>()
    };
    let mut waits: Vec<_> = losses.iter().enumerate().flat_map(of_rank).collect();
    waits.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    waits
}

fn communicators(members: &[Member]) -> Vec<Communicator> {
    let mut merged = BTreeMap::new();
    for ((job, _), record) in members.iter().filter_map(|it| it.place.zip(it.record())) {
        for group in record.groups.iter().filter(|it| it.calls > 0) {
            let known =
                merged.entry((job, group.id, &group.name)).or_insert_with(|| Communicator {
                    name: group.name.0.clone(),
                    kind: if group.is_window { "window" } else { "communicator" },
                    job,
                    ranks: group.size,
                    operations: 0,
                    bytes: 0,
                });
            known.operations = known.operations.saturating_add(group.calls);
            known.bytes = known.bytes.saturating_add(group.bytes);
        }
    }
    let mut all: Vec<_> = merged.into_values().collect();
    all.sort_by_key(|it| std::cmp::Reverse((it.bytes, it.operations)));
    all
}

/// The error says why there is nothing to report.
pub fn build(store: &Store, command: &[OsString]) -> Result<Report, String> {
    let members = store.members();
    if members.is_empty() {
        return Err("no process of the job was seen to start MPI or Tagwire".into());
    } else if members.iter().all(|it| it.record().is_none() && it.worker_records().count() == 0) {
        return Err(format!(
            "the job's {} left no record; a process leaves one as it finalizes MPI or destroys a worker of Tagwire's, and none if it crashes or is killed",
            several(members.len(), "process")
        ));
    }
    let clocks = Clocks::new(&members);
    let losses = lateness::losses(&members, &clocks);
    let (ranks, gaps) = (ranks(&members, &losses), notes::gaps(&members));
    let jobs = store.worlds.iter().enumerate().map(|(job, world)| Job {
        ranks: ranks.iter().filter(|it| it.job == Some(job)).count(),
        mpi: world.mpi.0.replace(r"\t", " ").split_whitespace().collect::<Vec<_>>().join(" "),
    });
    Ok(Report {
        format: 1,
        tagwire: env!("CARGO_PKG_VERSION"),
        command: command.iter().map(|word| printable(word.as_bytes())).collect(),
        written: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        complete: gaps.is_empty(),
        warnings: gaps.into_iter().chain(notes::off_tagwire(&members)).collect(),
        notes: notes::notes(&members, &clocks),
        jobs: jobs.collect(),
        calls: calls(&ranks),
        waits: waits(&members, &losses),
        communicators: communicators(&members),
        sizes: traffic::sizes(&members),
        traffic: traffic::matrices(&members),
        paths: paths::paths(&members),
        advice: paths::advice(&members),
        ranks,
    })
}
