//! A connection as the transport that it serves sees it, from any thread.

use super::link::header;
use super::outbox::Outbox;
use crate::sys::exit::Delivery;
use crate::sys::socket;
use crate::transport::AuxiliaryLink;
use crate::wire::frame::Head;
use std::sync::Weak;
use zerocopy::IntoBytes;

pub struct SharedLink(pub Weak<Outbox>);

impl AuxiliaryLink for SharedLink {
    fn is_gone(&self) -> bool {
        self.0.upgrade().is_none_or(|outbox| outbox.is_hung_up())
    }

    fn hang_up(&self) {
        if let Some(outbox) = self.0.upgrade() {
            outbox.sockets(|socket| socket::stop_sending(socket));
        }
    }

    fn send_at_exit(&self, frames: Vec<(Head, Vec<u8>)>) {
        let Some(outbox) = self.0.upgrade() else { return };
        let mut bytes = Vec::new();
        for (head, payload) in frames {
            bytes.extend_from_slice(header(head, payload.len(), false).as_bytes());
            bytes.extend_from_slice(&payload);
        }
        outbox.write_at_exit(&bytes);
    }

    fn is_delivering(&self) -> bool {
        self.0.upgrade().is_some_and(|outbox| outbox.is_pending())
    }
}
