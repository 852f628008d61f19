//! Reports from records whose numbers are damaged.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::store::Store;
use super::{html, summary, text};

/// The messages of a rank of two, each on a host of its own.
fn messages_of(rank: u32) -> Vec<Value> {
    let (other, second) = (1 - rank, 1_000_000_000_u64);
    let events = [0, 1, 3].map(|role| json!([role, other, 0, 0, 0, 10 + 50 * rank, 10, 100, 100]));
    let record = json!({
        "ending": "finalizing", "began": second, "ended": 30 * second, "ticks": 1000, "threads": 1,
        "bytes_to_other_jobs": 0, "unplaced_collectives": 0, "unknown_starts": 0, "lacks_memory": false,
        "calls": [["MPI_Wait", 0, 3, 24, 300, 100, 300]], "sizes": [[0, 4, 1, 8]],
        "traffic": [[0, other, other + 1, 1, 8]], "groups": [[0, "41", 2, false, 3, 24]],
        "threshold": 200, "events": events,
    });
    let peer = json!([other.to_string(), "tcp", "41", 1, 8]);
    let bodies = [
        json!({"worker_began": {"id": rank.to_string(), "name": "41"}}),
        json!({"rank_began": {"rank": rank, "size": 2, "mpi": "41", "job": []}}),
        json!({"rank_ended": record}),
        json!({"worker_ended": [rank.to_string(), 8, 0, 0, [peer]]}),
        json!("rank_finalized"),
    ];
    let process = json!([rank.to_string(), format!("{rank}/0"), 1, "41", "41"]);
    let message = |(step, body): (u64, Value)| {
        let time = step * 20 * second;
        json!({"process": process, "reading": [time, time + 5, 10], "body": body})
    };
    (0..).zip(bodies).map(message).collect()
}

fn numbers_in<'a>(value: &'a mut Value, found: &mut Vec<&'a mut Value>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|it| numbers_in(it, found)),
        Value::Object(fields) => fields.values_mut().for_each(|it| numbers_in(it, found)),
        Value::Number(_) => found.push(value),
        _ => {}
    }
}

/// Renders all three forms, and returns whether the report is complete and names a late rank.
fn render(messages: Vec<Value>) -> Option<(bool, bool)> {
    let mut store = Store::default();
    messages.into_iter().flat_map(serde_json::from_value).for_each(|it| store.add(it));
    let report = summary::build(&store, &[]).ok()?;
    let forms =
        [text::render(&report), html::render(&report), serde_json::to_string(&report).unwrap()];
    assert!(forms.iter().all(|it| !it.is_empty()));
    Some((report.complete, !report.waits.is_empty()))
}

#[test]
fn the_sample_is_a_whole_job_with_a_late_rank() {
    assert_eq!(render([messages_of(0), messages_of(1)].concat()), Some((true, true)));
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_numbers_in_a_record_cause_a_panic(
        changes in prop::collection::vec((any::<prop::sample::Index>(), 0..11_usize), 1..30),
    ) {
        let mut messages = [messages_of(0), messages_of(1)].concat();
        let mut numbers = Vec::new();
        messages.iter_mut().for_each(|it| numbers_in(it, &mut numbers));
        let wild = json!([0, 1, 2, 3, 64, 255, -1, u32::MAX, i64::MIN, i64::MAX, u64::MAX]);
        for (place, value) in changes {
            **place.get_mut(&mut numbers) = wild[value].clone();
        }
        render(messages);
    }
}
