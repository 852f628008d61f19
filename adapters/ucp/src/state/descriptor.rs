//! Received data that the caller holds by its address: an active message's, or a stream's.

use crate::boundary::{Failure, Result};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use tagwire::raw::Message;

pub struct Descriptor {
    /// This always has an allocation, so that `data` is unique.
    bytes: Vec<u8>,
    /// This is the address that the caller knows it by. Any payload that is here starts there.
    pub data: *mut u8,
    pub length: usize,
    /// This is the message to receive, where the payload is still at its sender.
    pub rendezvous: Cell<Option<Message>>,
}

impl Descriptor {
    /// Holds a payload that is here, which it moves if it lacks the alignment.
    pub fn eager(mut bytes: Vec<u8>, alignment: usize) -> Self {
        let length = bytes.len();
        if length == 0 || bytes.as_ptr().align_offset(alignment) != 0 {
            bytes.reserve_exact(alignment);
        }
        let padding = bytes.as_ptr().align_offset(alignment);
        if padding > 0 {
            bytes.splice(..0, std::iter::repeat_n(0, padding));
        }
        let data = bytes.as_mut_ptr().wrapping_add(padding);
        Self { bytes, data, length, rendezvous: None.into() }
    }

    pub fn rendezvous(message: Message, length: usize) -> Self {
        Self { length, rendezvous: Some(message).into(), ..Self::eager(Vec::new(), 1) }
    }
}

/// These are the descriptors that the caller has yet to release, by their addresses.
#[derive(Default)]
pub struct Descriptors {
    held: RefCell<BTreeMap<*mut u8, Rc<Descriptor>>>,
    /// Nothing else has this one, whose allocation the next descriptor takes.
    spare: Cell<Option<Rc<Descriptor>>>,
}

impl Descriptors {
    pub fn insert(&self, descriptor: Descriptor) -> Rc<Descriptor> {
        let mut spare = self.spare.take();
        match spare.as_mut().and_then(Rc::get_mut) {
            Some(place) => *place = descriptor,
            None => spare = Some(Rc::new(descriptor)),
        }
        let descriptor = spare.expect("it was just made");
        self.held.borrow_mut().insert(descriptor.data, descriptor.clone());
        descriptor
    }

    /// Keeps a descriptor as the spare and returns its buffer, unless the caller still holds it.
    pub fn reuse(&self, mut descriptor: Rc<Descriptor>) -> Vec<u8> {
        let Some(released) = Rc::get_mut(&mut descriptor) else { return Vec::new() };
        let bytes = std::mem::take(&mut released.bytes);
        self.spare.set(Some(descriptor));
        bytes
    }

    pub fn contains(&self, data: *mut u8) -> bool {
        self.held.borrow().contains_key(&data)
    }

    pub fn remove(&self, data: *mut u8) -> Result<Rc<Descriptor>> {
        let removed = self.held.borrow_mut().remove(&data);
        removed.ok_or_else(|| Failure::invalid("the data is not this worker's, or was released"))
    }
}
