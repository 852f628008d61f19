//! The process that gathers a job's records over TCP and writes its report.
//!
//! A client is greeted, and then sends lines that start with the job's secret. Each line gets an
//! answer of eight bytes once it has been acted on.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, getrlimit, pidfd_open, setrlimit};
use rustix::time::{ClockId, clock_gettime};
use socket2::{Domain, Socket, Type};
use tagwire::Settings;

use super::contact::Contact;
use super::destination::{Destination, Format};
use super::records::Message;
use super::store::Store;
use super::{html, summary, text};
use crate::failure::Failure;

/// A rank's record has a few megabytes at most.
const LONGEST_LINE: u64 = 256 << 20;
const PATIENCE: Duration = Duration::from_secs(120);
/// So many connections at most may have yet to show the secret, and each has this long to do so.
/// Further ones wait in the backlog, so that strangers cannot use up the user's threads.
const MOST_UNPROVEN: usize = 128;
const TIME_TO_PROVE: Duration = Duration::from_secs(20);
const WATCH_PERIOD: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Options {
    job_pid: u32,
    file: PathBuf,
    command: Vec<OsString>,
}

struct Collector {
    contact: Contact,
    destination: Destination,
    command: Vec<OsString>,
    state: Mutex<State>,
    unproven: AtomicUsize,
}

#[derive(Default)]
struct State {
    store: Store,
    /// What the user is to be told of the report that is on disk, unless that is out of date.
    verdict: Option<Vec<String>>,
}

fn bind(port: u16, is_local: bool) -> io::Result<TcpListener> {
    let on = |address: SocketAddr| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())?;
        // All ranks of a job connect at once.
        socket.listen(i32::MAX)?;
        io::Result::Ok(socket.into())
    };
    if is_local {
        return on((Ipv4Addr::LOCALHOST, port).into());
    }
    on((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|_| on((Ipv4Addr::UNSPECIFIED, port).into()))
}

/// Takes the last free port of `TAGWIRE_TCP_PORTS`, which a site's firewall lets through.
fn listen(settings: &Settings) -> io::Result<TcpListener> {
    let is_local = settings.get("devices").is_ok_and(|devices| devices == "lo");
    let range = settings.get("tcp_ports").unwrap_or_default();
    let ends = range.split_once('-').and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
    let Some((first, last)) = ends else { return bind(0, is_local) };
    let found = (first..=last).rev().find_map(|port| bind(port, is_local).ok());
    found.ok_or_else(|| io::Error::other(format!("no port of TAGWIRE_TCP_PORTS={range} is free")))
}

/// Goes on in a process that is no child of the job's, gets none of its signals, and holds none of
/// its files but standard error.
#[allow(unsafe_code)]
fn detach() -> io::Result<()> {
    let open = std::fs::read_dir("/proc/self/fd")?.flatten();
    let numbers: Vec<i32> = open.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    // SAFETY: nothing in this process owns a descriptor above 2 yet, and it has one thread.
    let status = unsafe {
        numbers.into_iter().filter(|&it| it > 2).for_each(|it| _ = libc::close(it));
        // A batch system signals all of a job's processes, and this one must outlast the others.
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2] {
            libc::signal(signal, libc::SIG_IGN);
        }
        libc::daemon(1, 1)
    };
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// An open /proc/PID/stat stays with its process, even if the number is used again. A zombie has
/// ended too: its parent may reap it only once standard error is closed.
fn is_running(stat: &File) -> bool {
    let mut bytes = [0; 128];
    let length = stat.read_at(&mut bytes, 0).unwrap_or(0);
    let after_name = bytes[..length].rsplit(|&it| it == b')').next().unwrap_or_default();
    after_name.get(1).is_some_and(|state| !b"ZX".contains(state))
}

/// Before Linux 5.3, nothing tells of the end of a process that is no child, so it looks now and then.
fn await_end(job_pid: u32, stat: &File) {
    let pid = i32::try_from(job_pid).ok().and_then(Pid::from_raw);
    let end = pid.and_then(|it| pidfd_open(it, PidfdFlags::empty()).ok());
    while is_running(stat) {
        match &end {
            Some(end) => drop(poll(&mut [PollFd::new(end, PollFlags::IN)], None)),
            None => thread::sleep(WATCH_PERIOD),
        }
    }
}

fn nanoseconds() -> u64 {
    let now = clock_gettime(ClockId::MonotonicRaw);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

impl Collector {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Writes the report, and returns what the user must know of it.
    fn write(&self, store: &Store) -> Vec<String> {
        let name = &self.destination.name;
        let report = match summary::build(store, &self.command) {
            Ok(report) => report,
            Err(why) => return vec![format!("no report was written to {name:?}: {why}")],
        };
        let content = match self.destination.format {
            Format::Text => text::render(&report),
            Format::Json => serde_json::to_string(&report).expect("its keys are text") + "\n",
            Format::Html => html::render(&report),
        };
        match self.destination.write(&content) {
            Ok(()) => report.warnings.iter().map(|it| format!("report {name:?}: {it}")).collect(),
            Err(cause) => vec![self.destination.failure(cause).to_string()],
        }
    }

    /// The last rank of a job waits here for the report, so that it is there when `mpirun` ends.
    fn take(&self, message: Message) {
        let mut state = self.state();
        let ends_rank = message.ends_rank();
        state.store.add(message);
        state.verdict = (ends_rank && state.store.is_whole()).then(|| self.write(&state.store));
    }

    fn finish(&self) -> ! {
        let mut state = self.state();
        for line in state.verdict.take().unwrap_or_else(|| self.write(&state.store)) {
            let _ = io::stderr().write_all(format!("tagwire: {line}\n").as_bytes());
        }
        std::process::exit(0)
    }

    /// Reads what starts a line, and returns whether that is the secret.
    fn has_secret(&self, reader: &mut BufReader<&TcpStream>, limit: Duration) -> io::Result<bool> {
        let (began, mut difference) = (Instant::now(), 0);
        // The comparison takes the same time wherever the two differ.
        for expected in self.contact.secret().bytes() {
            if reader.buffer().is_empty() {
                // A time limit of zero is an error, which ends the connection as it should.
                reader.get_ref().set_read_timeout(Some(limit.saturating_sub(began.elapsed())))?;
            }
            let mut byte = [0];
            reader.read_exact(&mut byte)?;
            difference |= byte[0] ^ expected;
        }
        reader.get_ref().set_read_timeout(Some(PATIENCE))?;
        Ok(difference == 0)
    }

    fn serve(&self, mut link: &TcpStream) -> io::Result<()> {
        let (mut reader, greeting) = (BufReader::new(link), self.contact.greeting().as_bytes());
        let mut has_secret = (link.set_nodelay(true).and_then(|()| link.write_all(greeting)))
            .and_then(|()| self.has_secret(&mut reader, TIME_TO_PROVE));
        self.unproven.fetch_sub(1, Relaxed);
        while has_secret? {
            let mut line = Vec::new();
            reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)?;
            match line.trim_ascii_end() {
                b"time" => {}
                b"end" => self.finish(),
                b"quit" => std::process::exit(0),
                json => self.take(serde_json::from_slice(json)?),
            }
            link.write_all(&nanoseconds().to_le_bytes())?;
            has_secret = self.has_secret(&mut reader, PATIENCE);
        }
        Ok(())
    }

    fn accept(self: Arc<Self>, listener: TcpListener) {
        for link in listener.incoming() {
            let collector = self.clone();
            let serve = |link| thread::Builder::new().spawn(move || collector.serve(&link));
            self.unproven.fetch_add(1, Relaxed);
            if link.and_then(serve).is_err() {
                self.unproven.fetch_sub(1, Relaxed);
                thread::sleep(WATCH_PERIOD);
            }
            while self.unproven.load(Relaxed) >= MOST_UNPROVEN {
                thread::sleep(Duration::from_millis(1));
            }
        }
    }
}

fn open(job_pid: u32, settings: &Settings) -> io::Result<(File, TcpListener, Contact)> {
    detach()?;
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    let (job, listener) = (File::open(format!("/proc/{job_pid}/stat"))?, listen(settings)?);
    let contact = Contact::new(job_pid, listener.local_addr()?.port())?;
    Ok((job, listener, contact))
}

/// Prints one line, which is the contact or else an error, and then serves until the job ends.
pub fn collect(Options { job_pid, file, command }: Options) -> Result<(), Failure> {
    let destination = Destination::new(&file)?;
    let (job, listener, contact) = match open(job_pid, &Settings::from_env()?) {
        Ok(opened) => opened,
        Err(cause) => return writeln!(io::stdout(), "{cause}").map_err(Failure::Output),
    };
    writeln!(io::stdout(), "{contact}").map_err(Failure::Output)?;
    let (state, unproven) = Default::default();
    let collector = Arc::new(Collector { contact, destination, command, state, unproven });
    let server = collector.clone();
    thread::Builder::new().spawn(|| server.accept(listener)).map_err(Failure::Collector)?;
    await_end(job_pid, &job);
    collector.finish()
}
