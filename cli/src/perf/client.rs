//! Leads and times the measurements.

use std::time::{Duration, Instant};

use clap::ValueEnum;
use hdrhistogram::Histogram;
use indicatif::{ProgressBar, ProgressStyle};
use tagwire::raw::FOREVER;

use super::options::{Memory, Operation, Options};
use super::report::{Latency, Report, Row};
use super::side::Side;
use super::step::{Step, window_for};
use crate::failure::Failure;

/// Runs windows for about `time`, after some to warm up, and gives each one's nanoseconds.
fn time_windows(
    side: &mut Side,
    operation: Operation,
    window: usize,
    time: Duration,
) -> Result<Histogram<u64>, Failure> {
    let mut times = Histogram::new(3).expect("three digits are allowed");
    let (mut rounds, mut is_warm, mut began) = (1, false, Instant::now());
    while times.is_empty() || began.elapsed() < time {
        if !operation.is_one_sided() {
            side.send_control(&Step::Answer { operation, rounds, window })?;
        }
        let batch = Instant::now();
        let mut last = batch;
        for _ in 0..rounds {
            (0..window).try_for_each(|slot| side.issue(operation, slot))?;
            match window {
                _ if operation.is_collective() => {}
                _ if operation.is_one_sided() => side.flush()?,
                1 => side.finish().and_then(|()| side.receive(operation, 1))?,
                _ => side.finish().and_then(|()| side.receive_control::<()>(FOREVER))?,
            }
            let before = std::mem::replace(&mut last, Instant::now());
            times.record((last - before).as_nanos() as u64).expect("it resizes itself");
        }
        rounds *= if last - batch < time / 50 { 2 } else { 1 };
        if !is_warm {
            times.reset();
            is_warm = last - began > time / 10;
            if is_warm {
                began = last;
            }
        }
    }
    Ok(times)
}

fn measure_one(
    side: &mut Side,
    operation: Operation,
    size: usize,
    options: &Options,
) -> Result<Row, Failure> {
    side.prepare(operation, size, options.memory)?;
    side.send_control(&Step::Prepare { operation, size, memory: options.memory })?;
    let rkey =
        side.receive_control::<Result<Vec<u8>, String>>(FOREVER)?.map_err(Failure::Refused)?;
    side.open(&rkey)?;
    let alone = time_windows(side, operation, 1, options.time)?;
    let ways = if operation.is_one_sided() || operation.is_collective() { 1 } else { 2 };
    let [p50, p90, p99, max] = [0.5, 0.9, 0.99, 1.0].map(|it| alone.value_at_quantile(it) / ways);
    let windows = time_windows(side, operation, window_for(size), options.time)?;
    let per_second = window_for(size) as f64 * 1e9 / windows.mean();
    Ok(Row {
        operation,
        size,
        latency_ns: Latency { p50, p90, p99, max, samples: alone.len() },
        operations_per_second: per_second,
        bytes_per_second: per_second * size as f64,
    })
}

pub fn measure(side: &mut Side, options: &Options) -> Result<String, Failure> {
    let mut all = Operation::value_variants().to_vec();
    // A collective takes only host memory.
    all.retain(|it| !it.is_collective() || options.memory != Memory::Device);
    let operations = if options.operations.is_empty() { &all } else { &options.operations };
    let mut cases = Vec::new();
    for &operation in operations {
        let sizes = match operation {
            Operation::Atomic => &[8],
            Operation::Barrier => &[0],
            _ => &options.sizes[..],
        };
        // An empty put or get never leaves its origin, so there is nothing to measure.
        let sizes = sizes.iter().filter(|&&size| size > 0 || !operation.is_one_sided());
        cases.extend(sizes.map(|&size| (operation, size)));
    }
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}").expect("it is valid");
    let bar = ProgressBar::new(cases.len() as u64).with_style(style);
    let mut results = Vec::new();
    for (operation, size) in cases {
        bar.set_message(format!("{operation}, {size} bytes"));
        results.push(measure_one(side, operation, size, options)?);
        bar.inc(1);
    }
    bar.finish_and_clear();
    let report = Report { path: side.path()?, memory: options.memory, results };
    side.send_control(&Step::End)?;
    Ok(if options.json { format!("{:#}\n", serde_json::json!(report)) } else { report.to_string() })
}
