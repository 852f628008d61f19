//! The traffic matrices, and the histograms of sizes.

use std::collections::{BTreeMap, HashMap};

use super::model::{Matrix, SizeClass, Sizes, Traffic};
use super::records::{COLLECTIVES, FETCHED, MESSAGES, ONE_SIDED};
use super::store::{Member, row_of_rank};

/// In a larger job, a cell stands for several ranks.
const MOST_CELLS: usize = 1024;

/// Gives the row of the process that has each worker.
pub fn rows_by_worker<'a>(members: &[Member<'a>]) -> HashMap<&'a str, usize> {
    let rows = members.iter().enumerate();
    rows.flat_map(|(row, it)| it.workers().map(move |(id, _)| (id.as_str(), row))).collect()
}

pub fn matrices(members: &[Member]) -> Traffic {
    let ranks_per_cell = members.len().div_ceil(MOST_CELLS);
    let side = members.len().div_ceil(ranks_per_cell);
    let add = |matrix: &mut Option<Matrix>, pair: [usize; 2], count: u64, bytes: u64| {
        let zeros = || vec![vec![0; side]; side];
        let matrix = matrix.get_or_insert_with(|| Matrix { count: zeros(), bytes: zeros() });
        let [from, to] = pair.map(|row| row / ranks_per_cell);
        matrix.count[from][to] = matrix.count[from][to].saturating_add(count);
        matrix.bytes[from][to] = matrix.bytes[from][to].saturating_add(bytes);
    };
    let mut all = Traffic {
        ranks_per_cell,
        messages: None,
        collectives: None,
        one_sided: None,
        carried: None,
    };
    let rows = rows_by_worker(members);
    for (row, member) in members.iter().enumerate() {
        for run in member.record().iter().flat_map(|it| &it.traffic) {
            let matrix = match run.layer {
                MESSAGES => &mut all.messages,
                COLLECTIVES => &mut all.collectives,
                _ => &mut all.one_sided,
            };
            for peer in (run.from..run.to).map_while(|it| row_of_rank(members, row, it as usize)) {
                let pair = if run.layer == FETCHED { [peer, row] } else { [row, peer] };
                add(matrix, pair, run.count, run.bytes);
            }
        }
        for peer in member.worker_records().flat_map(|it| &it.peers).filter(|it| it.count > 0) {
            if let Some(&other) = rows.get(peer.id.as_str()) {
                add(&mut all.carried, [row, other], peer.count, peer.bytes);
            }
        }
    }
    all
}

pub fn sizes(members: &[Member]) -> Sizes {
    let of_layer = |layer| {
        let mut classes = BTreeMap::new();
        let all = members.iter().filter_map(Member::record).flat_map(|it| &it.sizes);
        for found in all.filter(|it| it.layer == layer && it.bits <= u64::BITS) {
            let most = ((1_u128 << found.bits) - 1) as u64;
            let empty = SizeClass { least: most.div_ceil(2), most, count: 0, bytes: 0 };
            let class = classes.entry(found.bits).or_insert(empty);
            class.count = class.count.saturating_add(found.count);
            class.bytes = class.bytes.saturating_add(found.bytes);
        }
        classes.into_values().collect()
    };
    Sizes {
        messages: of_layer(MESSAGES),
        collectives: of_layer(COLLECTIVES),
        one_sided: of_layer(ONE_SIDED),
    }
}
