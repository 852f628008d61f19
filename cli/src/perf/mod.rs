//! `tagwire perf`: latency, rate and bandwidth between two processes, with no MPI.
//!
//! The client leads. It tells the server each step, and does all the timing.

mod client;
#[allow(unsafe_code)]
mod memory;
mod report;
mod server;
#[allow(unsafe_code)]
mod side;

use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use tagwire::{Context, Introduction, Settings};

use crate::failure::Failure;
use side::Side;

const LARGEST: usize = 1 << 30;
/// For the other side to turn up, in nanoseconds.
const PATIENCE: u64 = 30_000_000_000;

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
    operations: Vec<Operation>,
    /// The sizes, as a comma list; the largest is 1GiB
    #[arg(long, value_delimiter = ',', value_parser = parse_size, default_value = "8,4k,64k,1M")]
    sizes: Vec<usize>,
    /// Where both sides keep the data
    #[arg(long, value_enum, ignore_case = true, default_value = "host")]
    memory: Memory,
    /// How long to measure for each figure
    #[arg(long, value_parser = parse_time, default_value = "200ms")]
    time: Duration,
    /// Print JSON, and no table
    #[arg(long)]
    json: bool,
    /// Serve one client at HOST:PORT; the client's options apply
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["connect", "operations", "json", "sizes", "memory", "time"])]
    listen: Option<String>,
    /// Measure against the server at HOST:PORT, in place of a process on this host
    #[arg(long, value_name = "ADDRESS")]
    connect: Option<String>,
    /// What a client must know; PERF_SECRET gives it too, and keeps it off the command line
    #[arg(
        long,
        env = "PERF_SECRET",
        hide_env_values = true,
        default_value = "",
        hide_default_value = true
    )]
    secret: String,
    /// Serve the worker whose address is on standard input
    #[arg(long, hide = true)]
    serve_parent: bool,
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

/// What the client asks of the server.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Step {
    /// Answered with the key of the server's buffer, or else why there is none.
    Prepare {
        size: usize,
        memory: Memory,
    },
    /// So many times, take `window` messages and answer: in kind where that is one, else with nothing.
    Answer {
        operation: Operation,
        rounds: u64,
        window: usize,
    },
    End,
}

/// How many operations of a size are under way at once, each with a buffer of its own.
fn window_for(size: usize) -> usize {
    ((16 << 20) / size.max(1)).clamp(2, 64)
}

pub fn run(settings: Settings, options: Options) -> Result<String, Failure> {
    let mut side = Side::new(&Context::new(settings))?;
    let (worker, secret) = (side.worker(), options.secret.as_bytes());
    if options.serve_parent {
        let mut address = Vec::new();
        std::io::stdin().read_to_end(&mut address).map_err(Failure::Server)?;
        side.meet(worker.connect(&address)?)?;
        server::serve(&mut side)?;
    } else if let Some(address) = &options.listen {
        let listener = worker.listen(address, secret)?;
        eprintln!("Waiting for a client at {}", worker.listener_address(listener)?);
        let client = worker.next_client(listener, tagwire::raw::FOREVER)?;
        let peer = worker.accept(client.expect("the wait has no limit"))?;
        worker.close_listener(listener)?;
        side.meet(peer)?;
        server::serve(&mut side)?;
    } else if let Some(address) = &options.connect {
        side.meet(worker.call(address, Introduction::default().with_secret(secret))?)?;
        return client::measure(&mut side, &options);
    } else {
        let program = std::env::current_exe().map_err(Failure::OwnPath)?;
        let mut command = Command::new(program);
        command.args(["perf", "--serve-parent"]).stdin(Stdio::piped());
        let mut child = command.spawn().map_err(Failure::Server)?;
        let told = child.stdin.take().expect("it is piped").write_all(worker.address());
        let report = (told.map_err(Failure::Server))
            .and_then(|()| side.meet_child(&mut child))
            .and_then(|()| client::measure(&mut side, &options));
        if report.is_err() {
            let _ = child.kill();
        }
        child.wait().map_err(Failure::Server)?;
        return report;
    }
    Ok(String::new())
}
