//! One put, get or update, from its start to its completion.

use super::Origin;
use super::immediate::TryMode::MappedOrRequest;
use super::lane::Entry;
use super::late::Exchange;
use super::launch::Step;
use super::remote::RemoteId;
use super::rows::Rows;
use crate::base::{
    Element, Error, ErrorKind, Handle, Key, Operator, Outcome, PeerId, Result, Rights,
    SPARSE_LENGTH, Shape, Update,
};
use crate::endpoint::Platform;
use crate::memory::{Buffer, Copied};
use crate::protocol::Completions;
use crate::protocol::source::Source;
use crate::protocol::{Engine, OperationId, Started, State};
use crate::transport::RemoteCompletion;
use crate::wire::access::LONGEST_ROWS;

/// Less than any transport's frame holds.
const SURELY_ONE_UPDATE: usize = 2 << 10;

/// Bytes of a remote region.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Location<'a> {
    pub remote: RemoteId,
    pub offset: u64,
    pub shape: Shape<'a>,
}

impl From<(RemoteId, u64)> for Location<'static> {
    /// The bytes from an offset on.
    fn from((remote, offset): (RemoteId, u64)) -> Self {
        Self { remote, offset, shape: Shape::Contiguous }
    }
}

/// An update of a 64-bit word that follows a put's data. Its region has the same owner.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Signal {
    pub remote: RemoteId,
    pub offset: u64,
    pub operator: Operator,
    pub value: u64,
}

pub enum Operands<B> {
    /// Of one element: the operand, and any expected value right behind it.
    Inline([u8; 16]),
    Array(B),
}

impl<B: Buffer> Operands<B> {
    /// `at` counts bytes of elements.
    #[inline(always)]
    pub fn read(&mut self, at: usize, into: &mut [u8]) -> Copied {
        match self {
            _ if into.is_empty() => {}
            Self::Inline(bytes) => into.copy_from_slice(&bytes[..into.len()]),
            Self::Array(buffer) => return buffer.read(at, into.into()),
        }
        Ok(())
    }
}

pub enum Work<B> {
    Put(Source<B>),
    Get,
    Update(Update, Operands<B>),
    /// Only finds out whether the region can be mapped.
    Attach,
    /// Tells the target of a signal.
    Wake,
    /// Its caller has its buffers back. A put that was halfway out still owes so many bytes.
    Cancelled {
        unsent: usize,
    },
}

impl<B> Work<B> {
    #[inline(always)]
    pub fn source(&mut self) -> Option<&mut B> {
        match self {
            Self::Put(Source { buffer, .. }) | Self::Update(_, Operands::Array(buffer)) => {
                Some(buffer)
            }
            _ => None,
        }
    }

    pub fn element_size(&self) -> usize {
        if let Self::Update(update, _) = self { update.element().size() } else { 1 }
    }

    /// The size of its elements if they are compound, and so not kept whole by cutting at words.
    #[inline(always)]
    pub fn grain(&self) -> usize {
        match self {
            Self::Update(update, _) if update.element().is_compound() => update.element().size(),
            _ => 1,
        }
    }
}

/// What an update is to the put that it began as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    None,
    Signal,
    /// The signal, where the put went by requests, which the target may yet refuse.
    FollowingSignal,
}

pub struct Access<B, T> {
    pub remote: Handle,
    pub work: Work<B>,
    /// Where a get's data and an update's old values go.
    pub results: Option<B>,
    pub rows: Rows,
    /// Of a write to a sparse region that may take several requests: the rows not yet asked about.
    /// None is written until all are known to be there.
    pub unchecked: Option<Box<Rows>>,
    /// How many bytes have been dealt with, or are in a request.
    pub position: usize,
    pub has_sent: bool,
    /// Whether any of its data is.
    pub is_late: bool,
    pub exchange: Exchange,
    pub flight: Option<RemoteCompletion>,
    pub role: Role,
    signal: Option<Box<(RemoteId, Rows, Work<B>)>>,
    /// Its awaited requests, and one more until all of it has left.
    pub parts: u32,
    pub error: Option<ErrorKind>,
    token: Option<T>,
    pub endpoint: PeerId,
    length: usize,
}

impl<B, T> Access<B, T> {
    #[inline(always)]
    fn new(
        (remote, endpoint): (RemoteId, PeerId),
        work: Work<B>,
        length: usize,
        token: Option<T>,
    ) -> Self {
        Self {
            remote: remote.0,
            work,
            results: None,
            rows: Rows::default(),
            unchecked: None,
            position: 0,
            has_sent: false,
            is_late: false,
            exchange: Exchange::Untried,
            flight: None,
            role: Role::None,
            signal: None,
            parts: 1,
            error: None,
            token,
            endpoint,
            length,
        }
    }

    pub fn has_signal(&self) -> bool {
        self.signal.is_some()
    }

    /// Turns a put that has left into its signal. False if there is none to give.
    pub fn go_on_to_signal(&mut self) -> bool {
        let Some(signal) = self.signal.take().filter(|_| self.error.is_none()) else {
            return false;
        };
        (RemoteId(self.remote), self.rows, self.work) = *signal;
        self.role = if self.has_sent { Role::FollowingSignal } else { Role::Signal };
        (self.position, self.has_sent) = (0, false);
        true
    }

    /// Lets go of the caller's buffers. Gives the token to complete, if there is one.
    pub fn cancel(&mut self) -> Option<(T, Outcome)> {
        let unsent = match &self.work {
            Work::Put(source) => self.position.saturating_sub(source.sent),
            _ => 0,
        };
        (self.work, self.results, self.signal) = (Work::Cancelled { unsent }, None, None);
        (self.error, self.is_late) = (Some(ErrorKind::Cancelled), false);
        self.token.take().map(|token| (token, self.outcome()))
    }

    fn outcome(&self) -> Outcome {
        let (length, error) = (self.length, self.error);
        Outcome { key: Key::default(), peer: Some(self.endpoint), length, error }
    }
}

impl<B: Buffer, R, T> Origin<B, R, T> {
    /// Adds an access that only waits for the reply to one request.
    #[inline(always)]
    pub(super) fn add_sent(&mut self, remote: RemoteId, results: B, token: Option<T>) -> Handle {
        let (endpoint, length) = (self.remotes[remote.0].endpoint, results.length());
        let access = Access::new((remote, endpoint), Work::Get, length, token);
        self.accesses.push(Access { results: Some(results), ..access })
    }
}

impl<B, R, C: Completions> State<B, R, C> {
    /// One thing that the access waited for is over.
    #[inline(always)]
    pub(super) fn end_part(&mut self, lane: Handle, handle: Handle, error: Option<ErrorKind>) {
        let access = &mut self.origin.accesses[handle];
        (access.parts, access.error) = (access.parts - 1, access.error.or(error));
        if access.parts > 0 {
            return;
        }
        let (token, outcome) = (access.token, access.outcome());
        let is_unreported = matches!(access.work, Work::Attach | Work::Cancelled { .. });
        // The buffers go first, since completion hands their memory back.
        self.origin.accesses.remove(handle.slot());
        match token {
            Some(token) => self.completions.complete(token, outcome),
            None if is_unreported => {}
            None => {
                let failure = &mut self.origin.lanes[lane].failure;
                *failure = failure.or(outcome.error);
            }
        }
    }
}

/// Whether both sides of an operation are one run of host memory.
#[inline(always)]
fn is_plain(at: Location, data: &impl Buffer) -> bool {
    matches!(at.shape, Shape::Contiguous) && data.address().is_some()
}

/// Without a token, a pending access completes unseen, and the next flush reports its failure.
impl<P: Platform, C: Completions> Engine<P, C> {
    #[inline(always)]
    fn prepare(
        &mut self,
        (at, length): (Location, usize),
        needed: Rights,
        work: Work<P::Buffer>,
        token: Option<C::Token>,
    ) -> Result<Access<P::Buffer, C::Token>> {
        let remote = self.usable(at.remote, needed)?;
        let rows = Rows::new(at.offset, at.shape, length, remote.info.length)?;
        let is_one_request = || match (&work, at.shape) {
            (Work::Put(_), Shape::Contiguous) => length <= LONGEST_ROWS,
            (Work::Update(..), Shape::Contiguous) => {
                length <= SURELY_ONE_UPDATE && work.grain() == 1
            }
            (work, _) => matches!(work, Work::Get | Work::Attach),
        };
        let needs_check = remote.info.length == SPARSE_LENGTH && !is_one_request();
        let unchecked = needs_check.then(|| rows.clone().into());
        Ok(Access {
            rows,
            unchecked,
            ..Access::new((at.remote, remote.endpoint), work, length, token)
        })
    }

    #[inline(always)]
    fn start(&mut self, mut access: Access<P::Buffer, C::Token>) -> Result<Started> {
        access.note_lateness();
        let origin = &mut self.state.origin;
        let remote = &origin.remotes[access.remote];
        let (id, is_mapped) = (remote.lane, remote.mapped.is_some());
        let (service, is_first) = (origin.lanes[id].service, origin.lanes[id].waiting.is_empty());
        if !is_mapped {
            self.open(service)?;
        }
        if !matches!(access.work, Work::Attach) {
            let endpoint = self.state.origin.remotes[access.remote].endpoint;
            self.state.peers[endpoint].traffic.accesses.add(access.rows.left());
        }
        let handle = self.state.origin.accesses.push(access);
        let has_left = is_first && self.launch_access(id, handle) == Step::Left;
        let origin = &mut self.state.origin;
        let mut started = Started::Pending(OperationId::Matched);
        if !has_left {
            origin.lanes[id].waiting.push_back(Entry::Access(handle));
            if origin.lanes[id].waiting.len() > origin.backlog_limit {
                origin.overfull = Some(id);
            }
            self.state.peers.enlist(service);
        } else if origin.accesses[handle].parts > 1 {
            origin.accesses[handle].parts -= 1;
            if !origin.lanes[id].landings.is_empty() {
                self.state.peers.enlist(service);
            }
        } else {
            started = Started::Done(origin.accesses.remove(handle.slot()).outcome());
        }
        self.state.origin.review(id);
        if !has_left {
            // A caller that only starts accesses would otherwise pile them all up.
            self.progress();
        }
        Ok(started)
    }

    #[inline(always)]
    pub fn put(
        &mut self,
        at: Location,
        mut data: P::Buffer,
        signal: Option<Signal>,
        token: Option<C::Token>,
    ) -> Result<Started> {
        if signal.is_none()
            && is_plain(at, &data)
            && let Some(outcome) = self.try_put(at.remote, at.offset, &mut data, MappedOrRequest)
        {
            return Ok(Started::Done(outcome));
        }
        self.start_put(at, data, signal, token)
    }

    fn start_put(
        &mut self,
        at: Location,
        data: P::Buffer,
        signal: Option<Signal>,
        token: Option<C::Token>,
    ) -> Result<Started> {
        let place = (at, data.length());
        let mut access = self.prepare(place, Rights::WRITE, Work::Put(Source::new(data)), token)?;
        if let Some(Signal { remote, offset, operator, value }) = signal {
            let lane = self.state.origin.remotes[at.remote.0].lane;
            let word = self.usable(remote, Rights::ATOMIC).map_err(|e| e.within("the signal"))?;
            if word.lane != lane {
                return Err(Error::invalid(
                    "the signal's region has another owner than the data's",
                ));
            } else if matches!(operator, Operator::Read | Operator::CompareSwap) {
                return Err(Error::invalid("a signal can neither read nor compare"));
            }
            let rows =
                Rows::run(offset, 8, word.info.length).map_err(|e| e.within("the signal"))?;
            let operands = Operands::Inline(zerocopy::transmute!([value, 0]));
            let work = Work::Update(Update::new(operator, Element::Uint64)?, operands);
            access.signal = Some(Box::new((remote, rows, work)));
        }
        self.start(access)
    }

    #[inline(always)]
    pub fn get(
        &mut self,
        at: Location,
        data: P::Buffer,
        token: Option<C::Token>,
    ) -> Result<Started> {
        let tried = match is_plain(at, &data) {
            true => self.try_get(at.remote, at.offset, data, MappedOrRequest, token),
            false => Err(data),
        };
        tried.or_else(|data| self.start_get(at, data, token))
    }

    fn start_get(
        &mut self,
        at: Location,
        data: P::Buffer,
        token: Option<C::Token>,
    ) -> Result<Started> {
        let access = self.prepare((at, data.length()), Rights::READ, Work::Get, token)?;
        self.start(Access { results: Some(data), ..access })
    }

    /// Updates one element. `operands` holds the operand, and any expected value right behind it.
    /// The result is host memory.
    #[inline(always)]
    pub fn atomic(
        &mut self,
        at: (RemoteId, u64),
        update: Update,
        operands: [u8; 16],
        result: Option<P::Buffer>,
        token: Option<C::Token>,
    ) -> Result<Started> {
        self.try_atomic(at.0, at.1, update, &operands, result, MappedOrRequest, token)
            .or_else(|result| self.start_atomic(at, update, operands, result, token))
    }

    fn start_atomic(
        &mut self,
        at: (RemoteId, u64),
        update: Update,
        operands: [u8; 16],
        result: Option<P::Buffer>,
        token: Option<C::Token>,
    ) -> Result<Started> {
        let size = update.simple()?.element().size();
        if result.as_ref().is_some_and(|result| result.length() != size) {
            return Err(Error::invalid("the result is not of the element's size"));
        }
        let (at, operands) = (at.into(), Operands::Inline(operands));
        let access =
            self.prepare((at, size), Rights::ATOMIC, Work::Update(update, operands), token)?;
        self.start(Access { results: result, ..access })
    }

    /// Updates each element, atomically by itself.
    pub fn accumulate(
        &mut self,
        at: Location,
        update: Update,
        operands: Option<P::Buffer>,
        results: Option<P::Buffer>,
        token: Option<C::Token>,
    ) -> Result<Started> {
        let lengths = [&operands, &results].map(|data| data.as_ref().map(Buffer::length));
        let length = match (update.operator(), lengths) {
            (Operator::CompareSwap, _) => Err("compare-and-swap is for single elements alone"),
            (Operator::Read, [_, wanted]) => wanted.ok_or("a read needs a place for its results"),
            (_, [Some(given), wanted]) if wanted.is_none_or(|wanted| wanted == given) => Ok(given),
            _ => Err("the operands are missing, or differ in length from the results"),
        };
        let operands = operands.map_or(Operands::Inline([0; 16]), Operands::Array);
        let place = (at, length.map_err(Error::invalid)?);
        let access = self.prepare(place, Rights::ATOMIC, Work::Update(update, operands), token)?;
        if !update.divides(place.1, access.rows.lengths) {
            return Err(Error::invalid("a run of the location holds a part of an element"));
        }
        self.start(Access { results, ..access })
    }

    /// Asks the target whether a region can be mapped, unless that is known.
    pub fn attach(&mut self, remote: RemoteId) -> Result<()> {
        let access = self.prepare(((remote, 0).into(), 0), Rights::NONE, Work::Attach, None)?;
        self.start(access).map(drop)
    }
}
