//! Takes each origin's requests in order, and queues their answers.

use super::answers::{Answer, Answers, PendingAssist, Refused};
use super::execute::{Amo, segments_in};
use super::jobs::{Jobs, Task};
use super::regions::{Checked, Regions};
use crate::base::{
    Error, ErrorKind, Handle, PeerId, Queue, RawSpan, RawSpanMut, Rights, SPARSE_LENGTH, Update,
};
use crate::endpoint::{Endpoint, PeerTable, Protocols, Row};
use crate::memory::Region;
use crate::protocol::handled::{Handled, MALFORMED, UNKNOWN_KIND};
use crate::protocol::rma::segments::Segments;
use crate::transport::Verdict;
use crate::wire::frame::{Head, leading_word};
use crate::wire::rkey::Rkey;
use crate::wire::rma::{self, ACK, AmoHeader, RegionRkey, StridedSegment};

/// Where the data of a put goes.
enum Destination {
    Host(Segments),
    Job(Handle),
}

/// A put whose data is arriving in `PUT_DATA` frames.
struct IncomingPut {
    rkey: RegionRkey,
    /// The data of a refused put still arrives, and is dropped.
    destination: Checked<Destination>,
    left: usize,
    is_awaited: bool,
}

/// A row of the service's peer table, for one origin.
#[derive(Default)]
pub struct Client {
    pub endpoint: Endpoint,
    pub answers: Answers,
    /// Whether it is among [`Server::owed`].
    pub is_listed: bool,
    put: Option<IncomingPut>,
}

impl Row for Client {
    fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    fn endpoint_mut(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }
}

/// All of a service but its transports, so that a frame can be handled while they lend it.
pub struct Server<R: Region> {
    pub regions: Regions<R>,
    pub jobs: Jobs<R::Buffer>,
    pub clients: PeerTable<Client>,
    /// The clients that are owed an answer.
    pub owed: Vec<PeerId>,
    /// Whether every region is marked as watched.
    pub is_watching: bool,
}

impl<R: Region> Server<R> {
    pub fn new() -> Self {
        Self {
            regions: Regions(Queue::default()),
            jobs: Jobs::new(),
            clients: PeerTable::default(),
            owed: Vec::new(),
            is_watching: false,
        }
    }

    /// Ends a request that has been received whole.
    #[inline(always)]
    fn finish(
        &mut self,
        peer: PeerId,
        rkey: RegionRkey,
        checked: Checked<Answer>,
        is_awaited: bool,
    ) -> Handled {
        let client = &mut self.clients[peer];
        client.answers.push(rkey, checked, is_awaited)?;
        if !std::mem::replace(&mut client.is_listed, true) {
            self.owed.push(peer);
        }
        Ok(())
    }

    /// A sparse region's host memory is served by jobs too while it has any, so that no request
    /// overtakes an AMO that is half done.
    fn needs_job(&mut self, rkey: RegionRkey) -> bool {
        let Ok(exposed) = self.regions.find(rkey, Rights::NONE) else { return false };
        exposed.region.has_device_memory()
            || exposed.region.length() == SPARSE_LENGTH && self.jobs.has_any_on(rkey.slot())
    }

    fn add_job(
        &mut self,
        peer: PeerId,
        rkey: RegionRkey,
        mut segments: Segments,
        task: Task<R::Buffer>,
    ) -> Checked<Handle> {
        let blocks = segments.take_blocks(usize::MAX);
        let buffer = self.regions.device_buffer(rkey, blocks.clone())?;
        Ok(self.jobs.add(peer, rkey, blocks, buffer, task))
    }

    #[inline(always)]
    fn request(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Handled {
        let (rkey, offset) = (RegionRkey(head.words[0]), head.words[1] as usize);
        if head.kind == rma::PUT_DATA {
            return self.put_data(peer, payload, head.words[1] != 0);
        } else if self.clients[peer].put.is_some() {
            return Err("a request in the middle of another");
        }
        let (checked, is_awaited) = match head.kind {
            rma::PUT => {
                let written = self.regions.put(rkey, offset, payload);
                return self.finish(peer, rkey, written.map(|()| Answer::Bare(ACK)), false);
            }
            rma::GET if payload.len() == 8 => {
                let (length, _) = leading_word(payload).ok_or(MALFORMED)?;
                (self.regions.get(rkey, offset, length as usize), true)
            }
            rma::AMO => {
                let (header, rest) = payload.load_prefix::<AmoHeader>().ok_or(MALFORMED)?;
                let is_awaited = header.awaits != 0;
                if header.continues != 0
                    && let Some(Refused { rkey, reason }) = self.clients[peer].answers.last_refusal
                {
                    return self.finish(peer, rkey, Err(reason), is_awaited);
                }
                let update = Update::from_codes(header.operator.into(), header.element.into())
                    .map_err(|_| "an unknown update")?;
                let element = update.element();
                if header.segments != 0 {
                    (self.accumulate(peer, rkey, header, update, rest)?, is_awaited)
                } else if rest.len() < update.operand_bytes(element.size()) || element.is_compound()
                {
                    return Err(MALFORMED);
                } else {
                    (self.regions.atomic(rkey, offset, update, rest), is_awaited)
                }
            }
            _ => return self.other_request(peer, head, payload),
        };
        self.finish(peer, rkey, checked, is_awaited)
    }

    /// Handles the requests that are too long or too rare to be worth inlining.
    #[inline(never)]
    fn other_request(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Handled {
        let rkey = RegionRkey(head.words[0]);
        let checked = match head.kind {
            rma::PUT_SEGMENTS => return self.start_put(peer, rkey, head.words[1], payload),
            rma::GET => match self.regions.check(rkey, Rights::READ, &segments_in(payload)?) {
                Ok(segments) if self.needs_job(rkey) => {
                    self.add_job(peer, rkey, segments, Task::Get).map(Answer::Job)
                }
                checked => checked.map(|segments| Answer::get(rkey, segments)),
            },
            rma::PUT_RKEY => {
                let (source, segments) = payload.load_prefix::<Rkey>().ok_or(MALFORMED)?;
                self.import(peer, rkey, source, &segments_in(segments)?)
            }
            rma::CHECK => {
                let checked = self.regions.check(rkey, Rights::NONE, &segments_in(payload)?);
                checked.map(|_| Answer::Bare(ACK))
            }
            rma::ASSIST => {
                let (offset, request) = (head.words[1] as usize, payload.load().ok_or(MALFORMED)?);
                Ok(Answer::Assist(Box::new(PendingAssist { rkey, offset, request })))
            }
            rma::ATTACH => Ok(Answer::Grant { rkey, is_shared: None }),
            rma::WAKE => {
                if let Ok(exposed) = self.regions.find(rkey, Rights::NONE) {
                    exposed.region.set_watched(false);
                }
                self.is_watching = false;
                return self.finish(peer, rkey, Ok(Answer::Bare(ACK)), false);
            }
            _ => return Err(UNKNOWN_KIND),
        };
        self.finish(peer, rkey, checked, true)
    }

    /// Starts a put from the origin's GPU. It takes no host memory, so it may have any length.
    fn import(
        &mut self,
        peer: PeerId,
        rkey: RegionRkey,
        source: Rkey,
        segments: &[StridedSegment],
    ) -> Checked<Answer> {
        let size = self.regions.find(rkey, Rights::WRITE)?.region.length();
        if size == SPARSE_LENGTH && !self.needs_job(rkey) {
            return Ok(Answer::Bare(rma::DECLINED));
        }
        let segments = Segments::decode(segments, size).ok().filter(|it| it.left() > 0);
        let task = Task::Import(Box::new(source));
        self.add_job(peer, rkey, segments.ok_or(ErrorKind::OutOfBounds)?, task).map(Answer::Job)
    }

    /// `rest` holds the AMO's segments and operands.
    #[inline(never)]
    fn accumulate(
        &mut self,
        peer: PeerId,
        rkey: RegionRkey,
        header: AmoHeader,
        update: Update,
        rest: RawSpan,
    ) -> Handled<Checked<Answer>> {
        let segment_bytes = usize::from(header.segments) * size_of::<StridedSegment>();
        let (segments, operands) = rest.split(segment_bytes);
        if segments.len() < segment_bytes {
            return Err(MALFORMED);
        }
        let segments = match self.regions.check(rkey, Rights::ATOMIC, &segments_in(segments)?) {
            Ok(segments) => segments,
            Err(reason) => return Ok(Err(reason)),
        };
        let amo = Amo::new(update, operands, header.awaits == rma::REPLY, &segments)?;
        // A job runs only when its answer is due. So a request that is not awaited is applied as
        // on host memory, which refuses it.
        if header.awaits == 0 || !self.needs_job(rkey) {
            return Ok(self.regions.accumulate(rkey, segments, &amo));
        }
        let blocks = segments.clone().take_blocks(usize::MAX);
        let task = self.regions.amo_task(rkey, segments, &blocks, amo);
        Ok(task.map(|(buffer, task)| Answer::Job(self.jobs.add(peer, rkey, blocks, buffer, task))))
    }

    fn start_put(&mut self, peer: PeerId, rkey: RegionRkey, flags: u64, list: RawSpan) -> Handled {
        let segments = segments_in(list)?;
        let left = Segments::decode(&segments, isize::MAX as usize).map_err(|_| MALFORMED)?.left();
        let checked = match self.clients[peer].answers.last_refusal {
            Some(refused) if flags & rma::CONTINUES != 0 => Err(refused.reason),
            _ => self.regions.check(rkey, Rights::WRITE, &segments),
        };
        let is_awaited = flags & rma::WANTS_ACK != 0;
        let destination = match checked {
            Ok(segments) if is_awaited && self.needs_job(rkey) => {
                self.add_job(peer, rkey, segments, Task::Put { received: 0 }).map(Destination::Job)
            }
            checked => checked.map(Destination::Host),
        };
        self.clients[peer].put = Some(IncomingPut { rkey, destination, left, is_awaited });
        self.finish_put_if_whole(peer)
    }

    #[inline(never)]
    fn put_data(&mut self, peer: PeerId, data: RawSpan, is_damaged: bool) -> Handled {
        let put = self.clients[peer].put.as_mut().ok_or("data of no put")?;
        put.left = put.left.checked_sub(data.len()).ok_or("more data than it announced")?;
        match &mut put.destination {
            Ok(Destination::Job(job)) if !is_damaged => self.jobs.write(*job, data),
            Ok(Destination::Host(segments)) if !is_damaged => {
                let written = self.regions.find(put.rkey, Rights::WRITE).and_then(|exposed| {
                    segments.scatter(&mut exposed.region, data).ok_or(ErrorKind::OutOfBounds)
                });
                if let Err(reason) = written {
                    put.destination = Err(reason);
                }
            }
            _ => {}
        }
        self.finish_put_if_whole(peer)
    }

    fn finish_put_if_whole(&mut self, peer: PeerId) -> Handled {
        let Some(put) = self.clients[peer].put.take_if(|put| put.left == 0) else { return Ok(()) };
        let checked = put.destination.map(|destination| match destination {
            Destination::Host(_) => Answer::Bare(ACK),
            Destination::Job(job) => Answer::Job(job),
        });
        self.finish(peer, put.rkey, checked, put.is_awaited)
    }
}

impl<R: Region> Protocols for Server<R> {
    type Row = Client;

    #[inline(always)]
    fn table(&self) -> &PeerTable<Client> {
        &self.clients
    }

    #[inline(always)]
    fn table_mut(&mut self) -> &mut PeerTable<Client> {
        &mut self.clients
    }

    fn handle_frame(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Verdict {
        // Looking for a further frame may miss the cache, which would delay a lone AMO's answer.
        let is_alone = head.kind == rma::AMO
            && payload.load_prefix::<AmoHeader>().is_some_and(|(header, _)| header.is_alone != 0);
        let verdict = if is_alone { Verdict::Enough } else { Verdict::Continue };
        self.request(peer, head, payload).map_or_else(Verdict::Reject, |()| verdict)
    }

    #[inline(always)]
    fn try_handle_frame(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Option<Verdict> {
        Some(self.handle_frame(peer, head, payload))
    }

    fn handle_in_place(
        &mut self,
        peer: PeerId,
        head: Head,
        most: usize,
        read: impl FnOnce(RawSpanMut) -> usize,
    ) -> Option<Verdict> {
        let put = self.clients[peer].put.as_mut()?;
        let Ok(Destination::Host(segments)) = &mut put.destination else { return None };
        if head.kind != rma::PUT_DATA || head.words[1] != 0 || most > put.left {
            return None;
        }
        let run = segments.next_run();
        if run.length < most {
            return None;
        }
        let region = &mut self.regions.find(put.rkey, Rights::WRITE).ok()?.region;
        let length = read(region.window(run.offset, most)?);
        segments.skip(length);
        put.left -= length;
        Some(self.finish_put_if_whole(peer).map_or_else(Verdict::Reject, |()| Verdict::Continue))
    }

    fn handle_loss(&mut self, peer: PeerId, _: &Error) {
        let client = &mut self.clients[peer];
        *client = Client { endpoint: std::mem::take(&mut client.endpoint), ..Client::default() };
        self.owed.retain(|&other| other != peer);
        self.jobs.orphan(peer);
    }
}
