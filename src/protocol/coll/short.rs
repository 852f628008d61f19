//! The commonest collectives, on a team, where their data is one piece.
//!
//! They take one round, with the slots that `exchange` and `reduce` would write, so a member that finds
//! an unexpected label leaves the round to those. Applications wait for these collectives most, and so
//! they are written to be inlined into a caller that knows their kind.

use super::collective::{Collective, Kind};
use super::reduce::{fold, is_in_place, is_one_step};
use super::slots::{Label, Slots};
use super::team::SHORTEST_PIECE;
use std::ops::Range;

/// Whether a collective is one of these.
#[inline(always)]
pub fn is_short(collective: &Collective, slots: &Slots) -> bool {
    let Collective { send, receive, .. } = collective;
    let length = send.longest();
    let has_even_blocks = !send.is_list() && !receive.is_list() && receive.longest() == length;
    length <= SHORTEST_PIECE
        && match collective.kind {
            Kind::Barrier | Kind::Broadcast => true,
            Kind::Reduce | Kind::Allreduce => is_one_step(length, slots.size),
            Kind::Allgather => has_even_blocks,
            Kind::Alltoall => has_even_blocks && length <= slots.part,
            _ => false,
        }
}

#[inline(always)]
fn label(collective: &Collective) -> Label {
    Label::new(collective.kind as u8, collective.send.longest())
}

/// Returns the bytes of a sender's slot.
#[inline(always)]
fn slot_length(collective: &Collective, slots: &Slots) -> usize {
    collective.send.longest() * if collective.kind == Kind::Alltoall { slots.size - 1 } else { 1 }
}

/// Writes the round, and returns false if it must wait for that.
#[inline(always)]
pub fn write(collective: &Collective, slots: &mut Slots) -> bool {
    let (send, total) = (collective.send.whole().span(), slot_length(collective, slots));
    let is_unread = match collective.kind {
        Kind::Broadcast => slots.me != collective.root,
        Kind::Reduce => slots.me == collective.root && !is_in_place(collective),
        _ => false,
    };
    let (before, own) = (slots.me * collective.send.longest(), collective.send.longest());
    let is_written = is_unread
        || slots.write(
            slots.finished + 1,
            label(collective),
            total,
            #[inline(always)]
            |_, mut slot| match collective.kind {
                Kind::Alltoall => {
                    send.part(0..before).copy_to(slot.part(0..before));
                    send.part(before + own..total + own).copy_to(slot.part(before..total));
                }
                _ => send.copy_to(slot.part(0..total)),
            },
        );
    slots.prefetch_cell(slots.finished + 2, total);
    is_written
}

#[inline(always)]
fn senders(collective: &Collective, slots: &Slots) -> Range<usize> {
    match collective.kind {
        Kind::Broadcast => collective.root..collective.root + 1,
        Kind::Reduce if slots.me != collective.root => 0..0,
        _ => 0..slots.size,
    }
}

/// Whether all the slots that this member reads are written. See [`Slots::have_written`].
#[inline(always)]
pub fn has_arrived(collective: &Collective, slots: &mut Slots, next: &mut usize) -> bool {
    slots.have_written(senders(collective, slots), slots.finished + 1, next)
}

/// Reads and finishes a round that has arrived. It returns false, and changes nothing, if some label is
/// not this member's.
#[inline(always)]
pub fn read(collective: &Collective, slots: &mut Slots) -> bool {
    let (senders, round, me) = (senders(collective, slots), slots.finished + 1, slots.me);
    let (length, total) = (collective.send.longest(), slot_length(collective, slots));
    for sender in senders.clone() {
        if sender != me && slots.label(sender, round) != label(collective) {
            return false;
        }
    }
    slots.note_begun(senders.clone());
    let (send, receive) = (collective.send.whole().span(), collective.receive.whole());
    match (collective.kind, collective.reduction) {
        (Kind::Barrier, _) => {}
        (Kind::Broadcast, _) if me == collective.root => {}
        (Kind::Broadcast, _) => receive.write(0, slots.data(collective.root, round, total)),
        (_, Some(_)) if senders.is_empty() => {}
        (_, Some(reduction)) => {
            let own = if is_in_place(collective) { slots.size } else { me };
            fold(
                &reduction,
                slots.size,
                #[inline(always)]
                |member| if member == own { send } else { slots.data(member, round, total) },
                receive.window(0..length),
            );
        }
        (kind, None) => {
            for sender in senders {
                let from = if sender == me { send } else { slots.data(sender, round, total) };
                let index = if kind == Kind::Alltoall { me - usize::from(me > sender) } else { 0 };
                receive.write(sender * length, from.part(index * length..(index + 1) * length));
            }
        }
    }
    slots.finish();
    slots.prefetch_line(round + 1, total);
    true
}
