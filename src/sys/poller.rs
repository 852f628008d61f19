//! A worker's descriptors, and sleeping on them.

use super::fork::Unshared;
use super::sync::Mutex;
use super::{clock, mutex, refused, stdio};
use crate::base::Result;
use rustix::event::{self, EventfdFlags, PollFd, PollFlags, Timespec, epoll};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::time;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

/// The top byte of an event's data names its owner, and the rest is that owner's token.
const OWNER_SHIFT: u32 = 56;
/// This owner's events only raise the flag.
const FLAGGED: u8 = u8::MAX - 1;

#[derive(Clone)]
pub struct Poller {
    owner: u8,
    epoll: Arc<OwnedFd>,
    /// This eventfd is outside the epoll set, so that only the sleeper takes a wake-up.
    alarm: Arc<OwnedFd>,
    flag: Arc<AtomicBool>,
}

impl Poller {
    pub fn new() -> Result<Arc<Self>> {
        let _stdio = stdio::guard();
        let failed = refused("create an event queue");
        Ok(Arc::new(Self {
            owner: 0,
            flag: Arc::default(),
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC).map_err(&failed)?.into(),
            alarm: event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
                .map_err(&failed)?
                .into(),
        }))
    }

    /// Returns the same set of descriptors, for an owner that has all tokens below 2^56 to itself.
    pub fn for_owner(&self, owner: u8) -> Arc<Self> {
        Arc::new(Self { owner, ..self.clone() })
    }

    fn data(&self, token: u64) -> epoll::EventData {
        epoll::EventData::new_u64(u64::from(self.owner) << OWNER_SHIFT | token)
    }

    /// Reports `token` once each time the descriptor gets something to read.
    pub fn watch(self: &Arc<Self>, file: impl Into<Unshared>, token: u64) -> Result<Watched> {
        self.add(file.into(), token, INTEREST)
    }

    /// Like [`Self::watch`], and also when it connects or gets room to write.
    pub fn watch_both_ways(
        self: &Arc<Self>,
        file: impl Into<Unshared>,
        token: u64,
    ) -> Result<Watched> {
        self.add(file.into(), token, INTEREST | epoll::EventFlags::OUT)
    }

    /// Like [`Self::watch_both_ways`], for an owner to whom [`Self::ready`]'s caller hands no events.
    /// Each event raises the poller's one flag instead.
    pub fn watch_by_flag(&self, file: impl Into<Unshared>) -> Result<Watched> {
        self.for_owner(FLAGGED).watch_both_ways(file, 0)
    }

    pub fn has_flag(&self) -> bool {
        self.flag.load(SeqCst)
    }

    pub fn raise_flag(&self) {
        self.flag.store(true, SeqCst);
    }

    pub fn take_flag(&self) -> bool {
        self.has_flag() && self.flag.swap(false, SeqCst)
    }

    fn add(
        self: &Arc<Self>,
        file: Unshared,
        token: u64,
        interest: epoll::EventFlags,
    ) -> Result<Watched> {
        epoll::add(&self.epoll, &file, self.data(token), interest)
            .map_err(refused("watch a descriptor"))?;
        Ok(Watched { file: Some(file), interest, poller: self.clone() })
    }

    /// Returns the owners and tokens of the descriptors that are ready now, or of the first 64.
    pub fn ready(&self) -> Vec<(u8, u64)> {
        let split = |data: u64| ((data >> OWNER_SHIFT) as u8, data & ((1 << OWNER_SHIFT) - 1));
        let mut events = [MaybeUninit::uninit(); 64];
        let found = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default()));
        let found: Vec<_> = found.map_or(Vec::new(), |(found, _)| {
            found.iter().map(|event| split({ event.data }.u64())).collect()
        });
        if found.iter().any(|&(owner, _)| owner == FLAGGED) {
            self.raise_flag();
        }
        found
    }

    /// Returns when a token is ready, on [`Self::wake`], on a signal, or after `longest`.
    pub fn sleep(&self, longest: Duration) {
        let mut files = self.poll_files();
        let _ = event::poll(&mut files, Timespec::try_from(longest).ok().as_ref());
        self.take_wake_up(&files);
    }

    fn poll_files(&self) -> [PollFd<'_>; 2] {
        [PollFd::new(&self.epoll, PollFlags::IN), PollFd::new(&self.alarm, PollFlags::IN)]
    }

    /// Reads what `poll` found for these files, and returns whether it was an event or a wake-up.
    fn take_wake_up(&self, [epoll, alarm]: &[PollFd; 2]) -> bool {
        if !alarm.revents().is_empty() {
            let _ = rustix::io::read(&self.alarm, &mut [0; 8]);
        }
        !(epoll.revents() | alarm.revents()).is_empty()
    }

    pub fn wake(&self) {
        let _ = rustix::io::write(&self.alarm, &1u64.to_ne_bytes());
    }
}

/// Like [`Poller::sleep`] on several at once. It returns which of them have an event or were woken.
pub fn sleep_on_all(pollers: &[Arc<Poller>], longest: Duration) -> Vec<bool> {
    let mut files: Vec<_> = pollers.iter().map(|poller| poller.poll_files()).collect();
    let timeout = Timespec::try_from(longest).ok();
    // After a failure it is not known which are ready, so each must be looked at.
    let has_failed = event::poll(files.as_flattened_mut(), timeout.as_ref()).is_err();
    pollers.iter().zip(&files).map(|(it, files)| it.take_wake_up(files) || has_failed).collect()
}

/// The descriptor that a program waits on. It is readable when a poller has an event, when it is
/// signalled, and at a set time.
pub struct WaitDescriptor {
    epoll: OwnedFd,
    signal: OwnedFd,
    /// It is raised after each write to `signal`, so a readable one is never left uncleared for good.
    is_signalled: AtomicBool,
    timer: OwnedFd,
    /// The timer does not expire before this time.
    timer_due: Mutex<u64>,
}

impl WaitDescriptor {
    pub fn new(poller: &Poller) -> Result<Self> {
        let _stdio = stdio::guard();
        let made = || -> rustix::io::Result<Self> {
            let descriptor = Self {
                epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
                signal: event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
                is_signalled: AtomicBool::new(false),
                timer_due: Mutex::new(0),
                timer: time::timerfd_create(
                    time::TimerfdClockId::Monotonic,
                    time::TimerfdFlags::CLOEXEC,
                )?,
            };
            for file in [&*poller.epoll, &descriptor.signal, &descriptor.timer] {
                epoll::add(
                    &descriptor.epoll,
                    file,
                    epoll::EventData::new_u64(0),
                    epoll::EventFlags::IN,
                )?;
            }
            Ok(descriptor)
        };
        made().map_err(refused("create the worker's descriptor"))
    }

    pub fn signal(&self) {
        let _ = rustix::io::write(&self.signal, &1u64.to_ne_bytes());
        self.is_signalled.store(true, SeqCst);
    }

    /// Takes the signal back, and returns whether there was one.
    pub fn clear(&self) -> bool {
        self.is_signalled.swap(false, SeqCst) && rustix::io::read(&self.signal, &mut [0; 8]).is_ok()
    }

    /// Has the timer expire in the second half of the delay, whatever was set before. A progress thread
    /// arms again after each event, and mostly finds the timer set well enough already.
    pub fn set_timer(&self, delay: Duration) -> Result<()> {
        let mut due = mutex::lock(&self.timer_due);
        let (now, longest) = (clock::now(), u64::try_from(delay.as_nanos()).unwrap_or(u64::MAX));
        if (longest / 2 + 1..=longest).contains(&due.saturating_sub(now)) {
            return Ok(());
        }
        let it_value = Timespec::try_from(delay.max(Duration::from_nanos(1))).unwrap_or_default();
        let once = time::Itimerspec { it_interval: Timespec::default(), it_value };
        time::timerfd_settime(&self.timer, time::TimerfdTimerFlags::empty(), &once)
            .map_err(refused("set a timer"))?;
        *due = now.saturating_add(longest);
        Ok(())
    }
}

impl AsFd for WaitDescriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

const INTEREST: epoll::EventFlags = epoll::EventFlags::IN.union(epoll::EventFlags::ET);

/// A descriptor in the set. Closing alone would leave it there while a forked child has it.
pub struct Watched {
    /// It is there until it is released.
    file: Option<Unshared>,
    interest: epoll::EventFlags,
    poller: Arc<Poller>,
}

impl Watched {
    /// Anything unread is reported under the new token.
    pub fn rename(&self, token: u64) -> Result<()> {
        epoll::modify(&self.poller.epoll, self, self.poller.data(token), self.interest)
            .map_err(refused("watch a descriptor"))
    }

    fn unwatch(&mut self) -> Option<Unshared> {
        self.file.take().inspect(|file| _ = epoll::delete(&self.poller.epoll, file))
    }

    /// Takes the descriptor out of the set, open.
    pub fn release(mut self) -> Unshared {
        self.unwatch().expect("it is released once")
    }

    pub fn is_readable(&self) -> bool {
        self.is_ready(PollFlags::IN)
    }

    /// Whether a third of a TCP socket's buffer is free. If not, an event tells when.
    pub fn is_writable(&self) -> bool {
        self.is_ready(PollFlags::OUT)
    }

    /// Whether the other end has closed or reset the connection.
    pub fn is_hung_up(&self) -> bool {
        self.is_ready(PollFlags::RDHUP)
    }

    fn is_ready(&self, flags: PollFlags) -> bool {
        let mut file = [PollFd::new(self, flags)];
        rustix::io::retry_on_intr(|| event::poll(&mut file, Some(&Timespec::default()))) == Ok(1)
    }
}

impl AsFd for Watched {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_ref().expect("it is not released").as_fd()
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.unwatch();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_readable_within(descriptor: &WaitDescriptor, tv_sec: i64) -> bool {
        let mut file = [PollFd::new(descriptor, PollFlags::IN)];
        event::poll(&mut file, Some(&Timespec { tv_sec, tv_nsec: 0 })) == Ok(1)
    }

    #[test]
    fn a_timer_is_moved_both_ways_and_a_signal_is_taken_once() {
        let descriptor = WaitDescriptor::new(&Poller::new().unwrap()).unwrap();
        let (soon, late) = (Duration::from_millis(1), Duration::from_secs(3600));
        for _ in 0..2 {
            descriptor.set_timer(late).unwrap();
            assert!(!is_readable_within(&descriptor, 0));
            descriptor.set_timer(soon).unwrap();
            assert!(is_readable_within(&descriptor, 60));
        }
        descriptor.set_timer(late).unwrap();
        descriptor.signal();
        assert!(is_readable_within(&descriptor, 0));
        assert_eq!([descriptor.clear(), descriptor.clear()], [true, false]);
        assert!(!is_readable_within(&descriptor, 0));
    }
}
