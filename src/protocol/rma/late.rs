//! The origin's part of accesses with late data, or to a region in a device's memory.
//!
//! Between two devices on one host the destination's process copies: the origin reads a region's
//! export for a get, and hands over its own for a put. An access that has left stays among its
//! lane's landings until its copies are over, and no fence or flush passes before that.

use super::access::{Access, Work};
use super::lane::Entry;
use super::launch::{Launch, Step};
use super::rows::Rows;
use crate::base::{ErrorKind, Handle, Result};
use crate::fabric::{Buffer, Completions, Export, Fabric, Region};
use crate::protocol::State;
use crate::wire::access::{FETCH, LONGEST_ROWS, MOST_ROWS, Row};
use zerocopy::IntoBytes;

/// What the requests that are under way may make a target hold in pinned memory.
const MOST_STAGED: usize = 2 * LONGEST_ROWS;

/// How an access to a device's region stands with direct copies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exchange {
    Untried,
    /// The target was asked to copy.
    Exported,
    /// This side is copying.
    Imported,
    Declined,
}

/// A device's region that this side can read directly.
pub struct Exhibit<R> {
    pub export: Export,
    /// Empty, and live as long as the region is.
    pub token: Option<R>,
}

impl<B: Buffer, T> Access<B, T> {
    #[inline(always)]
    fn buffers(&mut self) -> impl Iterator<Item = &mut B> {
        self.work.source().into_iter().chain(&mut self.results)
    }

    #[inline(always)]
    pub fn note_lateness(&mut self) {
        let is_late = self.buffers().any(|buffer| buffer.is_late());
        self.is_late = is_late;
    }

    /// Also notes whether its data is still late.
    pub fn has_begun(&mut self) -> bool {
        let has_begun = self.buffers().all(|buffer| buffer.has_begun());
        self.note_lateness();
        has_begun
    }

    /// How many of the next bytes can be read and written now, which is none or at least `least`.
    pub fn ready_bytes(&mut self, least: usize) -> usize {
        let at = self.position;
        let readable = self.work.source().map_or(usize::MAX, |it| it.readable(at, least));
        let writable = self.results.as_mut().map_or(usize::MAX, |it| it.writable());
        if readable < at + least || writable <= at {
            return 0;
        }
        (readable.min(writable) - at).max(least)
    }

    fn settle(&mut self) -> Option<Result<()>> {
        self.buffers().map(|buffer| buffer.settle()).collect()
    }
}

impl<F: Fabric, T> Launch<'_, F, T> {
    /// Whether a request for the lane's segment must wait for a device.
    pub fn is_held_back(&mut self) -> bool {
        let (access, bytes) = (&mut *self.access, self.lane.segment.1);
        let needed = match access.work {
            Work::Put(_) if self.remote.is_device => {
                return self.lane.awaited.len() * bytes >= MOST_STAGED;
            }
            Work::Put(_) if access.has_sent || bytes > self.costs.frame => return false,
            _ => bytes,
        };
        access.is_late && access.ready_bytes(needed) == 0
    }

    /// `None` where the access goes by requests.
    pub fn exchange(&mut self) -> Option<Step> {
        let access = &mut *self.access;
        if access.exchange != Exchange::Untried || !access.is_late || access.has_sent {
            return None;
        }
        let (service, mut rows) = (self.lane.service, access.rows.clone());
        let blocks = rows.take_blocks(MOST_ROWS);
        let exchanged = match (&mut access.work, &mut access.results) {
            _ if rows.left() > 0 => None,
            (Work::Put(source), _) => match self.fabric.export(service, &source.buffer) {
                Some(export) => {
                    let rows: Vec<Row> = blocks.into_iter().map(Row::from).collect();
                    if !self.send_export(&[&export, rows.as_bytes()].concat()) {
                        return Some(Step::Waits);
                    }
                    Some(Exchange::Exported)
                }
                None => None,
            },
            (Work::Get, Some(results)) => (self.remote.exhibit.as_ref())
                .filter(|it| it.token.is_some())
                .filter(|it| self.fabric.import(service, results, &it.export, &blocks))
                .map(|_| Exchange::Imported),
            _ => None,
        };
        self.access.exchange = exchanged.unwrap_or(Exchange::Declined);
        exchanged.map(|_| Step::Moved)
    }

    fn send_export(&mut self, payload: &[u8]) -> bool {
        let (head, fill) =
            (self.head(FETCH, 0), |_: &_, into: &mut _| payload.write_to(into).is_ok());
        let sent = self.may_await() && self.lane.request(self.fabric, head, payload.len(), fill);
        if sent {
            self.lane.await_last((self.access, self.handle), 0..0);
        }
        sent
    }

    /// The step of an access that has begun a direct copy.
    pub fn after_exchange(&mut self) -> Step {
        if !self.access.has_signal() {
            return Step::Left;
        } else if self.access.parts > 1 {
            return Step::Waits;
        }
        (self.access.rows, self.access.exchange) = (Rows::default(), Exchange::Declined);
        Step::Moved
    }
}

impl<B: Buffer, R: Region, C: Completions> State<B, R, C> {
    /// Ends the accesses whose copies are over. True if there were any.
    #[inline(never)]
    pub(super) fn land(&mut self, id: Handle) -> bool {
        let mut landed = false;
        while let Some(&handle) = self.origin.lanes[id].landings.front() {
            let (lane, access) = (&mut self.origin.lanes[id], &mut self.origin.accesses[handle]);
            let Some(settled) = (access.parts == 1).then(|| access.settle()).flatten() else {
                break;
            };
            lane.landings.pop_front();
            landed = true;
            let is_stale = self.origin.remotes[access.remote].is_stale();
            match settled {
                Err(cause) => {
                    access.error = Some(cause.kind());
                    self.peers.get_mut(lane.endpoint).into_iter().for_each(|peer| {
                        peer.trouble = Some(cause.clone());
                    });
                }
                Ok(()) if access.exchange == Exchange::Imported && is_stale => {
                    access.error = Some(ErrorKind::StaleKey);
                }
                Ok(()) if access.rows.left() > 0 && access.is_to_be_staged() => {
                    // Before any fence or flush, and not into the middle of another access.
                    let at = matches!(lane.waiting.front(), Some(Entry::Access(_)));
                    lane.waiting.insert(at.into(), Entry::Access(handle));
                    continue;
                }
                Ok(()) => {}
            }
            self.end_part(id, handle, None);
        }
        landed
    }
}
