//! Connects the two sides, and makes this process the client or the server.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use tagwire::{Context, Introduction, Settings};

use super::side::Side;
use super::{Options, client, server};
use crate::failure::Failure;

/// Returns what is to be printed, which for a server is nothing.
pub fn run(settings: Settings, options: Options) -> Result<String, Failure> {
    let mut side = Side::new(&Context::new(settings))?;
    let (worker, secret) = (side.worker(), options.secret.as_bytes());
    if options.serve_parent {
        let mut address = Vec::new();
        std::io::stdin().read_to_end(&mut address).map_err(Failure::Server)?;
        side.handshake(worker.connect(&address)?)?;
        server::serve(&mut side)?;
    } else if let Some(address) = &options.listen {
        let listener = worker.listen(address, secret)?;
        eprintln!("Waiting for a client at {}", worker.listener_address(listener)?);
        let client = worker.next_client(listener, tagwire::raw::FOREVER)?;
        let peer = worker.accept(client.expect("the wait has no limit"))?;
        worker.close_listener(listener)?;
        side.handshake(peer)?;
        server::serve(&mut side)?;
    } else if let Some(address) = &options.connect {
        side.handshake(worker.call(address, Introduction::default().with_secret(secret))?)?;
        return client::measure(&mut side, &options);
    } else {
        let program = std::env::current_exe().map_err(Failure::OwnPath)?;
        let mut command = Command::new(program);
        command.args(["perf", "--serve-parent"]).stdin(Stdio::piped());
        let mut child = command.spawn().map_err(Failure::Server)?;
        let told = child.stdin.take().expect("it is piped").write_all(worker.address());
        let report = (told.map_err(Failure::Server))
            .and_then(|()| side.await_child(&mut child))
            .and_then(|()| client::measure(&mut side, &options));
        if report.is_err() {
            let _ = child.kill();
        }
        child.wait().map_err(Failure::Server)?;
        return report;
    }
    Ok(String::new())
}
