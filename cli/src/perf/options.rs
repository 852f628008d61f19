//! The command line of `tagwire perf`.

use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// The largest size that can be measured.
pub const LARGEST: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    /// Tagged messages
    Tag,
    /// Active messages
    Active,
    /// One-sided writes
    Put,
    /// One-sided reads
    Get,
    /// Fetch and add, on 8 bytes
    Atomic,
    /// A barrier, which has no size
    Barrier,
    /// A broadcast, from each side in turn
    Broadcast,
    /// A sum of doubles
    Allreduce,
    /// An allgather; the size is one side's block
    Allgather,
    /// An all-to-all; the size is one block
    Alltoall,
}

impl Operation {
    pub fn is_one_sided(self) -> bool {
        matches!(self, Self::Put | Self::Get | Self::Atomic)
    }

    pub fn is_collective(self) -> bool {
        !self.is_one_sided() && !matches!(self, Self::Tag | Self::Active)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Memory {
    /// The heap
    Host,
    /// From Tagwire, which a local peer maps
    Allocated,
    /// The first CUDA device's
    Device,
}

#[derive(clap::Args)]
pub struct Options {
    /// What to measure [default: all]
    #[arg(value_enum, ignore_case = true)]
    pub operations: Vec<Operation>,
    /// The sizes, as a comma list; the largest is 1GiB
    #[arg(long, value_delimiter = ',', value_parser = parse_size, default_value = "8,4k,64k,1M")]
    pub sizes: Vec<usize>,
    /// Where both sides keep the data
    #[arg(long, value_enum, ignore_case = true, default_value = "host")]
    pub memory: Memory,
    /// How long to measure for each figure
    #[arg(long, value_parser = parse_time, default_value = "200ms")]
    pub time: Duration,
    /// Print JSON, and no table
    #[arg(long)]
    pub json: bool,
    /// Serve one client at HOST:PORT; the client's options apply
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["connect", "operations", "json", "sizes", "memory", "time"])]
    pub listen: Option<String>,
    /// Measure against the server at HOST:PORT, in place of a process on this host
    #[arg(long, value_name = "ADDRESS")]
    pub connect: Option<String>,
    /// What a client must know; PERF_SECRET gives it too, and keeps it off the command line
    #[arg(
        long,
        env = "PERF_SECRET",
        hide_env_values = true,
        default_value = "",
        hide_default_value = true
    )]
    pub secret: String,
    /// Serve the worker whose address is on standard input
    #[arg(long, hide = true)]
    pub serve_parent: bool,
}

fn parse_size(text: &str) -> Result<usize, &'static str> {
    let size = parse_size::Config::new().with_binary().parse_size(text.trim());
    (size.ok().filter(|&size| size <= LARGEST as u64).map(|size| size as usize))
        .ok_or("write a size of up to 1GiB, like 8, 64k or 1MiB")
}

fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(&text.trim().to_lowercase());
    (time.ok().filter(|time| !time.is_zero() && time.as_secs() <= 3600))
        .ok_or("write a time of up to 1h, like 200ms or 2s")
}
