//! Two workers exchange tagged messages. Each has a thread here, and could as well have a process on
//! any host.
//!
//!     cargo run --example two_workers

use std::time::Duration;
use tagwire::{Context, Result, Selector, Settings, Worker};

const QUESTION: u64 = 1;
const ANSWER: u64 = 2;
const PATIENCE: Duration = Duration::from_secs(10);

fn ask(worker: &Worker, address: &[u8]) -> Result<String> {
    let server = worker.connect(address)?;
    let request = worker.start_receive(Selector::key(ANSWER).from(server.id()), vec![0u8; 64]);
    worker.send(server.id(), QUESTION, b"six times seven")?;

    let answer = request.finish()?;
    let length = answer.result?.length;
    Ok(String::from_utf8_lossy(&answer.data[..length]).into())
}

/// The envelope names the sender, so this side needs no address.
fn answer(worker: &Worker) -> Result<()> {
    let mut question = [0; 64];
    let envelope = worker.receive(Selector::key(QUESTION), &mut question, PATIENCE)?;
    worker.send(envelope.peer, ANSWER, &[&question[..envelope.length], b" is 42"].concat())
}

pub fn main() -> Result<()> {
    let context = Context::new(Settings::from_env()?);
    let (client, server) = (context.worker()?, context.worker()?);
    // Between processes, the address travels by a launcher, a file or a pipe.
    let address = server.address().to_vec();
    let answering = std::thread::spawn(move || answer(&server));

    let text = ask(&client, &address)?;
    println!("{text}");
    assert_eq!(text, "six times seven is 42");
    answering.join().expect("the server does not panic")
}
