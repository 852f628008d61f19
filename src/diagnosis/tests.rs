use super::*;
use proptest::prelude::*;

fn peer(rank: u32) -> Peer {
    Peer { id: format!("w{rank}"), name: format!("rank {rank} (pid 1)") }
}

fn receive(from: Option<u32>, tag: u32) -> Pending {
    let (peer, tag) = (from.map(peer), Some(tag.to_string()));
    let operation = Operation::Receive(Message { peer, tag, bytes: 8, ..Message::default() });
    Pending { is_awaited: true, count: 1, operation }
}

/// Makes a job whose ranks wait for these operations. A rank without any computes.
fn job(ranks: u32, awaited: impl Fn(u32) -> Vec<Pending>) -> Survey {
    let process = |rank| {
        let launch = Some(Launch { job: "7".into(), rank, ranks, ..Launch::default() });
        let (workers, host, program) = (vec![peer(rank).id], "node".into(), "app".into());
        let mut process = Process { launch, workers, host, program, ..Process::default() };
        let (is_waiting, is_blocked, is_idle) = (true, true, true);
        let waiting = Snapshot {
            is_waiting,
            is_blocked,
            is_idle,
            is_steady: true,
            seconds: 9.0,
            ..Snapshot::default()
        };
        let operations = awaited(rank);
        if !operations.is_empty() {
            process.add(Snapshot { worker: peer(rank), operations, ..waiting });
        }
        process
    };
    Survey { processes: (0..ranks).map(process).collect() }
}

fn lines(survey: &Survey) -> Vec<String> {
    survey.to_string().lines().skip(1).map(String::from).collect()
}

#[test]
fn a_thousand_ranks_in_pairs_take_two_rows() {
    let lines = lines(&job(1000, |rank| vec![receive(Some(rank ^ 1), 5)]));
    assert_eq!(lines[0], "  ranks 0-998 by 2: waiting 9 s: receive from rank own+1, tag 5, 8 B");
    assert_eq!(lines[1], "  ranks 1-999 by 2: waiting 9 s: receive from rank own-1, tag 5, 8 B");
    assert_eq!(lines[2], "deadlock: rank 0 waits for rank 1, which waits for rank 0");
    assert_eq!(lines[5..], ["deadlock: and 497 more"]);
}

#[test]
fn a_thousand_ranks_that_all_differ_fit_a_screen() {
    let text = lines(&job(1000, |rank| vec![receive(Some(rank * 7 % 999), rank)]));
    assert_eq!(text[0], "  ranks 0-999: waiting 9 s");
    assert!(text[1].contains("rank 0 is waiting 9 s: receive from rank 0, tag 0"));
    assert!(text.len() < 10, "{text:#?}");
}

#[test]
fn a_chain_that_ends_at_a_computing_rank_is_no_deadlock() {
    let text =
        lines(&job(1000, |rank| Vec::from_iter((rank < 999).then(|| receive(Some(rank + 1), 0)))));
    assert_eq!(
        text[1..],
        ["  rank 999: computing", "late: rank 998 waits for rank 999, which is computing"]
    );
}

#[test]
fn hosts_of_a_job_without_a_name_merge_and_two_such_jobs_on_a_host_do_not() {
    let mut all = job(4, |rank| vec![receive(Some((rank + 1) % 4), 0)]);
    for (process, host) in all.processes.iter_mut().zip(["a", "a", "b", "b"]) {
        let launch = process.launch.as_mut().unwrap();
        (process.host, launch.job, launch.is_name_local) = (host.into(), host.into(), true);
    }
    let mut merged = Survey::default();
    for half in all.processes.chunks(2) {
        assert!(!merged.to_string().contains("deadlock"));
        merged.merge_json(&Survey { processes: half.into() }.to_json()).unwrap();
    }
    assert!(merged.to_string().contains("deadlock: 4 wait in a cycle"));
    all.processes.iter_mut().for_each(|process| process.host = "a".into());
    assert_eq!(all.to_string().matches("2 of 4 ranks").count(), 2);
}

proptest! {
    /// The model lets each rank that could go on send to everybody.
    #[test]
    fn a_deadlock_is_found_exactly_where_some_rank_can_never_go_on(
        waits in prop::collection::vec((prop::collection::vec(prop::option::weighted(0.9, 0..6u32), 0..3), any::<bool>()), 6),
    ) {
        let mut survey = job(6, |rank| waits[rank as usize].0.iter().map(|&it| receive(it, 0)).collect());
        for (process, wait) in survey.processes.iter_mut().zip(&waits) {
            process.snapshots.iter_mut().for_each(|it| it.waits_for_any = wait.1);
        }
        let mut is_free = [false; 6];
        for rank in (0..36).map(|turn| turn % 6) {
            let can_come = |from: &Option<u32>| from.map_or(is_free.contains(&true), |it| is_free[it as usize]);
            let (sources, is_any) = &waits[rank];
            is_free[rank] = sources.iter().all(can_come) || *is_any && sources.iter().any(can_come);
        }
        prop_assert_eq!(survey.to_string().contains("deadlock"), is_free.contains(&false));
    }

    /// Another user's process may answer root with any numbers.
    #[test]
    fn no_numbers_in_an_answer_cause_a_panic(
        changes in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(vec!["0", "3", "4294967295"])), 1..12),
    ) {
        let collective = |rank| Operation::Collective(Collective {
            group: "g".into(), number: 1, kind: "barrier".into(), root: Some(rank), is_synchronizing: true, needs_all: true, needs_root: true,
            communicator: None, bytes: 1, members: Members::Ranks(vec![[0, 1], [2, 9]]),
        });
        let awaited = |rank| vec![receive(Some(0), 1), Pending { operation: collective(rank), ..receive(None, 0) }];
        let json = job(10, awaited).to_json();
        let mut parts: Vec<_> = json.split_inclusive([':', '[', ',']).map(String::from).collect();
        let numbers: Vec<_> = (0..parts.len()).filter(|&at| parts[at].starts_with(char::is_numeric)).collect();
        for (at, number) in changes {
            let part = &mut parts[*at.get(&numbers[1..])];
            *part = format!("{number}{}", part.trim_start_matches(char::is_numeric));
        }
        let mut survey = Survey::default();
        survey.merge_json(&parts.concat()).unwrap();
        prop_assert!(survey.to_string().starts_with("app, job 7"));
    }
}
