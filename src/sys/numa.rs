//! NUMA nodes, as sysfs describes them, and the policy that places memory on one.
//!
//! This does without libnuma, so that the library loads where that is not installed.

use super::mapping::Mapping;
use super::stdio;
use libc::c_ulong;
use rustix::thread::{CpuSet, sched_getaffinity};

/// No kernel has more nodes.
const MOST_NODES: usize = 1024;

fn read(file: &str) -> Option<String> {
    stdio::read_text(format!("/sys/devices/system/node/{file}")).ok()
}

/// The numbers in a list such as `0-3,8`.
fn members(list: &str) -> impl Iterator<Item = u32> {
    let span = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(span).flatten()
}

fn nodes() -> Vec<u32> {
    members(&read("online").unwrap_or_default()).collect()
}

/// The node that holds all the processors that the calling thread may use.
pub fn home_node() -> Option<u32> {
    let allowed = sched_getaffinity(None).ok()?;
    let is_allowed = |&cpu: &u32| (cpu as usize) < CpuSet::MAX_CPU && allowed.is_set(cpu as usize);
    nodes().into_iter().find(|node| {
        read(&format!("node{node}/cpulist")).is_some_and(|list| {
            members(&list).filter(is_allowed).count() == allowed.count() as usize
        })
    })
}

/// The first processor that shares a third-level cache with all those that the calling thread may use,
/// unless it may use every processor.
pub fn home_cache() -> Option<u32> {
    let allowed = sched_getaffinity(None).ok()?;
    let is_allowed = |&cpu: &u32| (cpu as usize) < CpuSet::MAX_CPU && allowed.is_set(cpu as usize);
    let read = |file: &str| stdio::read_text(format!("/sys/devices/system/cpu/{file}")).ok();
    let online = read("online")?;
    let first = members(&online)
        .find(is_allowed)
        .filter(|_| !members(&online).all(|it| is_allowed(&it)))?;
    let sharers = read(&format!("cpu{first}/cache/index3/shared_cpu_list"))?;
    let covers_all = members(&sharers).filter(is_allowed).count() == allowed.count() as usize;
    members(&sharers).next().filter(|_| covers_all)
}

/// The home node, unless the machine has only one.
pub fn home_among_several() -> Option<u32> {
    if nodes().len() > 1 { home_node() } else { None }
}

/// The distance in the firmware's units, in which a node is 10 from itself.
pub fn distance(from: u32, to: u32) -> Option<u32> {
    let column = nodes().iter().position(|&node| node == to)?;
    read(&format!("node{from}/distance"))?.split_whitespace().nth(column)?.parse().ok()
}

/// Asks that the pages which a mapping gets from now on come from `node`, while that has any.
/// For shared memory the policy stays with the file. A refusal is no error.
pub fn prefer(mapping: &Mapping, node: u32) {
    const MPOL_PREFERRED: c_ulong = 1;
    let (start, length) = (mapping.start(), mapping.length());
    let mut mask = [0 as c_ulong; MOST_NODES / c_ulong::BITS as usize];
    let Some(word) = mask.get_mut((node / c_ulong::BITS) as usize) else { return };
    *word = 1 << (node % c_ulong::BITS);
    // The kernel reads one bit fewer than it is told.
    let (bits, flags) = (MOST_NODES + 1, 0 as c_ulong);
    // SAFETY: the mask has that many bits, and a policy changes no memory's content.
    unsafe {
        libc::syscall(libc::SYS_mbind, start, length, MPOL_PREFERRED, mask.as_ptr(), bits, flags)
    };
}

#[cfg(test)]
mod tests {
    #[test]
    fn lists_are_read_as_the_kernel_writes_them() {
        let read = |list| super::members(list).collect::<Vec<_>>();
        assert_eq!(read("0-2,8,10-11\n"), [0, 1, 2, 8, 10, 11]);
        assert!(read("\n").is_empty());
    }
}
