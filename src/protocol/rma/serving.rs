//! Takes each origin's requests in order, and queues their answers.

use super::execution::{Judged, rows_in, update_of};
use super::jobs::Task;
use super::replies::Answer;
use super::rows::Rows;
use super::target::Regions;
use crate::base::{Error, ErrorKind, Handle, PeerId, RawSpan, RawSpanMut, Rights};
use crate::endpoint::{Endpoint, PeerTable, Protocols, Row};
use crate::memory::Region;
use crate::protocol::inbound::{Handled, MALFORMED};
use crate::transport::Verdict;
use crate::wire::access::{self, Assist, MOST_AWAITED, Pass, Recipe};
use crate::wire::frame::Head;
use crate::wire::frame::leading_word;
use crate::wire::rkey::Rkey;
use std::collections::VecDeque;

/// Nothing bounds the requests that are not awaited. Past this many unsent answers, one refusal
/// stands for those behind it and for what lies between them.
const MOST_COMPLAINTS: usize = 256;

/// A put whose data is arriving.
struct Pour {
    pass: Pass,
    rows: Judged<Rows>,
    /// Takes the data in place of the rows, where the region is a device's.
    job: Option<Judged<Handle>>,
    left: usize,
}

#[derive(Default)]
pub struct Client {
    /// The numbers of the last request that was taken whole, and of the last that was answered.
    pub finished: u64,
    pub told: u64,
    pub answers: VecDeque<(u64, Answer)>,
    pub is_listed: bool,
    pour: Option<Pour>,
    /// Of the last request.
    refusal: Option<(Pass, ErrorKind)>,
    /// The last request whose refusal was queued and is not awaited.
    complaint: u64,
}

impl Client {
    /// The refusal of the last request, which is not awaited, unless the one before can take it in.
    #[cold]
    fn complain(&mut self, pass: Pass, reason: ErrorKind) -> Option<Answer> {
        let (number, is_full) = (self.finished, self.answers.len() >= MOST_COMPLAINTS);
        let before = std::mem::replace(&mut self.complaint, number);
        match self.answers.back_mut().filter(|last| last.0 == before) {
            Some((last, Answer::Refused(other, why, earlier)))
                if is_full || (*other, *why, *last + 1) == (pass, reason, number) =>
            {
                (*earlier, *last) = (*earlier + number - *last, number);
                None
            }
            _ => Some(Answer::Refused(pass, reason, 0)),
        }
    }
}

/// A row of the service's peer table.
#[derive(Default)]
pub struct Caller {
    pub endpoint: Endpoint,
    pub client: Client,
}

impl Row for Caller {
    fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    fn endpoint_mut(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }
}

pub struct Served<R: Region> {
    pub regions: Regions<R>,
    pub clients: PeerTable<Caller>,
    /// Those that are owed an answer.
    pub busy: Vec<PeerId>,
    /// Whether every region is marked as watched.
    pub is_watching: bool,
}

impl<R: Region> Served<R> {
    pub fn new(regions: Regions<R>) -> Self {
        Self { regions, clients: PeerTable::default(), busy: Vec::new(), is_watching: false }
    }

    #[inline(always)]
    fn client(&mut self, peer: PeerId) -> &mut Client {
        &mut self.clients[peer].client
    }

    /// Counts a request, and queues its answer. Without one, an acknowledgement will do.
    #[inline(always)]
    fn finish(
        &mut self,
        peer: PeerId,
        pass: Pass,
        judged: Judged<Option<Answer>>,
        is_awaited: bool,
    ) -> Handled {
        let client = self.client(peer);
        client.finished += 1;
        client.refusal = judged.as_ref().err().map(|&reason| (pass, reason));
        let answer = match judged {
            Ok(answer) => answer.filter(|_| is_awaited),
            Err(reason) if is_awaited => Some(Answer::Refused(pass, reason, 0)),
            Err(reason) => client.complain(pass, reason),
        };
        if let Some(answer) = answer {
            if client.answers.len() > MOST_COMPLAINTS + 2 * MOST_AWAITED {
                return Err("more requests than it may");
            }
            client.answers.push_back((client.finished, answer));
        }
        if !std::mem::replace(&mut client.is_listed, true) {
            self.busy.push(peer);
        }
        Ok(())
    }

    #[inline(never)]
    fn pour(&mut self, peer: PeerId, bytes: RawSpan, damaged: bool) -> Handled {
        let pour = self.clients[peer].client.pour.as_mut().ok_or("data of no put")?;
        pour.left = pour.left.checked_sub(bytes.len()).ok_or("more data than it announced")?;
        if let Some(job) = pour.job {
            job.into_iter()
                .filter(|_| !damaged)
                .for_each(|job| self.regions.jobs[job].store(bytes));
        } else if let (Ok(rows), false) = (&mut pour.rows, damaged) {
            let written = self.regions.find(pour.pass, Rights::WRITE).and_then(|exposed| {
                rows.scatter(&mut exposed.region, bytes).ok_or(ErrorKind::OutOfBounds)
            });
            if let Err(reason) = written {
                pour.rows = Err(reason);
            }
        }
        self.end_pour(peer)
    }

    fn end_pour(&mut self, peer: PeerId) -> Handled {
        match self.client(peer).pour.take_if(|pour| pour.left == 0) {
            Some(Pour { pass, job: Some(job), .. }) => {
                self.finish(peer, pass, job.map(|job| Some(Answer::Job(job))), true)
            }
            Some(pour) => self.finish(peer, pour.pass, pour.rows.map(|_| None), false),
            None => Ok(()),
        }
    }

    #[inline(always)]
    fn request(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Handled {
        let (pass, offset) = (Pass(head.words[0]), head.words[1] as usize);
        if head.kind == access::POUR {
            return self.pour(peer, payload, offset != 0);
        } else if self.client(peer).pour.is_some() {
            return Err("a request in the middle of another");
        }
        let (judged, is_awaited) = match head.kind {
            access::PUT => {
                let written = self.regions.find(pass, Rights::WRITE).and_then(|exposed| {
                    let window = exposed.region.window(offset, payload.len());
                    window.map(|into| payload.copy_to(into)).ok_or(ErrorKind::OutOfBounds)
                });
                (written.map(|()| None), false)
            }
            access::SCATTER | access::STORE => {
                let rows = rows_in(payload)?;
                let left = Rows::decode(&rows, isize::MAX as usize).map_err(|_| MALFORMED)?.left();
                let rows = match self
                    .client(peer)
                    .refusal
                    .filter(|_| offset != 0 && head.kind == access::SCATTER)
                {
                    Some((_, reason)) => Err(reason),
                    None => self.regions.rows(pass, Rights::WRITE, &rows),
                };
                let job = (head.kind == access::STORE).then(|| {
                    rows.clone()
                        .and_then(|it| self.regions.add_job((peer, pass), it, Task::Store(0)))
                });
                self.client(peer).pour = Some(Pour { pass, rows, job, left });
                return self.end_pour(peer);
            }
            access::GET if payload.len() == 8 => {
                let length = leading_word(payload).ok_or(MALFORMED)?.0 as usize;
                (self.regions.run(pass, offset, length).map(Some), true)
            }
            access::GET => {
                let rows = self.regions.rows(pass, Rights::READ, &rows_in(payload)?);
                (rows.map(|rows| Some(Answer::Read(Box::new((pass, rows, 0))))), true)
            }
            access::UPDATE => {
                let (recipe, rest) = payload.load_prefix::<Recipe>().ok_or(MALFORMED)?;
                if let Some((put, reason)) =
                    self.client(peer).refusal.filter(|_| recipe.follows != 0)
                {
                    return self.finish(peer, put, Err(reason), recipe.fetches != 0);
                }
                (self.regions.update(pass, offset, recipe, rest)?.map(Some), recipe.fetches != 0)
            }
            access::CHECK => {
                let rows = self.regions.rows(pass, Rights::NONE, &rows_in(payload)?);
                (rows.map(|_| Some(Answer::Bare(access::ACK))), true)
            }
            access::ASSIST => {
                let assist = payload.load::<Assist>().ok_or(MALFORMED)?;
                (Ok(Some(Answer::Assist(Box::new((pass, offset, assist))))), true)
            }
            access::ATTACH => (Ok(Some(Answer::Grant(pass, None))), true),
            access::WAKE => {
                let found = self.regions.find(pass, Rights::NONE);
                found.into_iter().for_each(|exposed| exposed.region.set_watched(false));
                self.is_watching = false;
                (Ok(None), false)
            }
            _ => return self.device_request((peer, pass), head.kind, payload),
        };
        self.finish(peer, pass, judged, is_awaited)
    }

    #[inline(never)]
    fn device_request(
        &mut self,
        (peer, pass): (PeerId, Pass),
        kind: u8,
        payload: RawSpan,
    ) -> Handled {
        let (rows, task) = match kind {
            access::LOAD => (self.regions.rows(pass, Rights::READ, &rows_in(payload)?), Task::Load),
            access::FETCH => {
                let (export, rows) = payload.load_prefix::<Rkey>().ok_or(MALFORMED)?;
                let rows = rows_in(rows)?;
                let rows = self.regions.find(pass, Rights::WRITE).and_then(|exposed| {
                    let rows = Rows::decode(&rows, exposed.region.length()).ok();
                    rows.filter(|rows| rows.left() > 0).ok_or(ErrorKind::OutOfBounds)
                });
                (rows, Task::Fetch(Some(export.into())))
            }
            access::MODIFY => {
                let (recipe, rest) = payload.load_prefix::<Recipe>().ok_or(MALFORMED)?;
                if let Some((put, why)) = self.client(peer).refusal.filter(|_| recipe.follows != 0)
                {
                    return self.finish(peer, put, Err(why), true);
                }
                let recipe = (recipe, update_of(recipe)?);
                let judged = self.regions.update_rows((pass, Some(peer)), recipe, rest)?;
                return self.finish(peer, pass, judged.map(Some), true);
            }
            _ => return Err("a frame of an unknown kind"),
        };
        let job = rows.and_then(|rows| self.regions.add_job((peer, pass), rows, task));
        self.finish(peer, pass, job.map(|job| Some(Answer::Job(job))), true)
    }
}

impl<R: Region> Protocols for Served<R> {
    type Row = Caller;

    #[inline(always)]
    fn table(&self) -> &PeerTable<Caller> {
        &self.clients
    }

    #[inline(always)]
    fn table_mut(&mut self) -> &mut PeerTable<Caller> {
        &mut self.clients
    }

    fn handle_frame(&mut self, peer: PeerId, head: Head, payload: RawSpan) -> Verdict {
        // Its answer should not wait for a look at the next record, which may be in another cache.
        let is_alone = head.kind == access::UPDATE
            && payload.load_prefix::<Recipe>().is_some_and(|(recipe, _)| recipe.is_alone != 0);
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
        let is_sound = head.kind == access::POUR && head.words[1] == 0;
        let pour = self.clients[peer].client.pour.as_mut().filter(|_| is_sound)?;
        let rows = pour.rows.as_mut().ok().filter(|_| most <= pour.left && pour.job.is_none())?;
        let (offset, _) = Some(rows.next_run()).filter(|run| run.1 >= most)?;
        let length =
            read(self.regions.find(pour.pass, Rights::WRITE).ok()?.region.window(offset, most)?);
        rows.walk(length, |_, _| Some(()));
        pour.left -= length;
        Some(self.end_pour(peer).map_or_else(Verdict::Reject, |()| Verdict::Continue))
    }

    fn handle_loss(&mut self, peer: PeerId, _: &Error) {
        *self.client(peer) = Client::default();
        self.busy.retain(|&other| other != peer);
        self.regions.orphan_jobs_of(peer);
    }
}
