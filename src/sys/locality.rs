//! Where a process is on its host: its place among the job's ranks there, and its GPU.

use super::{numa, stdio};
use std::path::{Path, PathBuf};

/// The variables in which launchers give a process its rank on the host, and the ranks there.
const LAUNCHERS: [(&str, &str); 4] = [
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    ("SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"),
];

/// A device's place in the PCI tree.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pci {
    /// The root complex, each bridge, and the device.
    pub path: PathBuf,
    pub numa_node: Option<u32>,
}

impl Pci {
    /// Takes a link in sysfs that leads to the device.
    pub fn at(link: &Path) -> Option<Self> {
        let path = link.canonicalize().ok()?.strip_prefix("/sys/devices").ok()?.into();
        let node = stdio::read_text(link.join("numa_node")).unwrap_or_default();
        Some(Self { path, numa_node: node.trim().parse().ok() })
    }

    /// The links between two devices that share a switch, and then the distance of their NUMA nodes.
    /// Traffic between any others crosses the CPU.
    pub fn distance(&self, other: &Self) -> (usize, u32) {
        let shared = self.path.iter().zip(&other.path).take_while(|(a, b)| a == b).count();
        let links = self.path.iter().count() + other.path.iter().count() - 2 * shared;
        let nodes = self.numa_node.zip(other.numa_node).and_then(|(a, b)| numa::distance(a, b));
        (if shared > 1 { links } else { usize::MAX }, nodes.unwrap_or(u32::MAX))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Locality {
    pub rank: usize,
    /// It is zero where no launcher tells.
    pub ranks: usize,
    pub has_gpus: bool,
    pub gpu: Option<Pci>,
}

/// The PCI address of each NVIDIA GPU, in order, and what its driver says of it.
fn host_gpus() -> Vec<(String, String)> {
    let _stdio = stdio::guard();
    let folders = std::fs::read_dir("/proc/driver/nvidia/gpus").into_iter().flatten().flatten();
    let describe = |folder: std::fs::DirEntry| {
        let text = stdio::read_text(folder.path().join("information")).ok()?;
        Some((folder.file_name().into_string().ok()?, text))
    };
    let mut gpus: Vec<_> = folders.filter_map(describe).collect();
    gpus.sort();
    gpus
}

fn field<'a>(information: &'a str, name: &str) -> &'a str {
    information.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim()
}

/// A batch system hides the GPUs of other jobs by the permission of their device files.
fn may_open(information: &str) -> bool {
    let file = format!("/dev/nvidia{}", field(information, "Device Minor:"));
    rustix::fs::access(file, rustix::fs::Access::READ_OK).is_ok()
}

/// The GPU that a rank takes by custom: the next of those that `CUDA_VISIBLE_DEVICES` lists.
fn customary<'a>(gpus: &'a [(String, String)], list: Option<&str>, rank: usize) -> Option<&'a str> {
    let named = |word: &str| match word.trim().parse::<usize>() {
        Ok(index) => gpus.get(index),
        _ if !word.trim().starts_with("GPU-") => None,
        _ => gpus.iter().find(|gpu| field(&gpu.1, "GPU UUID:").starts_with(word.trim())),
    };
    let visible: Vec<_> = match list {
        Some(list) => list.split(',').map_while(named).collect(),
        None => gpus.iter().collect(),
    };
    Some(&visible[rank.checked_rem(visible.len())?].0)
}

impl Locality {
    /// `chosen` is there if the process may use a GPU, and has the PCI address of one that it has chosen.
    /// Most programs choose after they start MPI, so a job with a GPU for each rank is expected to
    /// follow the custom. It may use no GPU at all, so one on another NUMA node is not expected.
    pub fn find(chosen: Option<Option<String>>) -> Self {
        let number = |name| {
            let text = std::env::var(name).ok()?;
            text.split(['(', ',']).next()?.parse().ok()
        };
        let launched = |&(rank, ranks)| Some((number(rank)?, number(ranks).unwrap_or(0)));
        let (rank, ranks) = LAUNCHERS.iter().find_map(launched).unwrap_or((0, 0));
        let Some(chosen) = chosen else { return Self { rank, ranks, ..Self::default() } };
        let mut gpus = host_gpus();
        let (has_gpus, has_one_each) = (!gpus.is_empty(), ranks <= gpus.len());
        gpus.retain(|gpu| may_open(&gpu.1));
        let list = std::env::var("CUDA_VISIBLE_DEVICES").ok();
        let is_expected = has_one_each && (ranks > 1 || list.is_some());
        let expected = customary(&gpus, list.as_deref(), rank).filter(|_| is_expected);
        let pci = |address: &str| Pci::at(&Path::new("/sys/bus/pci/devices").join(address));
        let is_near = |gpu: &Pci| numa::home_node().zip(gpu.numa_node).is_none_or(|(a, b)| a == b);
        let gpu = chosen.map_or_else(|| expected.and_then(pci).filter(is_near), |it| pci(&it));
        Self { rank, ranks, has_gpus, gpu }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_takes_the_next_visible_gpu() {
        let gpus = ["a", "b", "c"].map(|it| (it.into(), format!("GPU UUID: \t GPU-{it}123\n")));
        assert_eq!(customary(&gpus, None, 4), Some("b"));
        assert_eq!(customary(&gpus, Some("2"), 7), Some("c"));
        assert_eq!(customary(&gpus, Some("GPU-c1, 0"), 0), Some("c"));
        assert_eq!(customary(&gpus, Some("2,0,9,1"), 3), Some("a"));
        assert_eq!(customary(&gpus, Some(""), 0), None);
    }
}
