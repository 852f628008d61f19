//! How the layers below the runtime hand work to the process's helper thread.

use super::poller::Poller;
use crate::base::Result;
use std::sync::Arc;

/// Work that must go on while the program's threads are outside the library. All the tasks of a
/// process share one thread, so each call does a bounded amount of work and does not block.
pub type Task = Box<dyn FnMut() -> Next + Send>;

/// When a task is to be called again. Times are nanoseconds from now, and it may be called sooner.
pub enum Next {
    After(u64),
    /// It is called when the poller has an event or is woken, or else after this time.
    OnEvent(Arc<Poller>, u64),
    /// It is called only after [`TaskHandle::wake`].
    WhenWoken,
    Never,
}

/// Stands for a task that the helper has. Dropping the handle cancels the task, and waits until the
/// helper has dropped it. The thread ends with its last handle, so that the library can be unloaded.
pub trait TaskHandle: Send + Sync {
    /// Has the task called soon, whatever it last returned.
    fn wake(&self);

    fn is_finished(&self) -> bool;
}

/// Hands over a task, which is then called at once. It fails where no thread can be started.
pub type SpawnTask = fn(Task) -> Result<Box<dyn TaskHandle>>;
