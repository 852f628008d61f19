//! A transport's life: selection, connections, polling, sleep and closing.

use super::frames::{Costs, Frames, Sink};
use super::remote_memory::RemoteMemory;
use crate::base::{Error, PeerId, Result};
use crate::memory::{Area, Region};
use crate::wire::address::{Address, WorkerId};
use crate::wire::frame::Head;
use crate::wire::wireup::{FAILOVER, REPLAY, ReplayHeader};
use std::any::Any;
use std::fmt::{self, Display, Formatter};
use std::time::Duration;
use zerocopy::IntoBytes;

/// What never changes about a transport.
#[derive(Clone, Copy)]
pub struct Facts {
    pub name: &'static str,
    pub costs: Costs,
    /// The typical time for a short message, and bytes a second for long ones. These are estimates
    /// that callers may ask for, and no protocol depends on them.
    pub latency: Duration,
    pub bandwidth: u64,
}

/// Whether a transport can join two workers. The texts say why it cannot carry their frames.
#[derive(Clone, Copy)]
pub enum Reaches {
    Yes,
    /// It may carry the wire-up of another transport, and nothing else.
    ForWireup(&'static str),
    No(&'static str),
}

/// One peer's auxiliary connection, as any thread may use it, during `exit` too.
pub trait AuxiliaryLink: Send + Sync {
    /// Whether the peer has closed its end, or the connection is no more.
    fn is_gone(&self) -> bool;

    /// Closes this side's direction alone. A peer that runs then closes its own.
    fn hang_up(&self);

    /// Sends the last frames of a process that is ending.
    fn send_at_exit(&self, frames: Vec<(Head, Vec<u8>)>);

    /// Moves those frames on, and returns whether a living peer's host lacks any.
    fn is_delivering(&self) -> bool;
}

/// The worker that a transport is to connect to.
pub struct Contact<'a> {
    pub address: &'a Address,
    /// What that worker calls the connection, if it was agreed through a listener.
    pub alias: Option<WorkerId>,
    /// Only a transport with a [`Wireup`] gets one.
    pub auxiliary: Option<Box<dyn AuxiliaryLink>>,
}

/// A connection that is established, for logs and for `tagwire_endpoint_path`.
pub struct Description {
    pub name: &'static str,
    pub details: String,
}

impl Display for Description {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{} ({})", self.name, self.details)
    }
}

/// How soon a transport needs to hear of its descriptors' events. Asking for them is a system call,
/// which would slow shared memory down if each poll made it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// No frame can come that way.
    #[default]
    Low,
    /// Frames can come that way, and have not lately.
    Medium,
    High,
}

/// What a transport needs until its next poll or tick, or until a frame is sent on it.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    /// Whether [`Transport::poll`] is to be called on every progress call.
    pub needs_polls: bool,
    pub ticks: Urgency,
}

/// One worker's end of a transport. It keeps a connection for each peer that it was asked to connect
/// to or has admitted, from then until it reports that peer lost.
pub trait Transport<R: Region = Area>: Frames + Any {
    fn facts(&self) -> Facts;

    /// The costs of one peer's path, where they are better than the transport's own.
    fn costs(&self, _peer: PeerId) -> Costs {
        self.facts().costs
    }

    /// Decides from the two addresses alone, so that both workers decide the same.
    fn reaches(&self, own: &Address, peer: &Address) -> Reaches;

    /// Starts to connect, unless the peer has a connection. After an error nothing is kept. Later
    /// failures go to [`Sink::lost`]. The peer may be connecting at the same time.
    fn connect(&mut self, peer: PeerId, contact: Contact) -> Result<()>;

    /// Returns `None` until the connection is established.
    fn describe(&self, peer: PeerId) -> Option<Description>;

    /// Ends a connection, and reports it lost with this cause, now or in a later tick. The peer
    /// learns of it as a loss too. It may be called again meanwhile.
    fn disconnect(&mut self, peer: PeerId, cause: Error, sink: &mut dyn Sink);

    fn activity(&self) -> Activity;

    /// Hands over a bounded number of frames, and returns whether anything happened.
    fn poll(&mut self, sink: &mut dyn Sink) -> bool;

    /// Does all that is off the fast path, and returns whether anything happened. `events` are the
    /// tokens of its descriptors that are ready.
    fn tick(&mut self, events: &[u64], sink: &mut dyn Sink) -> bool;

    /// Sees to it that a descriptor gets an event for the next frame, or for room if the worker
    /// `is_blocked`. One more tick and poll follow before the worker sleeps. The error is a reason
    /// why peers cannot connect.
    fn arm(&mut self, _is_blocked: bool) -> Result<()> {
        Ok(())
    }

    /// How many nanoseconds an armed worker may sleep before the next tick.
    fn longest_sleep(&self) -> u64 {
        u64::MAX
    }

    /// Whether every frame to a peer, or to any, would arrive even if this process died now. If
    /// not, a poll or a tick counts as work when that changes.
    fn is_drained(&mut self, _peer: Option<PeerId>) -> bool {
        true
    }

    /// Ends every connection. It returns once no peer can write this process's memory, and all that
    /// was sent will arrive.
    fn close(&mut self);

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory<R>> {
        None
    }

    /// Present where the transport needs an auxiliary one to connect.
    fn wireup(&mut self) -> Option<&mut dyn Wireup> {
        None
    }

    /// Present where the transport can serve another as its auxiliary.
    fn auxiliary(&mut self) -> Option<&mut dyn Auxiliary> {
        None
    }
}

/// A transport that connects by exchanging messages over another, as verbs exchanges queue pair
/// numbers. The auxiliary connection has proved who the peer is, and its end is the peer's end.
/// Both sides call [`Transport::connect`] before they get any message.
pub trait Wireup {
    /// Takes a message from the peer's end. The error says what the peer sent.
    fn receive(
        &mut self,
        peer: PeerId,
        words: [u64; 2],
        payload: &[u8],
    ) -> std::result::Result<(), &'static str>;

    fn next_event(&mut self) -> Option<(PeerId, WireupEvent)>;

    /// Stops a connection that either side has found to have failed, hands over the frames that did
    /// arrive, and forgets the peer without reporting it lost. Its RDMA operations have ended by then.
    /// A transport that never asks for a failover declines.
    fn withdraw(&mut self, _peer: PeerId, _sink: &mut dyn Sink) -> Option<Withdrawn> {
        None
    }

    /// Has a connection go on without the auxiliary one, and find the peer's end by itself. It then
    /// asks for a failover, which cannot be had. Returns whether it can.
    fn stand_alone(&mut self, _peer: PeerId) -> bool {
        false
    }

    /// Whether a connection that is ending may wait for its peer. The auxiliary one then stays until
    /// that is over, to tell whether the peer lives.
    fn waits_for_peers(&self) -> bool {
        false
    }

    /// Comes before [`Transport::close`]. It waits until each connection has delivered its frames or
    /// has failed, and withdraws from those that failed.
    fn drain(&mut self) -> Vec<(PeerId, Withdrawn)> {
        Vec::new()
    }
}

/// What is left of a failed connection. Each direction's frames are numbered from zero, and frames
/// that the transport sent for itself may have numbers too.
pub struct Withdrawn {
    /// The peer's frames with lower numbers have arrived.
    pub received: u64,
    /// This side's frames with lower numbers were acknowledged.
    pub acknowledged: u64,
    /// These are its later frames, in order.
    pub frames: Vec<(u64, Head, Vec<u8>)>,
}

impl Withdrawn {
    /// Returns the frames that tell the peer of the withdrawal, and replay the unacknowledged ones.
    pub fn into_frames(self, why: &str) -> Vec<(Head, Vec<u8>)> {
        let first = (Head { kind: FAILOVER, words: [self.acknowledged, 0] }, why.into());
        let replayed = self.frames.into_iter().map(|(number, Head { kind, words }, payload)| {
            let header = ReplayHeader { number: number.into(), kind };
            (Head { kind: REPLAY, words }, [header.as_bytes(), &payload].concat())
        });
        std::iter::once(first).chain(replayed).collect()
    }
}

/// What a wire-up asks for, and how it ends. Both sides must come to the same end.
pub enum WireupEvent {
    Send {
        words: [u64; 2],
        payload: Vec<u8>,
    },
    Connected,
    /// The transport does not reach the peer, for this reason, and has forgotten it.
    Declined(String),
    /// A connection that was up has failed for this reason, and awaits [`Wireup::withdraw`].
    Failed(String),
}

/// A transport that can carry another's wire-up.
pub trait Auxiliary {
    /// Returns `None` until the connection is established.
    fn share(&self, peer: PeerId) -> Option<Box<dyn AuxiliaryLink>>;

    /// Says whether the connection carries no frames, and stays only to tell of the peer's end.
    fn stand_by(&mut self, peer: PeerId, is_on_standby: bool);

    /// Sends a frame of a wire-up or a failover, whether or not there is room. They are few.
    fn enqueue(&mut self, peer: PeerId, head: Head, payload: &[u8]);

    /// Whether the connection leads through a relay, and so is fit for nothing but a wire-up.
    fn is_relayed(&self, peer: PeerId) -> bool;
}
