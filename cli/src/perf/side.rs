//! One side of a measurement: its operations, through the shortcuts that the C API takes.

use std::process::Child;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::{Arc, mpsc};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tagwire::raw::{ActiveMessage, Bytes, FOREVER, Record, Report, Status, Worker, WorkerOptions};
use tagwire::{Context, Element, Operator, PeerId, RemoteId, Selector, SendMode, Update};

use super::memory::Slots;
use super::options::{Memory, Operation};
use super::pair::Pair;
use crate::failure::Failure;

type Result<T = ()> = std::result::Result<T, Failure>;

/// The other side has this many nanoseconds to answer the handshake.
const HANDSHAKE_TIMEOUT: u64 = 30_000_000_000;
/// A wait looks this often, in nanoseconds, at whether the other side lives.
const LIVENESS_PERIOD: u64 = 100_000_000;
const CONTROL: u64 = 1;
const DATA: u64 = 2;
/// There is a request for each operation of a window, and one for its answer.
const RECORDS: usize = 65;

pub struct Side {
    worker: Rc<Worker>,
    peer: Option<PeerId>,
    slots: Option<Slots>,
    remote: Option<RemoteId>,
    pair: Option<Pair>,
    arrivals: mpsc::Receiver<ActiveMessage>,
    /// They last as long as the process, so an error may leave operations pending.
    records: NonNull<[Record; RECORDS]>,
    old_values: NonNull<[u64; RECORDS]>,
    /// This many of the records, from the first on, are pending.
    pending: usize,
}

impl Side {
    pub fn new(context: &Context) -> Result<Self> {
        // SAFETY: `Rc` keeps it on this thread.
        let worker = Rc::new(unsafe { Worker::new(context, WorkerOptions::default()) }?);
        let (arrive, arrivals) = mpsc::channel();
        worker.set_handler(0, Some(Arc::new(move |message| _ = arrive.send(message))))?;
        Ok(Self {
            worker,
            peer: None,
            slots: None,
            remote: None,
            pair: None,
            arrivals,
            records: Box::leak(Box::new([const { Record::new(None) }; RECORDS])).into(),
            old_values: Box::leak(Box::new([0; RECORDS])).into(),
            pending: 0,
        })
    }

    pub fn worker(&self) -> Rc<Worker> {
        self.worker.clone()
    }

    fn peer(&self) -> PeerId {
        self.peer.expect("the handshake is over")
    }

    fn slots(&self) -> Result<&Slots> {
        self.slots.as_ref().ok_or(Failure::Incompatible)
    }

    pub fn path(&self) -> Result<String> {
        Ok(self.worker.path(self.peer())?)
    }

    /// Checks that both sides are of one version.
    pub fn handshake(&mut self, peer: PeerId) -> Result {
        self.peer = Some(peer);
        self.send_control(&env!("CARGO_PKG_VERSION"))?;
        let theirs: String = self.receive_control(HANDSHAKE_TIMEOUT)?;
        if theirs != env!("CARGO_PKG_VERSION") {
            return Err(Failure::Incompatible);
        }
        let own = tagwire::raw::worker_uid(self.worker.address())?;
        self.send_control(&own)?;
        let is_first = own < self.receive_control(HANDSHAKE_TIMEOUT)?;
        self.pair = Some(Pair::new(&self.worker, peer, is_first)?);
        Ok(())
    }

    pub fn await_child(&mut self, child: &mut Child) -> Result {
        while child.try_wait().map_err(Failure::Server)?.is_none() {
            if let Some(first) = self.worker.probe(&Selector::key(CONTROL), LIVENESS_PERIOD)? {
                self.worker.hold(first.peer)?;
                return self.handshake(first.peer);
            }
        }
        Err(Failure::Server(std::io::Error::other("it has ended")))
    }

    fn check(&self, report: Report) -> Result<Report> {
        let error = report.error().map(|kind| self.worker.explain(&report).unwrap_or(kind.into()));
        error.map_or(Ok(report), |error| Err(error.into()))
    }

    pub fn send_control(&self, value: &impl Serialize) -> Result {
        let text = serde_json::to_vec(value).expect("it is plain data");
        // SAFETY: the send is over when the call ends.
        let report = unsafe {
            let data = Bytes::new(text.as_ptr(), text.len()).into();
            self.worker.run_blocking(FOREVER, |record| {
                self.worker.send(self.peer(), CONTROL.into(), data, SendMode::Standard, record)
            })
        };
        self.check(report?).map(drop)
    }

    pub fn receive_control<T: DeserializeOwned>(&self, timeout: u64) -> Result<T> {
        let (mut text, selector) = ([0; 8192], Selector::key(CONTROL).from(self.peer()));
        // SAFETY: the receive is over when the call ends.
        let data = unsafe { Bytes::new(text.as_mut_ptr(), text.len()) }.into();
        let length = self.check(self.worker.receive_blocking(&selector, data, timeout)?)?.length;
        serde_json::from_slice(&text[..length as usize]).map_err(|_| Failure::Incompatible)
    }

    /// Replaces its buffers, and gives their rkey.
    pub fn prepare(
        &mut self,
        operation: Operation,
        size: usize,
        memory: Memory,
    ) -> Result<Vec<u8>> {
        self.finish()?;
        // An all-to-all sends and receives two blocks, and a slot holds both.
        let size = if operation.is_collective() { 2 * size.next_multiple_of(8) } else { size };
        if let Some(slots) = self.slots.take() {
            // SAFETY: all has just finished.
            unsafe { slots.free(&self.worker) }?;
        }
        let slots = self.slots.insert(Slots::new(&self.worker, size, memory)?);
        Ok(self.worker.key(slots.region, tagwire::Rights::ALL)?)
    }

    pub fn open(&mut self, key: &[u8]) -> Result {
        let before = self.remote.replace(self.worker.open_remote(self.peer(), key)?);
        Ok(before.map_or(Ok(()), |remote| self.worker.close_remote(remote))?)
    }

    fn record(&self, index: usize) -> NonNull<Record> {
        assert!(index < RECORDS);
        // SAFETY: it is within the array.
        unsafe { self.records.cast().add(index) }
    }

    /// Starts an operation with the next record.
    #[inline(always)]
    fn start(
        &mut self,
        start: impl FnOnce(&Worker, NonNull<Record>) -> tagwire::Result<Status>,
    ) -> Result {
        let record = self.record(self.pending);
        match start(&self.worker, record)? {
            Status::OK => {}
            Status::PENDING => self.pending += 1,
            // SAFETY: the operation is over.
            _ => drop(self.check(unsafe { record.as_ref().result })?),
        }
        Ok(())
    }

    /// Waits for all that was started.
    pub fn finish(&mut self) -> Result {
        for index in 0..self.pending {
            // SAFETY: the operation was pending, and is over after the wait.
            self.check(unsafe {
                self.worker.wait_for(self.record(index), FOREVER)?;
                self.record(index).as_ref().result
            })?;
        }
        self.pending = 0;
        Ok(())
    }

    /// Sends a slot, starts a one-sided operation on the same slot of the other side, or runs a collective.
    pub fn issue(&mut self, operation: Operation, slot: usize) -> Result {
        if let (true, Some(pair), Some(slots)) =
            (operation.is_collective(), &mut self.pair, &self.slots)
        {
            return pair.run(&self.worker, operation, slots);
        }
        let (bytes, offset) = (self.slots()?.bytes(slot), self.slots()?.offset(slot));
        let (peer, remote) = (self.peer(), self.remote);
        let old_value = self.old_values.cast::<u64>().as_ptr().wrapping_add(self.pending);
        let at = || (remote.expect("only the client accesses"), offset);
        // SAFETY: slots and records last until the operation has finished.
        self.start(|worker, record| unsafe {
            match operation {
                Operation::Tag => worker.send_bytes(peer, DATA.into(), bytes, Some(record)),
                Operation::Active => {
                    worker.send_active(peer, 0, &[], worker.located(bytes)?, record)
                }
                Operation::Put => worker.put_bytes(at(), bytes, Some(record)),
                Operation::Get => worker.get_bytes(at(), bytes, Some(record)),
                _ => {
                    let (add, one) =
                        (Update::new(Operator::Add, Element::Uint64)?, 1u128.to_le_bytes());
                    let old = Bytes::new(old_value.cast(), 8);
                    worker.atomic(at(), add, one, Some(old), Some(record))
                }
            }
        })
    }

    pub fn flush(&mut self) -> Result {
        let peer = self.peer();
        // SAFETY: the records last until the operation has finished.
        self.start(|worker, record| unsafe { worker.flush(Some(peer), false, record) })?;
        self.finish()
    }

    /// Receives so many messages into the first slots, and finishes all that was started.
    pub fn receive(&mut self, operation: Operation, count: usize) -> Result {
        let selector = Selector::key(DATA).from(self.peer());
        for slot in 0..count {
            let bytes = self.slots()?.bytes(slot);
            if operation == Operation::Active {
                self.receive_active(bytes)?;
            } else if count == 1 {
                self.check(self.worker.receive_bytes_blocking(&selector, bytes, FOREVER)?)?;
            } else {
                // SAFETY: slots and records last until the operation has finished.
                self.start(|worker, record| unsafe {
                    worker.receive_bytes(&selector, bytes, record)
                })?;
            }
        }
        self.finish()
    }

    fn receive_active(&mut self, bytes: Bytes) -> Result {
        let mut arrived = self.arrivals.try_recv().ok();
        while arrived.is_none() {
            let has_come = || {
                arrived = arrived.take().or_else(|| self.arrivals.try_recv().ok());
                arrived.is_some()
            };
            if !self.worker.wait(LIVENESS_PERIOD, has_come)? {
                self.worker.peer_status(self.peer())?;
            }
        }
        // SAFETY: slots and records last until the operation has finished.
        self.start(|worker, record| unsafe {
            match arrived.expect("it has come").payload {
                Ok(whole) => worker.receive_copy(&whole, worker.located(bytes)?, record),
                Err(message) => worker.receive_message(message, worker.located(bytes)?, record),
            }
        })
    }
}
