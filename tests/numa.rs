//! libnuma judges what Tagwire reads of the topology, and where it puts shared memory.
//!
//! The library itself reads sysfs and calls `mbind`, so that it loads without libnuma. On a machine
//! with one node only a page's policy tells a bound segment from another. tests/guest/test_numa.py
//! checks whole workers on two nodes.

use libc::{c_int, c_long, c_ulong, c_void};
use libnuma_sys::*;
use libtest_mimic::{Arguments, Trial};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::ptr::{null, null_mut};
use tagwire::internals::{Mapping, SharedFile, numa};

const MPOL_DEFAULT: c_int = 0;
const MPOL_PREFERRED: c_int = 1;
const MPOL_F_ADDR: c_ulong = 2;
const LENGTH: usize = 256 << 10;

// libnuma has it, and this release of libnuma-sys leaves it out.
unsafe extern "C" {
    fn get_mempolicy(
        mode: *mut c_int,
        nodes: *mut c_ulong,
        most_nodes: c_ulong,
        address: *mut c_void,
        flags: c_ulong,
    ) -> c_long;
}

/// The nodes that this process may take memory from.
fn allowed_nodes() -> Vec<u32> {
    // SAFETY: the mask is libnuma's own, and is freed after its last use.
    unsafe {
        let mask = numa_get_mems_allowed();
        let all = 0..=numa_max_node() as u32;
        let allowed = all.filter(|&node| numa_bitmask_isbitset(mask, node) != 0).collect();
        numa_bitmask_free(mask);
        allowed
    }
}

/// Where one page of a mapping lies, and by which policy.
#[derive(Debug, PartialEq)]
struct Page {
    policy: c_int,
    node: c_int,
}

fn pages(mapping: &Mapping) -> Vec<Page> {
    // SAFETY: each address lies in the mapping, and the calls write one int each.
    let inspect = |offset| unsafe {
        let mut address = mapping.start().add(offset).cast::<c_void>();
        let mut page = Page { policy: -1, node: -1 };
        // The kernel tells the node only of a page that this process has touched.
        address.cast::<u8>().read_volatile();
        assert_eq!(numa_move_pages(0, 1, &mut address, null(), &mut page.node, 0), 0);
        assert_eq!(get_mempolicy(&mut page.policy, null_mut(), 0, address, MPOL_F_ADDR), 0);
        page
    };
    (0..mapping.length()).step_by(rustix::param::page_size()).map(inspect).collect()
}

/// Places a segment as a ring's writer does, and returns its mapping and then the reader's.
fn segment_on(node: Option<u32>) -> [Mapping; 2] {
    let file = SharedFile::create("placed", LENGTH).unwrap();
    let own = file.map(0, LENGTH).unwrap();
    if let Some(node) = node {
        numa::prefer(&own, node);
    }
    [own, file.map(0, LENGTH).unwrap()]
}

fn a_segment_lies_on_the_node_that_it_was_made_for() {
    let nodes = allowed_nodes();
    assert!(!nodes.is_empty());
    for node in nodes {
        for page in segment_on(Some(node)).iter().flat_map(pages) {
            assert_eq!(page, Page { policy: MPOL_PREFERRED, node: node as c_int });
        }
    }
}

fn a_segment_for_no_node_or_an_absent_one_has_no_policy() {
    // SAFETY: it only reads libnuma's tables.
    let absent = unsafe { numa_max_node() } as u32 + 1;
    for node in [None, Some(absent), Some(u32::MAX)] {
        let [mapping, _] = segment_on(node);
        assert!(pages(&mapping).iter().all(|page| page.policy == MPOL_DEFAULT && page.node >= 0));
    }
}

fn a_bound_thread_finds_its_node_and_the_distances_from_it() {
    let allowed = sched_getaffinity(None).unwrap();
    for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)) {
        let mut only = CpuSet::new();
        only.set(cpu);
        sched_setaffinity(None, &only).unwrap();
        // SAFETY: it only reads libnuma's tables.
        let home = unsafe { numa_node_of_cpu(cpu as c_int) };
        assert_eq!(numa::home_node(), Some(home as u32), "on processor {cpu}");
        for other in allowed_nodes() {
            // SAFETY: it only reads libnuma's tables.
            let distance = unsafe { numa_distance(home, other as c_int) };
            assert_eq!(numa::distance(home as u32, other), Some(distance as u32));
        }
    }
    sched_setaffinity(None, &allowed).unwrap();
}

macro_rules! cases {
    ($($case:ident),* $(,)?) => { [$((stringify!($case), $case as fn())),*] };
}

fn main() {
    // A kernel without NUMA refuses these calls, as does a container's usual seccomp filter.
    // SAFETY: asking about no page touches no memory.
    let is_refused = unsafe {
        numa_available() < 0 || numa_move_pages(0, 0, null_mut(), null(), null_mut(), 0) < 0
    };
    let cases = cases![
        a_segment_lies_on_the_node_that_it_was_made_for,
        a_segment_for_no_node_or_an_absent_one_has_no_policy,
        a_bound_thread_finds_its_node_and_the_distances_from_it,
    ];
    let trials = cases.map(|(name, case)| {
        let run = move || {
            case();
            Ok(())
        };
        Trial::test(name, run).with_ignored_flag(is_refused)
    });
    // libnuma fills its tables at first use, without a lock.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials.into()).exit();
}
