//! Reads this process's job and rank from the variables that launchers set.

use crate::diagnosis::Launch;
use crate::sys::socket;
use siphasher::sip::SipHasher13;

/// A socket's name has room for a job's name of this length.
const LONGEST_NAME: usize = 24;

fn text(variable: &str) -> Option<String> {
    std::env::var(variable).ok()
}

fn number(variable: &str) -> Option<u32> {
    text(variable)?.parse().ok()
}

/// Gives the name itself, or else a hash of it.
fn shortened(name: String) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-@".contains(letter);
    match name.len() <= LONGEST_NAME && name.chars().all(is_plain) {
        true => name,
        false => format!("{:012x}", SipHasher13::new().hash(name.as_bytes()) >> 16),
    }
}

/// Gives the job's name, whether that holds on this host alone, and the rank.
fn identity() -> Option<(String, bool, u32)> {
    let step = || Some(format!("{}.{}", text("SLURM_JOB_ID")?, text("SLURM_STEP_ID")?));
    if let (Some(name), Some(rank)) = (text("PMIX_NAMESPACE"), number("PMIX_RANK")) {
        Some((name, false, rank))
    } else if let Some(rank) = number("PMI_RANK").or_else(|| number("PMI_ID")) {
        // MPICH's launcher gives no name, and has one process on each host for each job.
        let launcher = || {
            let file = number("PMI_FD").and_then(|file| socket::creator_of(file.try_into().ok()?));
            file.map(|pid| pid.to_string()).or_else(|| text("PMI_PORT")).unwrap_or_default()
        };
        Some(text("PMI_JOBID").map_or_else(|| (launcher(), true, rank), |it| (it, false, rank)))
    } else {
        Some((step()?, false, number("SLURM_PROCID")?))
    }
}

pub fn of_this_process() -> Option<Launch> {
    let (job, is_name_local, rank) = identity()?;
    let first = |variables: &[&str]| variables.iter().find_map(|it| number(it));
    let ranks = first(&["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"]).unwrap_or(0);
    let local_ranks = first(&["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"])
        .unwrap_or(if number("SLURM_STEP_NUM_NODES") == Some(1) { ranks } else { 0 });
    Some(Launch { job: shortened(job), is_name_local, rank, ranks, local_ranks })
}
