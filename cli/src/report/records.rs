//! The messages that the collector gets, from adapters/report and src/runtime/report.rs.

use serde::Deserialize;

use super::units::printable;

/// Bytes from the job, which come as hexadecimal digits and are kept in their printable form.
#[derive(Clone, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
pub struct Text(pub String);

impl TryFrom<String> for Text {
    type Error = &'static str;

    fn try_from(digits: String) -> Result<Self, Self::Error> {
        let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
        let bytes: Option<Vec<_>> = (0..digits.len()).step_by(2).map(byte).collect();
        Ok(Self(printable(&bytes.ok_or("the text is not hexadecimal")?)))
    }
}

/// Reads a name that comes as it is, and keeps its printable form.
fn plain_text<'a, D: serde::Deserializer<'a>>(from: D) -> Result<String, D::Error> {
    String::deserialize(from).map(|text| printable(text.as_bytes()))
}

#[derive(Deserialize)]
pub struct Message {
    pub process: Identity,
    pub reading: Option<Reading>,
    pub body: Body,
}

impl Message {
    pub fn ends_rank(&self) -> bool {
        matches!(self.body, Body::RankEnded(_) | Body::RankFinalized)
    }
}

#[derive(Deserialize)]
pub struct Identity {
    pub id: String,
    /// Processes with the same value read the same clock.
    pub clock: String,
    pub pid: u32,
    pub host: Text,
    pub program: Text,
}

impl Identity {
    /// The clock's name begins with the kernel's boot id.
    pub fn kernel(&self) -> &str {
        self.clock.split('/').next().unwrap_or_default()
    }
}

/// One moment in nanoseconds on a process's clock and on the collector's, and the round trip that
/// compared them.
#[derive(Clone, Copy, Deserialize)]
pub struct Reading {
    pub own: u64,
    pub collectors: u64,
    pub trip: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    RankBegan(RankStart),
    RankEnded(Box<RankRecord>),
    RankFinalized,
    UnknownMpi,
    WorkerBegan { id: String, name: Text },
    WorkerEnded(WorkerRecord),
}

#[derive(Deserialize)]
pub struct RankStart {
    pub rank: u32,
    pub size: u32,
    pub mpi: Text,
    /// The ranks of one MPI_COMM_WORLD have the same.
    pub job: Vec<Text>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// It has entered MPI_Finalize, and not returned.
    Finalizing,
    Finalize,
    Abort,
    Exit,
}

/// Its times are in ticks, but for the first two.
#[derive(Deserialize)]
pub struct RankRecord {
    pub began: u64,
    pub ended: u64,
    /// The length of the run between those two.
    pub ticks: u64,
    pub ending: Ending,
    pub threads: u32,
    pub bytes_to_other_jobs: u64,
    pub unplaced_collectives: u64,
    pub unknown_starts: u64,
    pub lacks_memory: bool,
    pub calls: Vec<Call>,
    pub sizes: Vec<SizeClass>,
    pub traffic: Vec<Run>,
    pub groups: Vec<Group>,
    /// An event of a lower weight is kept with a chance of its weight over this.
    pub threshold: u64,
    pub events: Vec<Event>,
}

impl RankRecord {
    pub fn seconds(&self, ticks: f64) -> f64 {
        ticks * self.ended.saturating_sub(self.began) as f64 / self.ticks.max(1) as f64 / 1e9
    }
}

#[derive(Deserialize)]
pub struct Call {
    #[serde(deserialize_with = "plain_text")]
    pub name: String,
    pub number: u16,
    pub count: u64,
    pub bytes: u64,
    pub time: u64,
    pub longest: u64,
    /// The time of the calls whose waits the events are a sample of.
    pub offered: u64,
}

/// These mirror `layer_t` in adapters/report/recorder.h.
pub const MESSAGES: u8 = 0;
pub const ONE_SIDED: u8 = 1;
pub const COLLECTIVES: u8 = 2;
pub const FETCHED: u8 = 3;

#[derive(Deserialize)]
pub struct SizeClass {
    pub layer: u8,
    pub bits: u32,
    pub count: u64,
    pub bytes: u64,
}

/// The traffic with each of the ranks `from..to`.
#[derive(Deserialize)]
pub struct Run {
    pub layer: u8,
    pub from: u32,
    pub to: u32,
    pub count: u64,
    pub bytes: u64,
}

#[derive(Deserialize)]
pub struct Group {
    pub id: u32,
    pub name: Text,
    pub size: u32,
    pub is_window: bool,
    pub calls: u64,
    pub bytes: u64,
}

/// These mirror `role_t` in adapters/report/events.h. A probe has the number 2.
pub const SEND: u8 = 0;
pub const RECEIVE: u8 = 1;
pub const COLLECTIVE: u8 = 3;

/// One rank's part in a message or a collective. Times count from the rank's start.
#[derive(Deserialize)]
pub struct Event {
    pub role: u8,
    pub peer: i32,
    pub channel: u32,
    pub number: u32,
    /// The call that waited for it, if any did.
    pub call: u16,
    pub posted: i64,
    pub wait_began: i64,
    pub waited: u64,
    pub weight: u64,
}

#[derive(Deserialize)]
pub struct WorkerRecord {
    pub id: String,
    pub bytes: u64,
    pub refused_copies: u64,
    pub throttles: u64,
    pub peers: Vec<Peer>,
}

#[derive(Deserialize)]
pub struct Peer {
    pub id: String,
    #[serde(deserialize_with = "plain_text")]
    pub path: String,
    pub why: Text,
    pub count: u64,
    pub bytes: u64,
}
