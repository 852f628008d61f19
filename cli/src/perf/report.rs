//! The figures, as JSON or a table.

use std::fmt::{self, Display};

use clap::ValueEnum;
use serde::Serialize;

use super::options::{Memory, Operation};

/// A message's latency is half a round trip. A one-sided operation's includes its flush, and a
/// collective's is the client's time in it.
#[derive(Serialize)]
pub struct Latency {
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub max: u64,
    pub samples: u64,
}

#[derive(Serialize)]
pub struct Row {
    pub operation: Operation,
    pub size: usize,
    pub latency_ns: Latency,
    pub operations_per_second: f64,
    pub bytes_per_second: f64,
}

#[derive(Serialize)]
pub struct Report {
    pub path: String,
    pub memory: Memory,
    pub results: Vec<Row>,
}

fn name_of(value: &impl ValueEnum) -> String {
    value.to_possible_value().map_or(String::new(), |value| value.get_name().into())
}

impl Display for Operation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&name_of(self))
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "Path: {}\nMemory: {}\n", self.path, name_of(&self.memory))?;
        writeln!(
            out,
            "operation      bytes     p50 ns     p90 ns     p99 ns     max ns   per second       MB/s"
        )?;
        for Row { operation, size, latency_ns, operations_per_second, bytes_per_second } in
            &self.results
        {
            let (Latency { p50, p90, p99, max, .. }, megabytes) =
                (latency_ns, bytes_per_second / 1e6);
            writeln!(
                out,
                "{operation:9} {size:10} {p50:10} {p90:10} {p99:10} {max:10} {operations_per_second:12.0} {megabytes:10.1}"
            )?;
        }
        Ok(())
    }
}
