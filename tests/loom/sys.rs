//! Stands in for the library's `sys`.

use loom::sync::atomic::AtomicU64;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

thread_local! {
    /// Behind the words of shared memory. They are made before any thread, as zeroed pages are.
    static WORDS: RefCell<Vec<AtomicU64>> = const { RefCell::new(Vec::new()) };
    static WORDS_TAKEN: Cell<u32> = const { Cell::new(0) };
    /// Set by the models that have one, so that the others get no fence from it.
    pub static EXPECTS_MEMBARRIER: Cell<bool> = const { Cell::new(false) };
}

pub fn start_afresh() {
    WORDS.set((0..96).map(|_| AtomicU64::new(0)).collect());
    WORDS_TAKEN.set(0);
    EXPECTS_MEMBARRIER.set(false);
}

pub mod sync {
    pub use loom::sync::atomic::{AtomicBool, AtomicUsize, fence};
    pub use loom::sync::{Mutex, MutexGuard};

    use super::{Cell, WORDS, WORDS_TAKEN};
    use std::sync::LockResult;
    use std::sync::atomic::Ordering;
    use std::time::Duration;

    /// A `membarrier` turns the other side's compiler fence into a real one.
    pub fn compiler_fence(order: Ordering) {
        if super::EXPECTS_MEMBARRIER.get() {
            fence(order);
        }
    }

    /// loom's atomics cannot lie in zeroed memory, so a word there holds the number of one.
    macro_rules! shared_word {
        ($name:ident, $value:ty, $store:ident) => {
            #[repr(transparent)]
            pub struct $name(Cell<$value>);

            impl $name {
                fn with<T>(&self, access: impl FnOnce(&super::AtomicU64) -> T) -> T {
                    if self.0.get() == 0 {
                        WORDS_TAKEN.set(WORDS_TAKEN.get() + 1);
                        self.0.set(WORDS_TAKEN.get().into());
                    }
                    WORDS.with_borrow(|words| access(&words[self.0.get() as usize]))
                }

                pub fn load(&self, order: Ordering) -> $value {
                    self.with(|word| word.load(order)) as $value
                }

                pub fn store(&self, value: $value, order: Ordering) {
                    self.with(|word| _ = word.$store(value.into(), order))
                }

                pub fn swap(&self, value: $value, order: Ordering) -> $value {
                    self.with(|word| word.swap(value.into(), order)) as $value
                }

                pub fn fetch_or(&self, value: $value, order: Ordering) -> $value {
                    self.with(|word| word.fetch_or(value.into(), order)) as $value
                }
            }
        };
    }
    // Both sides write a sleeper's wish. loom gives a store no order with another thread's swap of
    // the value before it, though the memory model does; two swaps it orders.
    shared_word!(AtomicU32, u32, swap);
    shared_word!(AtomicU64, u64, store);

    /// loom ends a spinning thread's turn only where it yields.
    pub struct Backoff;

    impl Backoff {
        pub fn new() -> Self {
            Self
        }

        pub fn snooze(&self) {
            loom::thread::yield_now();
        }
    }

    /// It never times out.
    #[derive(Default)]
    pub struct Condvar(loom::sync::Condvar);

    impl Condvar {
        pub fn wait_timeout_while<'a, T>(
            &self,
            mut guard: MutexGuard<'a, T>,
            _: Duration,
            mut condition: impl FnMut(&mut T) -> bool,
        ) -> LockResult<(MutexGuard<'a, T>, ())> {
            while condition(&mut guard) {
                guard = self.0.wait(guard).unwrap();
            }
            Ok((guard, ()))
        }

        pub fn notify_all(&self) {
            self.0.notify_all();
        }
    }
}

pub mod barrier {
    pub enum Scope {
        ThisProcess,
        AllProcesses,
    }

    pub fn enrol(_: Scope) -> bool {
        true
    }

    pub fn fence_by_migration() -> bool {
        unreachable!("membarrier is never refused here")
    }

    pub fn fence(_: Scope) -> bool {
        assert!(super::EXPECTS_MEMBARRIER.get());
        super::sync::fence(std::sync::atomic::Ordering::SeqCst);
        true
    }
}

pub mod mapping {
    use super::{Cell, Rc};

    const ALIGNMENT: usize = 128;

    #[derive(Clone)]
    pub struct Mapping(Rc<[Cell<u8>]>);

    impl Mapping {
        pub fn zeroed(length: usize) -> Self {
            Self(std::iter::repeat_n(Cell::new(0), length + ALIGNMENT).collect())
        }

        pub fn anonymous(length: usize) -> crate::base::Result<Self> {
            Ok(Self::zeroed(length))
        }

        pub fn discard(&self) {}

        pub fn start(&self) -> *mut u8 {
            let start = self.0.as_ptr() as *mut u8;
            start.wrapping_add(start.align_offset(ALIGNMENT))
        }

        pub fn length(&self) -> usize {
            self.0.len() - ALIGNMENT
        }
    }
}

pub mod poller {
    use super::sync::{Condvar, Mutex};
    use std::time::Duration;

    /// A sleep lasts until a wake-up, which is kept where nobody sleeps.
    #[derive(Default)]
    pub struct Poller(Mutex<bool>, Condvar);

    impl Poller {
        pub fn sleep(&self, longest: Duration) {
            let woken = self.1.wait_timeout_while(self.0.lock().unwrap(), longest, |it| !*it);
            *woken.unwrap().0 = false;
        }

        pub fn wake(&self) {
            *self.0.lock().unwrap() = true;
            self.1.notify_all();
        }
    }

    pub struct WaitDescriptor;

    impl WaitDescriptor {
        pub fn new(_: &Poller) -> crate::base::Result<Self> {
            Ok(Self)
        }

        pub fn signal(&self) {}
    }
}

pub mod socket {
    pub struct Waker(pub std::sync::Arc<super::poller::Poller>);

    impl Waker {
        pub fn wake(&self) {
            self.0.wake();
        }

        pub fn is_closed(&self) -> bool {
            false
        }
    }
}

pub mod host {
    pub fn random() -> crate::base::Result<[u8; 8]> {
        Ok([0; 8])
    }

    pub fn thread_id() -> usize {
        loom::thread_local!(static PLACE: Box<u8> = Box::new(0));
        PLACE.with(|place| &raw const **place as usize)
    }
}

#[path = "../../src/sys/clock.rs"]
pub mod clock;
#[path = "../../src/sys/mutex.rs"]
pub mod mutex;

pub mod process {
    pub type Pid = i32;

    pub fn is_reaped(_: Pid) -> bool {
        false
    }
}
