//! The collectives that only move blocks, on a team.
//!
//! In each round, each sender's slot has the next piece of its block, or of its block for each other
//! member. The first round's labels tell all members how many rounds there are.
//!
//! A sender of large blocks may give their addresses instead, for the receivers to read them in one
//! copy. A last round then tells every member that the reads are over, and whether any was refused,
//! in which case all begin again without addresses.

use super::collective::{Collective, Kind};
use super::slots::{Label, Slots};
use super::team::{Algorithm, Cursor, DirectCopier, Mismatch, Pieces, Team};
use crate::base::{RawSpan, RawSpanMut};
use crate::protocol::tuning::Way;
use std::ops::Range;
use zerocopy::IntoBytes;

/// A shorter block never pays for the system call of a direct copy.
const SHORTEST_DIRECT: usize = 32 << 10;
const MOST_REFUSALS: u32 = 3;

/// Whether a sender has another block for each receiver.
#[inline(always)]
fn is_personal(kind: Kind) -> bool {
    matches!(kind, Kind::Scatter | Kind::Scatterv | Kind::Alltoall)
}

#[inline(always)]
fn is_gather(kind: Kind) -> bool {
    matches!(kind, Kind::Gather | Kind::Gatherv)
}

#[inline(always)]
fn pieces_of(kind: Kind, length: usize, slots: &Slots) -> Pieces {
    Pieces::of(length, if is_personal(kind) { slots.part } else { slots.cell }, 1)
}

/// A sender has no part for itself, so those behind it move up by one.
#[inline(always)]
fn part_index(sender: usize, receiver: usize) -> usize {
    receiver - usize::from(receiver > sender)
}

/// Returns the longest block that this member sends, or at a gather's root that it expects.
#[inline(always)]
fn own_length(collective: &Collective, me: usize) -> usize {
    match collective.kind {
        Kind::Gather | Kind::Gatherv if me == collective.root => collective.receive.longest(),
        Kind::Broadcast | Kind::Scatter | Kind::Scatterv if me != collective.root => 0,
        _ => collective.send.longest(),
    }
}

#[inline(always)]
pub fn begin(collective: &Collective, team: &mut Team, copier: &mut dyn DirectCopier) -> Cursor {
    let length = own_length(collective, team.slots.me);
    let mut cursor = begin_staged(collective, &team.slots);
    // The root of a broadcast or a gather would only wait, or do the one copy that it does anyway.
    let may_gain = is_personal(collective.kind) || collective.kind == Kind::Allgather;
    if length >= SHORTEST_DIRECT && may_gain && team.refusals < MOST_REFUSALS {
        choose_way(&mut cursor, length, team, copier);
    }
    cursor
}

#[inline(always)]
fn begin_staged(collective: &Collective, slots: &Slots) -> Cursor {
    let pieces = pieces_of(collective.kind, own_length(collective, slots.me), slots);
    let (algorithm, first) = (Algorithm::Exchange, slots.finished + 1);
    Cursor { algorithm, first, rounds: pieces.count, pieces, ..Cursor::default() }
}

#[inline(never)]
fn choose_way(cursor: &mut Cursor, length: usize, team: &mut Team, copier: &mut dyn DirectCopier) {
    let own = team.ranks[team.slots.me];
    cursor.timed_from = Some(0);
    if copier.is_preferred() || team.tuner.get_or_insert_default().choose(length).way == Way::Direct
    {
        let others = team.ranks.iter().filter(|&&rank| rank != own);
        if others.filter(|&&rank| !copier.reaches(rank)).count() == 0 {
            cursor.is_direct = true;
            cursor.rounds = 1;
        } else {
            cursor.timed_from = None;
        }
    }
}

/// Writes the next round, and returns false if it must wait for that.
#[inline(always)]
pub fn write(collective: &Collective, cursor: &Cursor, slots: &mut Slots) -> bool {
    let (kind, index, send) = (collective.kind, cursor.written, &collective.send);
    let (round, me, is_root) = (cursor.round(index), slots.me, slots.me == collective.root);
    let label = Label::new(kind as u8, own_length(collective, me));
    if cursor.has_direct && index + 1 == cursor.rounds {
        return slots.write(
            round,
            label.with(Label::WAS_REFUSED, cursor.was_refused),
            0,
            |_, _| (),
        );
    }
    match kind {
        Kind::Broadcast | Kind::Scatter | Kind::Scatterv if !is_root => true,
        // The other members cannot know how many rounds there are.
        Kind::Gatherv if is_root && index == 0 => slots.write(round, label, 0, |_, _| ()),
        Kind::Gather | Kind::Gatherv if is_root => true,
        _ if cursor.is_direct || is_personal(kind) => write_parts(collective, cursor, label, slots),
        _ => {
            let piece = send.whole().span().part(cursor.pieces.range(index, send.longest()));
            slots.write(round, label, piece.len(), |_, mut slot| {
                piece.copy_to(slot.part(0..piece.len()))
            })
        }
    }
}

/// Writes a slot that has something for each other member.
fn write_parts(collective: &Collective, cursor: &Cursor, label: Label, slots: &mut Slots) -> bool {
    let (index, send, me) = (cursor.written, &collective.send, slots.me);
    let (label, entry, stride) = match cursor.is_direct {
        true => (label.with(Label::IS_DIRECT, true), 16, 0),
        false if send.is_list() => (label.with(Label::HAS_LENGTHS, true), 8, cursor.pieces.length),
        false => (label, 0, cursor.pieces.length),
    };
    let others = slots.size - 1;
    slots.write(cursor.round(index), label, others * (entry + stride), |slots, mut slot| {
        for receiver in (0..slots.size).filter(|&receiver| receiver != me) {
            let (block, at) = (send.span(receiver), part_index(me, receiver));
            let words = [block.len() as u64, block.as_ptr() as u64];
            RawSpan::from(&words.as_bytes()[..entry])
                .copy_to(slot.part(at * entry..(at + 1) * entry));
            if stride > 0 {
                let piece = block.part(cursor.pieces.range(index, block.len()));
                let start = others * entry + at * stride;
                piece.copy_to(slot.part(start..start + piece.len()));
            }
        }
    })
}

/// Returns the members whose slots this one reads in the next round.
#[inline(always)]
fn senders(collective: &Collective, cursor: &Cursor, slots: &Slots) -> Range<usize> {
    let root = collective.root;
    match collective.kind {
        Kind::Broadcast | Kind::Scatter | Kind::Scatterv => root..root + 1,
        Kind::Gatherv if slots.me != root && cursor.read == 0 => root..root + 1,
        Kind::Gather | Kind::Gatherv if slots.me != root => 0..0,
        _ => 0..slots.size,
    }
}

/// Reads the next round, and returns false if it must wait for that.
#[inline(always)]
pub fn read(
    collective: &Collective,
    cursor: &mut Cursor,
    team: &mut Team,
    copier: &mut dyn DirectCopier,
) -> Result<bool, Mismatch> {
    let (index, round) = (cursor.read, cursor.round(cursor.read));
    if cursor.has_direct && index + 1 == cursor.rounds {
        return Ok(read_refusals(cursor, &mut team.slots));
    }
    let senders = senders(collective, cursor, &team.slots);
    if !team.slots.have_written(senders.clone(), round, &mut cursor.next) {
        return Ok(false);
    }
    if index == 0 {
        team.slots.note_begun(senders.clone());
        count_rounds(collective, cursor, senders.clone(), &team.slots)?;
        if let Some(time) = &mut cursor.timed_from {
            *time = copier.now();
        }
    }
    let me = team.slots.me;
    if collective.kind == Kind::Barrier || is_gather(collective.kind) && me != collective.root {
        return Ok(true);
    }
    // Each member begins with itself, so that not all of them read one sender at once.
    let middle = me.clamp(senders.start, senders.end);
    for sender in (middle..senders.end).chain(senders.start..middle) {
        if sender == me {
            let block = collective.send.span(me);
            let whole = if index == 0 { 0..block.len() } else { 0..0 };
            let range =
                if cursor.is_direct { whole } else { cursor.pieces.range(index, block.len()) };
            if let Some(into) = place(collective, cursor, me, block.len(), &range)
                .filter(|into| into.as_mut_ptr().cast_const() != block.part(range.clone()).as_ptr())
            {
                block.part(range.start..range.start + into.len()).copy_to(into);
            }
        } else {
            read_slot(collective, cursor, sender, team, copier);
        }
    }
    Ok(true)
}

/// Learns from the first round's labels how many rounds there are.
#[inline(always)]
fn count_rounds(
    collective: &Collective,
    cursor: &mut Cursor,
    senders: Range<usize>,
    slots: &Slots,
) -> Result<(), Mismatch> {
    let (kind, is_root) = (collective.kind, slots.me == collective.root);
    cursor.has_direct = cursor.is_direct;
    for sender in senders.filter(|&sender| sender != slots.me) {
        let label = slots.label(sender, cursor.first);
        let is_direct = label.has(Label::IS_DIRECT);
        let rounds = if is_direct { 1 } else { pieces_of(kind, label.length(), slots).count };
        // The senders of a gather do not see each other's labels, so the root's count must hold.
        let is_agreed = match kind {
            Kind::Gather => rounds == cursor.rounds,
            Kind::Gatherv if is_root => rounds <= cursor.rounds,
            _ => true,
        };
        if label.kind() != kind as u8 || !is_agreed {
            return Err(Mismatch(sender));
        }
        cursor.rounds = cursor.rounds.max(rounds);
        cursor.has_direct |= is_direct;
    }
    cursor.rounds += usize::from(cursor.has_direct);
    Ok(())
}

/// Returns the place for as much of a range of a sender's block as fits, if any does.
#[inline(always)]
fn place<'a>(
    collective: &'a Collective,
    cursor: &mut Cursor,
    sender: usize,
    length: usize,
    range: &Range<usize>,
) -> Option<RawSpanMut<'a>> {
    let (memory, offset, capacity) = collective.receive.locate(sender);
    cursor.is_truncated |= length > capacity;
    let end = range.end.min(capacity);
    (range.start < end).then(|| memory.window(offset + range.start..offset + end))
}

#[inline(always)]
fn read_slot(
    collective: &Collective,
    cursor: &mut Cursor,
    sender: usize,
    team: &Team,
    copier: &mut dyn DirectCopier,
) {
    let (slots, kind) = (&team.slots, collective.kind);
    let (round, at, others) =
        (cursor.round(cursor.read), part_index(sender, slots.me), slots.size - 1);
    let label = slots.label(sender, round);
    let word =
        |slot: RawSpan, index: usize| slot.part(8 * index..8 * index + 8).load().unwrap_or(0u64);
    if label.has(Label::IS_DIRECT) {
        let slot = slots.data(sender, round, 16 * others);
        let length = word(slot, 2 * at) as usize;
        if let Some(into) = place(collective, cursor, sender, length, &(0..length)) {
            cursor.was_refused |=
                cursor.read == 0 && !copier.read(team.ranks[sender], word(slot, 2 * at + 1), into);
        }
        return;
    }
    let (pieces, mut length) = (pieces_of(kind, label.length(), slots), label.length());
    let (slot, start) = if is_personal(kind) {
        let lengths = if label.has(Label::HAS_LENGTHS) { 8 * others } else { 0 };
        let slot = slots.data(sender, round, lengths + others * pieces.length);
        if lengths > 0 {
            length = word(slot, at) as usize;
        }
        (slot, lengths + at * pieces.length)
    } else {
        (slots.data(sender, round, pieces.range(cursor.read, length).len()), 0)
    };
    let range = pieces.range(cursor.read, length);
    if let Some(into) = place(collective, cursor, sender, length, &range) {
        slot.part(start..start + into.len()).copy_to(into);
    }
}

fn read_refusals(cursor: &mut Cursor, slots: &mut Slots) -> bool {
    let round = cursor.round(cursor.read);
    let is_complete = slots.have_written(0..slots.size, round, &mut cursor.next);
    if is_complete {
        let has_refusal = |member| slots.label(member, round).has(Label::WAS_REFUSED);
        cursor.was_refused = (0..slots.size).any(has_refusal);
    }
    is_complete
}

/// Ends a collective that had large blocks. It returns false if the collective must begin again.
#[inline(never)]
pub fn end_large(
    collective: &Collective,
    cursor: &mut Cursor,
    team: &mut Team,
    copier: &mut dyn DirectCopier,
) -> bool {
    if cursor.was_refused {
        team.refusals += 1;
        *cursor = begin_staged(collective, &team.slots);
        return false;
    }
    if let (Some(started), Some(tuner)) = (cursor.timed_from, &mut team.tuner) {
        let way = if cursor.is_direct { Way::Direct } else { Way::Staged };
        tuner.record_in_step(way, own_length(collective, team.slots.me), copier.now() - started);
    }
    true
}
