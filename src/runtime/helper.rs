//! The process's one helper thread, which runs tasks while the program's threads are elsewhere.
//!
//! It serves regions, writes the TCP frames that a burst left behind, and delivers a closed worker's
//! last bytes. It also owns the robust futexes that tell local peers of this process's death. It
//! starts with the first task and ends with the last handle. A forked child starts its own.
//!
//! Two jobs cannot share it: the memory monitor of verbs, which must never allocate or take a lock,
//! and the closing of CUDA IPC handles, which blocks until the GPU is idle.
//!
//! The mailbox's mutex is the last in the lock order. No task runs, or is dropped, under it.

use crate::base::{Error, ErrorKind, Result};
use crate::sys::fork::PerProcess;
use crate::sys::poller::{self, Poller};
use crate::sys::robust_list::{RobustEntry, RobustList};
use crate::sys::task::{Next, Task, TaskHandle};
use crate::sys::{clock, mutex, thread};
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

/// What other threads ask of the helper. Each names a task by its number.
enum Command {
    Start(u64, Task, Option<RobustEntry>),
    Wake(u64),
    Cancel(u64),
    Stop,
}

#[derive(Default)]
struct Mailbox {
    commands: Vec<Command>,
    /// How many tasks have been started, and the numbers of those that are not dropped yet.
    started: u64,
    unfinished: BTreeSet<u64>,
    /// One of the pollers that the helper sleeps on, if any. Waking it through that one saves the
    /// helper a descriptor of its own.
    sleeps_on: Option<Arc<Poller>>,
}

#[derive(Default)]
struct Shared {
    mailbox: Mutex<Mailbox>,
    changed: Condvar,
}

impl Shared {
    fn mailbox(&self) -> MutexGuard<'_, Mailbox> {
        mutex::lock(&self.mailbox)
    }

    fn send(&self, command: Command) {
        let mut mailbox = self.mailbox();
        mailbox.commands.push(command);
        if let Some(poller) = &mailbox.sleeps_on {
            poller.wake();
        }
        drop(mailbox);
        self.changed.notify_all();
    }
}

/// A task as the helper keeps it.
struct Scheduled {
    task: Task,
    /// The time of its next call.
    due: u64,
    poller: Option<Arc<Poller>>,
}

impl Scheduled {
    /// Returns whether it is to be called again. A panic ends this task alone.
    fn run(&mut self) -> bool {
        self.poller = None;
        let delay = match catch_unwind(AssertUnwindSafe(&mut self.task)) {
            Ok(Next::After(delay)) => delay,
            Ok(Next::OnEvent(poller, delay)) => {
                self.poller = Some(poller);
                delay
            }
            Ok(Next::WhenWoken) => u64::MAX,
            Ok(Next::Never) | Err(_) => return false,
        };
        self.due = clock::now().saturating_add(delay);
        true
    }
}

/// The helper thread's own state.
struct Scheduler {
    shared: Arc<Shared>,
    tasks: BTreeMap<u64, Scheduled>,
    futexes: RobustList,
}

impl Scheduler {
    fn run(mut self) {
        loop {
            for command in self.wait() {
                match command {
                    Command::Start(number, task, futex) => {
                        if let Some(futex) = futex {
                            self.futexes.add(number, futex);
                        }
                        self.tasks.insert(number, Scheduled { task, due: 0, poller: None });
                    }
                    Command::Wake(number) => {
                        self.tasks.entry(number).and_modify(|task| task.due = 0);
                    }
                    Command::Cancel(number) => self.finish(number),
                    Command::Stop => return,
                }
            }
            let (now, mut ended) = (clock::now(), Vec::new());
            for (&number, task) in &mut self.tasks {
                if task.due <= now && !task.run() {
                    ended.push(number);
                }
            }
            ended.into_iter().for_each(|number| self.finish(number));
        }
    }

    fn finish(&mut self, number: u64) {
        self.futexes.remove(number);
        self.tasks.remove(&number);
        self.shared.mailbox().unfinished.remove(&number);
        self.shared.changed.notify_all();
    }

    /// Sleeps until a task is due or there are commands, and returns those.
    fn wait(&mut self) -> Vec<Command> {
        let due = self.tasks.values().map(|task| task.due).min().unwrap_or(u64::MAX);
        let longest = Duration::from_nanos(due.saturating_sub(clock::now()));
        let pollers: Vec<_> = self.tasks.values().filter_map(|it| it.poller.clone()).collect();
        let mut mailbox = self.shared.mailbox();
        if mailbox.commands.is_empty() && !pollers.is_empty() {
            mailbox.sleeps_on = Some(pollers[0].clone());
            drop(mailbox);
            let ready = poller::sleep_on_all(&pollers, longest);
            let listening = self.tasks.values_mut().filter(|task| task.poller.is_some());
            for (task, _) in listening.zip(ready).filter(|(_, is_ready)| *is_ready) {
                task.due = 0;
            }
            mailbox = self.shared.mailbox();
            mailbox.sleeps_on = None;
        } else if mailbox.commands.is_empty() && !longest.is_zero() {
            (mailbox, _) = mutex::ignore_poison(self.shared.changed.wait_timeout(mailbox, longest));
        }
        std::mem::take(&mut mailbox.commands)
    }
}

/// The running thread, which each task's handle holds.
struct Helper {
    shared: Arc<Shared>,
    /// The handle is taken only to join the thread.
    thread: Option<JoinHandle<()>>,
}

impl Helper {
    fn get_or_start() -> Result<Arc<Self>> {
        static CURRENT: PerProcess<Weak<Helper>> = PerProcess::new();
        let mut current = CURRENT.lock();
        if let Some(helper) = current.upgrade() {
            return Ok(helper);
        }
        let shared = Arc::<Shared>::default();
        let theirs = shared.clone();
        let thread = thread::spawn("tagwire-helper", move || {
            let futexes = RobustList::install();
            Scheduler { shared: theirs, tasks: BTreeMap::new(), futexes }.run();
        });
        let thread = thread.map_err(|error| {
            Error::new(ErrorKind::Resource, format_args!("cannot start a thread: {error}"))
        })?;
        let helper = Arc::new(Self { shared, thread: Some(thread) });
        *current = Arc::downgrade(&helper);
        Ok(helper)
    }

    fn is_this_thread(&self) -> bool {
        use std::os::unix::thread::JoinHandleExt;
        self.thread.as_ref().is_some_and(|it| thread::is_current(it.as_pthread_t()))
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.shared.send(Command::Stop);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct HelperHandle {
    helper: Arc<Helper>,
    number: u64,
}

impl TaskHandle for HelperHandle {
    fn wake(&self) {
        self.helper.shared.send(Command::Wake(self.number));
    }

    fn is_finished(&self) -> bool {
        !self.helper.shared.mailbox().unfinished.contains(&self.number)
    }
}

impl Drop for HelperHandle {
    fn drop(&mut self) {
        let shared = &self.helper.shared;
        shared.send(Command::Cancel(self.number));
        // One task may cancel another, and must not wait for its own thread.
        if !self.helper.is_this_thread() {
            let is_unfinished = |mailbox: &mut Mailbox| mailbox.unfinished.contains(&self.number);
            drop(shared.changed.wait_while(shared.mailbox(), is_unfinished));
        }
    }
}

/// This is the [`SpawnTask`](crate::sys::task::SpawnTask) that transports are given.
pub fn spawn(task: Task) -> Result<Box<dyn TaskHandle>> {
    spawn_owning(task, None)
}

/// Like [`spawn`], and the helper owns a robust futex for as long as it has the task.
pub fn spawn_owning(task: Task, futex: Option<RobustEntry>) -> Result<Box<dyn TaskHandle>> {
    let helper = Helper::get_or_start()?;
    let mut mailbox = helper.shared.mailbox();
    mailbox.started += 1;
    let number = mailbox.started;
    mailbox.unfinished.insert(number);
    drop(mailbox);
    helper.shared.send(Command::Start(number, task, futex));
    Ok(Box::new(HelperHandle { helper, number }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::mpsc::{Receiver, TryRecvError, channel};
    use std::thread::ThreadId;

    const PATIENCE: Duration = Duration::from_secs(60);

    /// Starts a task that reports each call, and waits for the first.
    fn reporting(
        mut next: impl FnMut() -> Next + Send + 'static,
    ) -> (Box<dyn TaskHandle>, Receiver<ThreadId>) {
        let (sender, calls) = channel();
        let task = spawn(Box::new(move || {
            let _ = sender.send(std::thread::current().id());
            next()
        }));
        calls.recv_timeout(PATIENCE).unwrap();
        (task.unwrap(), calls)
    }

    #[test]
    fn one_thread_serves_every_kind_of_task_beside_a_busy_one() {
        let poller = Poller::new().unwrap();
        let theirs = poller.clone();
        let (_busy, busy_calls) = reporting(|| Next::After(0));
        let (_timed, timed_calls) = reporting(|| Next::After(clock::MILLISECOND));
        let (idle, idle_calls) = reporting(|| Next::WhenWoken);
        let (_listening, event_calls) = reporting(move || Next::OnEvent(theirs.clone(), u64::MAX));
        idle.wake();
        poller.wake();
        let threads = [busy_calls, timed_calls, idle_calls, event_calls]
            .map(|calls| calls.recv_timeout(PATIENCE).unwrap());
        assert_eq!(threads, [threads[0]; 4]);
    }

    #[test]
    fn a_task_is_gone_when_its_handle_is_and_a_panic_ends_no_other() {
        let poller = Poller::new().unwrap();
        let (listening, calls) = reporting(move || Next::OnEvent(poller.clone(), u64::MAX));
        let (failing, failing_calls) = reporting(|| panic!("planted"));
        assert!(failing_calls.recv().is_err());
        drop(failing);
        assert!(!listening.is_finished());
        drop(listening);
        calls.try_iter().for_each(drop);
        assert_eq!(calls.try_recv(), Err(TryRecvError::Disconnected));
    }
}
