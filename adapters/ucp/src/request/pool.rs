//! A worker's requests: the spare ones, and those that a close must know of.

use super::{Handle, Kind, Request};
use crate::abi::Code;
use crate::boundary::Result;
use crate::context::RequestPlan;
use std::alloc::{Layout, alloc_zeroed, dealloc, handle_alloc_error};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::ptr::{NonNull, null_mut};

/// A pending operation on an endpoint, which closing that may have to cancel.
#[derive(Clone, Copy)]
struct Outstanding {
    request: Handle,
    endpoint: NonZeroU64,
    /// Once it has been cancelled for that reason: the status that it ends with if it fails.
    doom: Option<Code>,
}

/// A worker's requests.
pub struct Requests {
    plan: RequestPlan,
    layout: Layout,
    /// Linked by their `user_data`.
    spare: Cell<Option<Handle>>,
    all: RefCell<Vec<Handle>>,
    outstanding: RefCell<Vec<Outstanding>>,
    /// Those that were done at once, and whose callers want a callback all the same.
    deferred: RefCell<VecDeque<Handle>>,
    silences_receives: Cell<bool>,
}

impl Requests {
    pub fn new(plan: RequestPlan) -> Self {
        let layout = Layout::from_size_align(size_of::<Request>() + plan.size, 64);
        let (spare, all, outstanding, deferred, silences_receives) = Default::default();
        Self {
            plan,
            layout: layout.expect("the size is bounded"),
            spare,
            all,
            outstanding,
            deferred,
            silences_receives,
        }
    }

    #[inline(always)]
    pub(super) fn take(&self) -> Handle {
        let Some(request) = self.spare.get() else { return self.make() };
        self.spare.set(NonNull::new(request.get().user_data.cast()).map(Handle));
        request
    }

    #[cold]
    fn make(&self) -> Handle {
        // SAFETY: the layout is not empty, zeros are a request, and the hook is the caller's own.
        unsafe {
            let start = NonNull::new(alloc_zeroed(self.layout).cast());
            let request = Handle(start.unwrap_or_else(|| handle_alloc_error(self.layout)));
            self.all.borrow_mut().push(request);
            self.plan.init.inspect(|init| init(request.outward().0));
            request
        }
    }

    #[inline(always)]
    pub(super) fn give_back(&self, request: Handle) {
        let next = self.spare.replace(Some(request));
        request.get().user_data = next.map_or(null_mut(), |next| next.0.as_ptr().cast());
    }

    /// No tagged receive is called back from now on, as none is when UCX destroys a worker.
    pub fn silence_receives(&self) {
        self.silences_receives.set(true);
    }

    pub fn silences_receives(&self) -> bool {
        self.silences_receives.get()
    }

    pub(super) fn defer(&self, request: Handle) {
        self.deferred.borrow_mut().push_back(request);
    }

    /// Gives whether it was deferred.
    pub(super) fn undefer(&self, request: Handle) -> bool {
        let mut deferred = self.deferred.borrow_mut();
        let place = deferred.iter().rposition(|&other| other == request);
        place.and_then(|at| deferred.remove(at)).is_some()
    }

    pub fn has_none_deferred(&self) -> bool {
        self.deferred.borrow().is_empty()
    }

    /// True if there were any. Those that the callbacks add wait for the next time.
    pub fn complete_deferred(&self) -> bool {
        let (count, next) =
            (self.deferred.borrow().len(), || self.deferred.borrow_mut().pop_front());
        std::iter::from_fn(next).take(count).for_each(Handle::complete);
        count > 0
    }

    /// Cancels the pending operations of an endpoint. True if any of them is left.
    pub fn cancel_on(
        &self,
        endpoint: NonZeroU64,
        status: Code,
        wanted: impl Fn(Kind) -> bool,
    ) -> Result<bool> {
        // Cancelling runs callbacks, which may end others. That only moves entries to the front.
        let count = self.outstanding.borrow().len();
        for at in (0..count).rev() {
            let mut all = self.outstanding.borrow_mut();
            let found = all.get_mut(at).filter(|it| it.endpoint == endpoint && it.doom.is_none());
            if let Some(found) = found.filter(|it| wanted(it.request.get().kind)) {
                found.doom = Some(status);
                let request = found.request;
                drop(all);
                request.cancel()?;
            }
        }
        Ok(self.outstanding.borrow().iter().any(|it| it.endpoint == endpoint && it.doom.is_some()))
    }

    pub(super) fn enlist(&self, request: Handle, endpoint: NonZeroU64) {
        let mut all = self.outstanding.borrow_mut();
        all.push(Outstanding { request, endpoint, doom: None });
        request.get().place = all.len() as u32;
    }

    /// Gives its doom.
    #[inline(never)]
    pub(super) fn strike(&self, place: u32) -> Option<Code> {
        let mut all = self.outstanding.borrow_mut();
        let struck = all.swap_remove(place as usize - 1);
        all.get(place as usize - 1).inspect(|moved| moved.request.get().place = place);
        struck.doom
    }
}

impl Drop for Requests {
    fn drop(&mut self) {
        for request in self.all.take() {
            // SAFETY: `make` allocated it, and the hook is the caller's own.
            unsafe {
                self.plan.cleanup.inspect(|cleanup| cleanup(request.outward().0));
                dealloc(request.0.as_ptr().cast(), self.layout);
            }
        }
    }
}
