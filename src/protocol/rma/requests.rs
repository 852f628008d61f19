//! Gets an access on its way, and cuts it into requests where it cannot go directly.

use super::Origin;
use super::access::{Access, Role, Work};
use super::copies::{Copier, Copying};
use super::lane::{Awaited, Lane};
use super::remote::Contact;
use super::rows::Rows;
use crate::base::{ErrorKind, Handle};
use crate::fabric::{Buffer, Completions, Fabric, Head, Region};
use crate::protocol::{Engine, State};
use crate::wire::access::{
    self, LONGEST_ROWS, LONGEST_UPDATE, MOST_AWAITED, MOST_ROWS, Pass, Recipe, Row,
};
use std::ops::Range;
use zerocopy::IntoBytes;

impl Lane {
    /// Sends a request, if there is room. `fill` writes its payload, and returns whether it could.
    #[inline(always)]
    pub(super) fn request(
        &mut self,
        fabric: &mut impl Fabric,
        head: Head,
        length: usize,
        fill: impl FnOnce(&[Row], &mut [u8]) -> bool,
    ) -> bool {
        let rows = &self.segment.0;
        let sent = fabric.send(self.service, length, |payload| fill(rows, payload).then_some(head));
        self.sent += u64::from(sent);
        sent
    }

    fn request_rows(&mut self, fabric: &mut impl Fabric, head: Head) -> bool {
        self.request(fabric, head, self.segment.0.as_bytes().len(), |rows, payload| {
            payload.copy_from_slice(rows.as_bytes());
            true
        })
    }

    /// Takes the rows of the next request. They fit a frame, with their operands if it has any.
    #[inline(always)]
    fn cut(&mut self, from: &mut Rows, frame: usize, has_operands: bool) {
        let (rows, bytes) = &mut self.segment;
        while from.left() > 0 && rows.len() < MOST_ROWS {
            let used = size_of::<Recipe>() + (rows.len() + 1) * size_of::<Row>();
            // Whole words, so that no element is cut.
            let room = frame.min(LONGEST_UPDATE).saturating_sub(used) & !7;
            let longest = if has_operands || room == 0 { room } else { LONGEST_ROWS };
            if longest <= *bytes {
                break;
            }
            let (row, length) = from.take_row(longest - *bytes);
            rows.push(row);
            *bytes += length;
        }
    }

    /// Notes that an access waits for the answer to the last request.
    #[inline(always)]
    pub(super) fn await_last<B, T>(
        &mut self,
        (access, handle): (&mut Access<B, T>, Handle),
        bytes: Range<usize>,
    ) {
        self.awaited.push_back(Awaited { number: self.sent, access: handle, bytes });
        access.parts += 1;
    }

    fn drop_segment(&mut self) {
        self.segment.0.clear();
        self.segment.1 = 0;
    }
}

impl<B: Buffer, T> Access<B, T> {
    /// Sends the request for the lane's segment. On false there was no room, or packing failed.
    #[inline(always)]
    fn send(
        &mut self,
        fabric: &mut impl Fabric,
        lane: &mut Lane,
        pass: Pass,
        frame: usize,
    ) -> bool {
        let (at, bytes, first) = (self.position, lane.segment.1, lane.segment.0[0]);
        let row_bytes = lane.segment.0.as_bytes().len();
        let is_one_run = first.length.get() == bytes as u64;
        let head = |kind| Head { kind, words: [pass.0, first.offset.get()] };
        let mut packed = |copied: crate::fabric::Copied| {
            self.error = self.error.or(copied.err().map(|_| ErrorKind::Packing));
            copied.is_ok()
        };
        match &mut self.work {
            Work::Put(source) if is_one_run && bytes <= frame => {
                let fill = |_: &_, payload: &mut _| packed(source.buffer.read(at, payload));
                let sent = lane.request(fabric, head(access::PUT), bytes, fill);
                source.sent += if sent { bytes } else { 0 };
                sent
            }
            Work::Update(update, operands) => {
                let row_bytes = if bytes == update.element().size() { 0 } else { row_bytes };
                let recipe = Recipe {
                    follows: (self.role == Role::FollowingSignal).into(),
                    rows: ((row_bytes / size_of::<Row>()) as u16).into(),
                    ..Recipe::new(*update, self.results.is_some())
                };
                let length = size_of::<Recipe>() + row_bytes + update.operand_bytes(bytes);
                lane.request(fabric, head(access::UPDATE), length, |rows, payload| {
                    let (front, rest) = payload.split_at_mut(size_of::<Recipe>());
                    front.copy_from_slice(recipe.as_bytes());
                    rest[..row_bytes].copy_from_slice(&rows.as_bytes()[..row_bytes]);
                    packed(operands.read(at, &mut rest[row_bytes..]))
                })
            }
            Work::Put(_) => lane.request_rows(fabric, head(access::SCATTER)),
            _ => lane.request_rows(fabric, head(access::GET)),
        }
    }
}

impl<F: Fabric, C: Completions> Engine<F, C> {
    /// Moves the access at the front of a lane on. Returns whether all of it has left, or failed.
    pub(super) fn launch_access(&mut self, id: Handle, handle: Handle, moved: &mut bool) -> bool {
        let (fabric, State { origin, peers, counters, always_single_copy, .. }) =
            (&mut self.fabric, &mut self.state);
        let Origin { remotes, accesses, lanes, scratch, .. } = origin;
        let (access, lane) = (&mut accesses[handle], &mut lanes[id]);
        let costs = peers[lane.service].costs;
        loop {
            let remote = &mut remotes[access.remote];
            let pass = remote.pass;
            let bare = |kind| Head { kind, words: [pass.0, 0] };
            if let Work::Put(source) = &mut access.work {
                while source.sent < access.position {
                    if !source.stream(fabric, lane.service, (access::POUR, 0), access.position) {
                        return false;
                    }
                    *moved = true;
                }
                access.error = access.error.or(source.damaged.then_some(ErrorKind::Packing));
            }
            let has_bytes = access.rows.left() + lane.segment.1 > 0;
            access.error = access.error.or(remote.is_stale().then_some(ErrorKind::StaleKey));
            if access.error.is_some() {
                lane.drop_segment();
                lane.share = None;
                return true;
            } else if matches!(access.work, Work::Wake) {
                return lane.request(fabric, bare(access::WAKE), 0, |_, _| true);
            } else if !has_bytes && !matches!(access.work, Work::Attach) {
                if access.go_on_to_signal() {
                    continue;
                }
                return true;
            }
            let may_await = lane.awaited.len() < MOST_AWAITED;
            match remote.contact {
                Contact::Made => {}
                // Nothing may come between a put's last request and its signal.
                _ if access.role == Role::FollowingSignal => {}
                Contact::Unasked if !costs.local => remote.set_mapped(None),
                Contact::Lent => {
                    let mapped = fabric.borrow(lane.service, pass.0, remote.info.length);
                    remote.set_mapped(mapped);
                    continue;
                }
                Contact::Unasked if may_await => {
                    if lane.request(fabric, bare(access::ATTACH), 0, |_, _| true) {
                        lane.await_last((access, handle), 0..0);
                        (remote.contact, *moved) = (Contact::Asked, true);
                    }
                    return false;
                }
                Contact::Unasked | Contact::Asked => return false,
            }
            if !has_bytes {
                return true;
            } else if let Some(rows) = access.unchecked.as_mut().filter(|_| remote.mapped.is_none())
            {
                lane.cut(rows, costs.frame, false);
                if lane.segment.1 == 0 && access.parts == 1 {
                    access.unchecked = None;
                } else if lane.segment.1 > 0
                    && may_await
                    && lane.request_rows(fabric, bare(access::CHECK))
                {
                    lane.drop_segment();
                    lane.await_last((access, handle), 0..0);
                    *moved = true;
                } else {
                    return false;
                }
                continue;
            } else if lane.segment.1 == 0 {
                let may_overtake = lane.done >= lane.fenced && access.role != Role::FollowingSignal;
                if let Some(region) = &mut remote.mapped {
                    if may_overtake && !access.has_sent && access.suits(region) {
                        access.error = access.touch(region, scratch).err();
                        access.rows = Rows::default();
                        if access.role == Role::Signal && region.is_watched() {
                            access.work = Work::Wake;
                        }
                        continue;
                    }
                } else if may_overtake {
                    let (tuner, always) = (&mut peers[lane.service].tuner, *always_single_copy);
                    match (Copier { fabric, lane, remote, tuner, counters, always })
                        .step(access, handle)
                    {
                        Copying::No => {}
                        Copying::Moved => {
                            *moved = true;
                            continue;
                        }
                        Copying::Waits => return false,
                    }
                }
                lane.cut(&mut access.rows, costs.frame, matches!(access.work, Work::Update(..)));
            }
            let awaits = access.results.is_some();
            if awaits && !may_await || !access.send(fabric, lane, pass, costs.frame) {
                if access.error.is_some() {
                    continue;
                }
                return false;
            }
            let bytes = access.position..access.position + lane.segment.1;
            (access.position, access.has_sent, *moved) = (bytes.end, true, true);
            lane.drop_segment();
            if awaits {
                lane.await_last((access, handle), bytes);
            }
            if remote.mapped.is_some() || remote.contact != Contact::Made {
                // The next update of these elements may go by loads and stores.
                lane.fenced = lane.sent;
            }
        }
    }
}
