//! Runs `tagwire perf`, by itself and as server and client. No figure's size is judged.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;

fn perf(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tagwire"));
    command.env_clear().env("TAGWIRE_DEVICES", "lo").arg("perf").args(words.split_whitespace());
    command
}

#[track_caller]
fn figures(command: &mut Command) -> Value {
    let output = command.args(["--json", "--time", "2ms"]).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn assert_fails(output: Output, status: i32, message: &str) {
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(status), &[][..]), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains(message), "{output:?}");
}

/// Gives its address too.
fn server() -> (Child, String) {
    let mut command = perf("--listen 127.0.0.1:0");
    let mut server = command.env("PERF_SECRET", "open").stderr(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(server.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    (server, line.split_whitespace().last().unwrap().into())
}

#[test]
fn measures_every_operation_and_size_on_each_path() {
    for (transports, memory) in [("shm", "host"), ("shm", "Allocated"), ("tcp", "host")] {
        let mut command = perf(&format!("--sizes 0,8,64KiB,1m --memory {memory}"));
        let report = figures(command.env("TAGWIRE_TRANSPORTS", transports));
        assert!(report["path"].as_str().unwrap().starts_with(transports));
        let rows = report["results"].as_array().unwrap();
        let sizes: Vec<_> = rows.iter().map(|row| row["size"].as_u64().unwrap()).collect();
        let all = [0, 8, 64 << 10, 1 << 20];
        let collectives = [vec![0], all.repeat(4)].concat();
        assert_eq!(sizes, [all.repeat(2), all[1..].repeat(2), vec![8], collectives].concat());
        for row in rows {
            let times = ["p50", "p90", "p99", "max"].map(|it| row["latency_ns"][it].as_u64());
            assert!(times[0] > Some(0) && times.is_sorted(), "{row}");
            let [rate, size, bytes] = ["operations_per_second", "size", "bytes_per_second"]
                .map(|it| row[it].as_f64().unwrap());
            assert!(rate > 0.0 && (rate * size - bytes).abs() <= bytes / 1e9, "{row}");
        }
    }
}

/// The library's own counters say what was sent.
#[test]
fn moves_what_it_says() {
    let mut command = perf("PUT --sizes 1000 --time 2ms");
    let output = command.env("TAGWIRE_SUMMARY", "on").output().unwrap();
    let (table, summary) =
        (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(
        table.contains("p99 ns") && table.lines().last().unwrap().starts_with("put "),
        "{table}"
    );
    let (before, after) = summary.split_once(" one-sided (").unwrap();
    assert!(after.starts_with(&format!("{}000 B)", before.split(' ').next_back().unwrap())));
}

#[test]
fn a_server_takes_the_client_that_knows_its_secret() {
    let (mut server, address) = server();
    let client = |secret| perf(&format!("tag get --sizes 8 --connect {address} --secret {secret}"));
    assert_fails(client("shut").output().unwrap(), 125, "secret");
    let report = figures(client("open").env("TAGWIRE_TRANSPORTS", "tcp"));
    assert_eq!(report["results"][1]["operation"], "get");
    assert!(server.wait().unwrap().success());
}

#[test]
fn a_client_reports_the_death_of_its_server() {
    for operation in ["tag", "active", "put"] {
        let (mut server, address) = server();
        let mut client = perf(&format!("{operation} --time 10s --connect {address} --secret open"));
        let client = client.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(200));
        server.kill().and(server.wait()).unwrap();
        assert_fails(client.wait_with_output().unwrap(), 125, "tagwire: ");
    }
}

#[test]
fn a_side_that_cannot_start_is_reported() {
    let output = perf("").env("TAGWIRE_TRANSPORTS", "self").output().unwrap();
    assert_fails(output, 125, "cannot start the other side");
    let mut limited = Command::new("prlimit");
    limited.args(["--as=1500000000", env!("CARGO_BIN_EXE_tagwire"), "perf", "--sizes", "1G"]);
    assert_fails(limited.output().unwrap(), 125, "choose smaller --sizes");
}

#[test]
fn bad_options_are_named() {
    for (words, status, message) in [
        ("--sizes 8,2G", 2, "up to 1GiB"),
        ("--time soon", 2, "like 200ms"),
        ("send", 2, "tag, active, put, get, atomic"),
        ("--listen 127.0.0.1:0 --json", 2, "cannot be used with"),
        ("--connect nowhere", 125, "nowhere"),
        ("--memory device", 125, "TAGWIRE_CUDA is off"),
    ] {
        assert_fails(perf(words).env("TAGWIRE_CUDA", "off").output().unwrap(), status, message);
    }
}
