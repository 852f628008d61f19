//! Locking that ignores poison.
//!
//! A panic fails its worker for good, but that worker must still be closed and the others must go
//! on, so a mutex that the panic has poisoned is still taken. `parking_lot` has no poison, but it
//! parks threads in one global table, which `fork` may copy while it is locked.

use super::sync::{Mutex, MutexGuard};
use std::sync::{LockResult, PoisonError};

#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    ignore_poison(mutex.lock())
}

/// Takes the guard from the result of a lock or of a wait on a condition variable.
#[inline]
pub fn ignore_poison<Guard>(result: LockResult<Guard>) -> Guard {
    result.unwrap_or_else(PoisonError::into_inner)
}
