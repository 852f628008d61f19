//! The worker's lock, and sleep and wake-up between its threads.

#[path = "../../src/runtime/lock.rs"]
mod lock;
#[path = "../../src/runtime/wait_set.rs"]
mod wait_set;

use crate::endpoint::{Linux, Transports};
use lock::{Failsafe, Lock};
use loom::cell::UnsafeCell;
use loom::sync::Mutex;
use loom::sync::atomic::AtomicBool;
use loom::thread::spawn;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use wait_set::{Sleepers, WaitSet};

struct Count(UnsafeCell<u32>);

impl Failsafe for Count {
    fn make_safe(&mut self) {}
}

fn new_lock() -> Rc<Lock<Count>> {
    crate::sys::EXPECTS_MEMBARRIER.set(true);
    // SAFETY: it is thread-safe.
    Rc::new(unsafe { Lock::new(Count(UnsafeCell::new(0)), true) })
}

fn add(lock: &Lock<Count>) -> u32 {
    // SAFETY: loom fails the model where another access is not ordered with this one.
    let add = |count: *mut u32| unsafe { std::ptr::replace(count, *count + 1) };
    lock.with(|count| count.0.with_mut(add)).unwrap()
}

/// Gives the entries that it took.
fn win_bias(lock: &Lock<Count>) -> u32 {
    while lock.try_with(|_| Some(())).is_none() {
        add(lock);
    }
    add(lock)
}

fn contend(lock: Rc<Lock<Count>>) {
    let (before, theirs) = (add(&lock), lock.clone());
    let other = spawn(move || [add(&theirs), add(&theirs)]);
    let ours = [add(&lock), add(&lock)];
    let mut all = [ours, other.join().unwrap()].concat();
    all.sort();
    assert_eq!(all, [1, 2, 3, 4].map(|more| before + more));
}

pub fn a_bias_is_revoked_outside_the_lock() {
    let lock = new_lock();
    win_bias(&lock);
    contend(lock);
}

pub fn a_bias_is_granted_while_another_waits() {
    let (entries, lock) = (win_bias(&new_lock()), new_lock());
    (2..entries).for_each(|_| _ = add(&lock));
    contend(lock);
}

struct Locked {
    transports: Transports<Linux>,
    sleepers: Sleepers,
}

struct Worker {
    locked: Mutex<Locked>,
    wait_set: Arc<WaitSet>,
    is_done: AtomicBool,
}

impl Worker {
    /// This follows the steps of a real worker's wait.
    fn wait(&self) {
        while !self.is_done.load(Relaxed) {
            let ticket = self.locked.lock().unwrap().sleepers.join();
            if !self.is_done.load(Relaxed) {
                self.wait_set.sleep(ticket, Duration::MAX);
            }
            let locked = &mut *self.locked.lock().unwrap();
            locked.sleepers.leave(ticket, &mut locked.transports);
        }
    }
}

fn with_two_waiting(finish: fn(&Worker)) {
    let wait_set = WaitSet::new(Default::default());
    let sleepers = Sleepers::new(wait_set.clone());
    let locked = Mutex::new(Locked { transports: Transports(Linux), sleepers });
    let worker = Rc::new(Worker { locked, wait_set, is_done: AtomicBool::new(false) });
    let waiting = [worker.clone(), worker.clone()].map(|worker| spawn(move || worker.wait()));
    finish(&worker);
    waiting.into_iter().for_each(|thread| thread.join().unwrap());
}

pub fn work_wakes_every_sleeper() {
    with_two_waiting(|worker| {
        let locked = &mut *worker.locked.lock().unwrap();
        worker.is_done.store(true, Relaxed);
        locked.sleepers.interrupt(&mut locked.transports);
    });
}

pub fn a_wake_without_the_lock_is_not_lost() {
    with_two_waiting(|worker| {
        worker.is_done.store(true, Relaxed);
        worker.wait_set.wake();
    });
}
