//! The report. As JSON it is a documented format: see docs/user/report.md.

use serde::{Serialize, Serializer};

/// The JSON lists so many waits, of which a large job has one for each pair of ranks and each call.
const MOST_WAITS: usize = 10_000;

fn longest_waits<S: Serializer>(waits: &[Wait], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(waits.iter().take(MOST_WAITS))
}

#[derive(Serialize)]
pub struct Report {
    /// This grows when a field changes its meaning or goes.
    pub format: u32,
    pub tagwire: &'static str,
    pub command: Vec<String>,
    pub written: String,
    /// Whether every process that began has delivered all of its record.
    pub complete: bool,
    /// These are also printed when the job ends.
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
    pub jobs: Vec<Job>,
    pub ranks: Vec<Rank>,
    pub calls: Vec<Call>,
    /// The longest comes first.
    #[serde(serialize_with = "longest_waits")]
    pub waits: Vec<Wait>,
    pub communicators: Vec<Communicator>,
    pub sizes: Sizes,
    pub traffic: Traffic,
    pub paths: Vec<Path>,
    pub advice: Vec<Advice>,
}

#[derive(Serialize)]
pub struct Job {
    pub ranks: usize,
    pub mpi: String,
}

/// Other parts of the report name a rank by its index in the list of these.
#[derive(Serialize)]
pub struct Rank {
    pub label: String,
    pub job: Option<usize>,
    pub rank: Option<usize>,
    pub host: Option<String>,
    pub pid: Option<u32>,
    pub program: Option<String>,
    pub workers: Vec<String>,
    pub carried_bytes: u64,
    pub time: Option<Time>,
}

#[derive(Serialize)]
pub struct Time {
    pub run_seconds: f64,
    pub threads: u32,
    pub mpi_seconds: f64,
    /// The part of that which it lost to late ranks.
    pub late_seconds: f64,
    /// What other ranks lost to this one.
    pub caused_seconds: f64,
    pub calls: Vec<Usage>,
}

impl Time {
    /// Threads' times add up, and so can be more than the run's.
    pub fn available_seconds(&self) -> f64 {
        self.run_seconds.max(self.mpi_seconds)
    }
}

#[derive(Clone, Default, Serialize)]
pub struct Usage {
    pub name: String,
    pub count: u64,
    pub bytes: u64,
    pub seconds: f64,
    pub late_seconds: f64,
    pub longest_seconds: f64,
}

#[derive(Default, Serialize)]
pub struct Call {
    #[serde(flatten)]
    pub total: Usage,
    /// The rank that spent the most time in it, and that time.
    pub slowest_rank: usize,
    pub slowest_seconds: f64,
}

#[derive(Serialize)]
pub struct Wait {
    pub rank: usize,
    pub late_rank: usize,
    pub call: String,
    pub seconds: f64,
}

#[derive(Serialize)]
pub struct Communicator {
    pub name: String,
    pub kind: &'static str,
    pub job: usize,
    pub ranks: u32,
    pub operations: u64,
    pub bytes: u64,
}

#[derive(Serialize)]
pub struct Sizes {
    pub messages: Vec<SizeClass>,
    pub collectives: Vec<SizeClass>,
    pub one_sided: Vec<SizeClass>,
}

impl Sizes {
    /// Lists the kinds that occur, with their titles.
    pub fn titled(&self) -> impl Iterator<Item = (&'static str, &[SizeClass])> {
        let all = [&self.messages, &self.collectives, &self.one_sided].map(Vec::as_slice);
        TITLES.into_iter().zip(all).filter(|(_, classes)| !classes.is_empty())
    }
}

#[derive(Serialize)]
pub struct SizeClass {
    pub least: u64,
    pub most: u64,
    pub count: u64,
    pub bytes: u64,
}

const TITLES: [&str; 4] = ["Messages", "Collectives", "One-sided", "Carried by Tagwire"];

#[derive(Serialize)]
pub struct Traffic {
    pub ranks_per_cell: usize,
    pub messages: Option<Matrix>,
    pub collectives: Option<Matrix>,
    pub one_sided: Option<Matrix>,
    pub carried: Option<Matrix>,
}

impl Traffic {
    /// Lists the kinds that occur, with their titles.
    pub fn titled(&self) -> impl Iterator<Item = (&'static str, &Matrix)> {
        let all = [&self.messages, &self.collectives, &self.one_sided, &self.carried];
        TITLES.into_iter().zip(all).filter_map(|(title, it)| Some((title, it.as_ref()?)))
    }
}

/// There is a row for each source, and a column for each destination.
#[derive(Serialize)]
pub struct Matrix {
    pub count: Vec<Vec<u64>>,
    pub bytes: Vec<Vec<u64>>,
}

/// All pairs that have one path for one reason.
#[derive(Serialize)]
pub struct Path {
    pub name: String,
    pub reason: String,
    pub fallback: bool,
    pub remedy: Option<&'static str>,
    pub bytes: u64,
    /// The lower index comes first.
    pub pairs: Vec<[usize; 2]>,
}

#[derive(Serialize)]
pub struct Advice {
    pub problem: String,
    pub remedy: &'static str,
}
