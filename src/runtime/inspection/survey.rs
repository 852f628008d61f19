//! Asks the workers of this host what they are doing.

use super::answers::PACKET_BYTES;
use super::socket_name::SocketName;
use crate::base::{Error, ErrorKind, Result};
use crate::diagnosis::{Process, State, Survey};
use crate::sys::clock::{self, MILLISECOND, SECOND};
use crate::sys::{host, process, refused, socket, stdio};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::time::Duration;

/// A process is taken to be computing once no other has answered for this long.
const SILENCE: u64 = SECOND;
/// When each process has answered, its other threads get this long to do so.
const GRACE: u64 = 150 * MILLISECOND;
/// The second round of questions comes no sooner after the first.
const SHORTEST_INTERVAL: u64 = 500 * MILLISECOND;
const LONGEST_SURVEY: u64 = 15 * SECOND;
const MOST_BYTES: usize = 64 << 20;

struct Question {
    socket: OwnedFd,
    /// It is an index among the processes.
    process: usize,
    partial_line: Vec<u8>,
    received: usize,
}

impl Question {
    /// Takes the answers that have come, and returns whether more may.
    fn read(&mut self, process: &mut Process) -> bool {
        let mut packet = [0; PACKET_BYTES];
        while self.received < MOST_BYTES {
            let length = match rustix::io::read(&self.socket, &mut packet) {
                Err(Errno::AGAIN) => return true,
                Ok(0) | Err(_) => return false,
                Ok(length) => length,
            };
            self.received += length;
            for part in packet[..length].split_inclusive(|&byte| byte == b'\n') {
                self.partial_line.extend(part);
                if part.ends_with(b"\n") {
                    match serde_json::from_slice(&std::mem::take(&mut self.partial_line)) {
                        Ok(snapshot) => process.add(snapshot),
                        Err(_) => process.state = State::Unreadable,
                    }
                }
            }
        }
        false
    }
}

/// Gives the state of a process that has not answered.
fn state_of(pid: u32) -> State {
    match process::state(pid) {
        Some('T') => State::Stopped,
        Some('t') => State::Traced,
        Some('S' | 'D') => State::Sleeping,
        Some('Z' | 'X') => State::Dead,
        None if process::is_reaped(pid as i32) => State::Dead,
        _ => State::Computing,
    }
}

fn socket_names() -> Result<Vec<SocketName>> {
    let table = stdio::read_text("/proc/thread-self/net/unix").map_err(|error| {
        Error::new(ErrorKind::Resource, format_args!("cannot read /proc/net/unix: {error}"))
    })?;
    // A connection that is not accepted yet is listed under its listener's name.
    let names: BTreeSet<_> = table.lines().filter_map(|it| Some(it.split_once(" @")?.1)).collect();
    Ok(names.into_iter().filter_map(SocketName::parse).collect())
}

/// Connects to each worker that this user may ask.
fn ask(processes: &mut Vec<Process>) -> Result<Vec<Question>> {
    let (user, is_root) = (host::user(), rustix::process::geteuid().is_root());
    let (mut questions, mut indices, host) = (Vec::new(), BTreeMap::new(), host::name());
    for name in socket_names()?.into_iter().filter(|name| is_root || name.user == user) {
        let socket = match name.address().map(|address| socket::connect(&address)) {
            Some(Ok(socket)) => socket,
            Some(Err(error @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM))) => {
                return Err(refused("open a socket for each worker")(error));
            }
            // So many have asked while it was silent that its backlog is full.
            Some(Err(Errno::AGAIN)) => {
                let SocketName { user, worker, launch } = name;
                let (host, program, workers) = (host.clone(), process::program(0), vec![worker]);
                processes.push(Process {
                    host,
                    user,
                    program,
                    launch,
                    workers,
                    ..Process::default()
                });
                continue;
            }
            _ => continue,
        };
        // Anybody can bind any name, so only the kernel's word counts.
        let Some(peer) = socket::peer_of(&socket).filter(|it| it.is_own || is_root) else {
            continue;
        };
        let (pid, SocketName { worker, launch, .. }) = (peer.pid as u32, name);
        // A process in another PID namespace has the id zero.
        let index =
            *indices.entry((pid, (pid == 0).then(|| worker.clone()))).or_insert_with(|| {
                let (host, program) = (host.clone(), process::program(pid));
                processes.push(Process {
                    host,
                    pid,
                    user: peer.user,
                    program,
                    ..Process::default()
                });
                processes.len() - 1
            });
        let process = &mut processes[index];
        process.workers.push(worker);
        process.launch = process.launch.take().or(launch);
        questions.push(Question { socket, process: index, partial_line: Vec::new(), received: 0 });
    }
    Ok(questions)
}

fn ask_once() -> Result<Vec<Process>> {
    let mut processes = Vec::new();
    let mut questions = ask(&mut processes)?;
    let (mut heard_at, end) = (clock::now(), clock::now() + LONGEST_SURVEY);
    while !questions.is_empty() {
        let is_open = |it: &Question| {
            processes[it.process].snapshots.is_empty() || !it.partial_line.is_empty()
        };
        let patience = if questions.iter().any(is_open) { SILENCE } else { GRACE };
        let Some(left) = end.min(heard_at + patience).checked_sub(clock::now()) else { break };
        let mut files: Vec<_> =
            questions.iter().map(|it| PollFd::new(&it.socket, PollFlags::IN)).collect();
        let timeout = Timespec::try_from(Duration::from_nanos(left)).ok();
        if poll(&mut files, timeout.as_ref()).is_ok_and(|ready| ready > 0) {
            let ready: Vec<_> = files.iter().map(|it| !it.revents().is_empty()).collect();
            let mut ready = ready.into_iter();
            questions
                .retain_mut(|it| ready.next() != Some(true) || it.read(&mut processes[it.process]));
            heard_at = clock::now();
        }
    }
    for process in processes.iter_mut().filter(|it| it.state == State::Computing) {
        process.state = state_of(process.pid);
    }
    Ok(processes)
}

impl Survey {
    /// Asks this user's processes in this network namespace, or as root every user's. It takes a
    /// descriptor for each of their workers, and two seconds if some process does not answer.
    pub fn of_this_host() -> Result<Self> {
        let (began, processes) = (clock::now(), ask_once()?);
        let threads = processes.iter().flat_map(|process| &process.snapshots);
        let before: BTreeMap<_, _> =
            threads.filter(|it| it.is_long()).map(|it| (it.position(), it.is_idle)).collect();
        if before.is_empty() {
            return Ok(Self { processes });
        }
        // The answers are of different moments. But the threads that give the same one twice were all
        // in those states at once, between the two rounds.
        clock::sleep((began + SHORTEST_INTERVAL).saturating_sub(clock::now()));
        let mut later = ask_once()?;
        for thread in later.iter_mut().flat_map(|process| &mut process.snapshots) {
            let was_idle = before.get(&thread.position()).copied();
            thread.is_steady = was_idle.is_some();
            // A thread that waits for a lock reads it again and again, and may be caught at that.
            thread.is_idle |= was_idle == Some(true) && thread.awaits_lock();
        }
        Ok(Self { processes: later })
    }
}
