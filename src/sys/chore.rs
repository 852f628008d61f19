//! How the layers below the runtime hand work to the process's helper thread.

use super::poller::Poller;
use crate::base::Result;
use std::sync::Arc;

/// Work that must go on while the program's threads are outside the library. All the chores of a
/// process share one thread, so each call does a bounded amount of work and does not block.
pub type Chore = Box<dyn FnMut() -> Next + Send>;

/// When a chore is to be called again. Times are nanoseconds from now, and it may be called sooner.
pub enum Next {
    After(u64),
    /// It is called when the poller has an event or is woken, or else after this time.
    OnEvent(Arc<Poller>, u64),
    /// It is called only after [`Task::wake`].
    WhenWoken,
    Never,
}

/// A chore that the helper thread has. Dropping the task cancels the chore, and waits until the
/// helper has dropped it. The thread ends with its last task, so that the library can be unloaded.
pub trait Task: Send + Sync {
    /// Has the chore called soon, whatever it last returned.
    fn wake(&self);

    fn is_finished(&self) -> bool;
}

/// Hands over a chore, which is then called at once. It fails where no thread can be started.
pub type SpawnChore = fn(Chore) -> Result<Box<dyn Task>>;
