//! The collectives that combine, on a team.
//!
//! Each combines the members' elements in the order of their indices, so any associative operator
//! will do. The arithmetic reads the slots in place, and so is also the copy out of them.

use super::collective::{Collective, Kind};
use super::slots::{DEPTH, Label, Slots};
use super::team::{Algorithm, Cursor, Mismatch, Pieces};
use crate::base::{RawSpan, RawSpanMut, Reduction};
use std::ops::Range;

/// Every team's slots hold an element of this size for each member.
pub const LARGEST_ELEMENT: usize = 1 << 10;
/// Reading up to so many bytes of the others' slots costs less than the second round of slices.
const MOST_IN_ONE_STEP: usize = 32 << 10;
/// A member combines so many further chunks before it gathers one, and so seldom waits for the others'
/// results.
const LAG: usize = 2;
const _: () = assert!(2 * LAG + 1 < DEPTH, "a result's slot is free while its inputs are read");

#[inline(always)]
fn label(collective: &Collective) -> Label {
    Label::new(collective.kind as u8, collective.send.whole().len())
}

/// Whether the result overwrites the input, so that this member must read its own from its slot.
#[inline(always)]
pub fn is_in_place(collective: &Collective) -> bool {
    collective.send.whole().start() == collective.receive.whole().start()
}

/// With two members, slices would save no traffic.
#[inline(always)]
pub fn is_one_step(length: usize, members: usize) -> bool {
    members == 2 || length * (members - 1) <= MOST_IN_ONE_STEP
}

#[inline(always)]
pub fn begin(collective: &Collective, reduction: &Reduction, slots: &Slots) -> Cursor {
    let (length, element) = (collective.send.longest(), reduction.size());
    let (algorithm, pieces, rounds_each) = match collective.kind {
        Kind::ReduceScatter => (Algorithm::Slices, Pieces::of(length, slots.slice(), element), 1),
        _ if is_one_step(length, slots.size) => {
            (Algorithm::OneStep, Pieces::of(length, slots.cell, element), 1)
        }
        Kind::Scan | Kind::Exscan => (Algorithm::Chain, Pieces::of(length, slots.cell, element), 1),
        _ => {
            let share = (length / element).div_ceil(slots.size) * element;
            (Algorithm::Slices, Pieces::of(share, slots.slice(), element), 2)
        }
    };
    let rounds = rounds_each * pieces.count;
    Cursor { algorithm, first: slots.finished + 1, rounds, pieces, ..Cursor::default() }
}

/// What a round of slices carries: the members' inputs to a chunk, or the results that they combined.
#[derive(Clone, Copy)]
enum Carried {
    Inputs(usize),
    Results(usize),
}

/// A chunk's results follow the inputs of the next [`LAG`] chunks, and the last ones follow each other.
#[inline(always)]
fn carried(collective: &Collective, cursor: &Cursor, index: usize) -> Carried {
    let chunks = cursor.pieces.count;
    if collective.kind == Kind::ReduceScatter || index < chunks.min(LAG + 1) {
        Carried::Inputs(index)
    } else if index + LAG + 1 >= 2 * chunks {
        Carried::Results(index - chunks)
    } else if (index + LAG).is_multiple_of(2) {
        Carried::Inputs((index + LAG) / 2)
    } else {
        Carried::Results((index - LAG) / 2)
    }
}

/// Returns the bytes of the array that a member combines in a chunk of an allreduce or a reduce.
fn slice_range(
    collective: &Collective,
    pieces: Pieces,
    size: usize,
    chunk: usize,
    member: usize,
) -> Range<usize> {
    pieces.range(chunk * size + member, collective.send.longest())
}

/// Returns this member's input to the slice that a member combines in a chunk.
fn slice_input<'a>(
    collective: &'a Collective,
    cursor: &Cursor,
    size: usize,
    chunk: usize,
    member: usize,
) -> RawSpan<'a> {
    let block = collective.send.span(member);
    block.part(match collective.kind {
        Kind::ReduceScatter => cursor.pieces.range(chunk, block.len()),
        _ => slice_range(collective, cursor.pieces, size, chunk, member),
    })
}

/// Writes the next round, and returns false if it must wait for that.
#[inline(always)]
pub fn write(collective: &Collective, cursor: &Cursor, slots: &mut Slots) -> bool {
    let (index, round) = (cursor.written, cursor.round(cursor.written));
    match cursor.algorithm {
        Algorithm::OneStep => {
            let is_unread = match collective.kind {
                Kind::Reduce => slots.me == collective.root,
                Kind::Scan | Kind::Exscan => slots.me + 1 == slots.size,
                _ => false,
            };
            let input = collective.send.whole().span();
            let piece = input.part(cursor.pieces.range(index, input.len()));
            is_unread && !is_in_place(collective)
                || slots.write(round, label(collective), piece.len(), |_, mut slot| {
                    piece.copy_to(slot.part(0..piece.len()))
                })
        }
        // The slots of results, and those of a chain, are written as others are read.
        Algorithm::Slices => match carried(collective, cursor, index) {
            Carried::Inputs(chunk) => write_slices(collective, cursor, chunk, slots),
            Carried::Results(_) => true,
        },
        _ => true,
    }
}

fn write_slices(collective: &Collective, cursor: &Cursor, chunk: usize, slots: &mut Slots) -> bool {
    let (index, stride) = (cursor.written, cursor.pieces.length);
    let keeps_own = collective.kind == Kind::ReduceScatter && is_in_place(collective);
    slots.write(cursor.round(index), label(collective), slots.size * stride, |slots, mut slot| {
        for member in (0..slots.size).filter(|&member| member != slots.me || keeps_own) {
            let input = slice_input(collective, cursor, slots.size, chunk, member);
            input.copy_to(slot.part(member * stride..member * stride + input.len()));
        }
    })
}

/// Waits for these members' slots of the next round, and checks that they are of this collective.
#[inline(always)]
fn have_written(
    collective: &Collective,
    cursor: &mut Cursor,
    members: Range<usize>,
    slots: &mut Slots,
) -> Result<bool, Mismatch> {
    let (round, own) = (cursor.round(cursor.read), label(collective));
    if !slots.have_written(members.clone(), round, &mut cursor.next) {
        return Ok(false);
    }
    if cursor.read == 0 {
        for member in members.clone().filter(|&member| member != slots.me) {
            if slots.label(member, round) != own {
                return Err(Mismatch(member));
            }
        }
        slots.note_begun(members);
    }
    Ok(true)
}

/// Combines the operands of the first `count` members, from the last to the first.
#[inline(always)]
pub fn fold<'a>(
    reduction: &Reduction,
    count: usize,
    operand: impl Fn(usize) -> RawSpan<'a>,
    mut out: RawSpanMut,
) {
    let length = out.len();
    if count == 1 {
        return operand(0).copy_to(out);
    }
    reduction.combine(operand(count - 2), operand(count - 1), out.part(0..length));
    for member in (0..count - 2).rev() {
        reduction.combine_into(operand(member), out.part(0..length));
    }
}

/// Reads the next round, and returns false if it must wait for that.
#[inline(always)]
pub fn read(
    collective: &Collective,
    reduction: &Reduction,
    cursor: &mut Cursor,
    slots: &mut Slots,
) -> Result<bool, Mismatch> {
    match cursor.algorithm {
        Algorithm::OneStep => read_all(collective, reduction, cursor, slots),
        Algorithm::Chain => read_chain(collective, reduction, cursor, slots),
        _ => match carried(collective, cursor, cursor.read) {
            Carried::Inputs(chunk) => combine_slice(collective, reduction, cursor, chunk, slots),
            Carried::Results(chunk) => gather_slices(collective, cursor, chunk, slots),
        },
    }
}

#[inline(always)]
fn read_all(
    collective: &Collective,
    reduction: &Reduction,
    cursor: &mut Cursor,
    slots: &mut Slots,
) -> Result<bool, Mismatch> {
    let count = match collective.kind {
        Kind::Reduce if slots.me != collective.root => 0,
        Kind::Scan => slots.me + 1,
        Kind::Exscan => slots.me,
        _ => slots.size,
    };
    if !have_written(collective, cursor, 0..count, slots)? {
        return Ok(false);
    }
    if count > 0 {
        let (input, round) = (collective.send.whole().span(), cursor.round(cursor.read));
        let range = cursor.pieces.range(cursor.read, input.len());
        let own = if is_in_place(collective) { slots.size } else { slots.me };
        let operand = |member| match member == own {
            true => input.part(range.clone()),
            false => slots.data(member, round, range.len()),
        };
        fold(reduction, count, operand, collective.receive.whole().window(range.clone()));
    }
    Ok(true)
}

fn combine_slice(
    collective: &Collective,
    reduction: &Reduction,
    cursor: &mut Cursor,
    chunk: usize,
    slots: &mut Slots,
) -> Result<bool, Mismatch> {
    let round = cursor.round(cursor.read);
    let is_scattered = collective.kind == Kind::ReduceScatter;
    if !have_written(collective, cursor, 0..slots.size, slots)? {
        return Ok(false);
    }
    let input = slice_input(collective, cursor, slots.size, chunk, slots.me);
    let (stride, length) = (cursor.pieces.length, input.len());
    let start = slots.me * stride;
    let own = if is_scattered && is_in_place(collective) { slots.size } else { slots.me };
    let combine = |slots: &Slots, mut out: RawSpanMut| {
        let operand = |member| match member == own {
            true => input,
            false => slots.data(member, round, slots.size * stride).part(start..start + length),
        };
        fold(reduction, slots.size, operand, out.part(0..length));
    };
    if is_scattered {
        let result = collective.receive.whole();
        combine(slots, result.window(cursor.pieces.range(chunk, result.len())));
        return Ok(true);
    }
    let results = cursor.round(chunk + cursor.pieces.count.min(chunk + LAG + 1));
    Ok(slots.write(results, label(collective), length, combine))
}

fn gather_slices(
    collective: &Collective,
    cursor: &mut Cursor,
    chunk: usize,
    slots: &mut Slots,
) -> Result<bool, Mismatch> {
    if collective.kind == Kind::Reduce && slots.me != collective.root {
        return Ok(true);
    } else if !have_written(collective, cursor, 0..slots.size, slots)? {
        return Ok(false);
    }
    for member in (slots.me..slots.size).chain(0..slots.me) {
        let range = slice_range(collective, cursor.pieces, slots.size, chunk, member);
        let slice = slots.data(member, cursor.round(cursor.read), range.len());
        slice.copy_to(collective.receive.whole().window(range));
    }
    Ok(true)
}

fn read_chain(
    collective: &Collective,
    reduction: &Reduction,
    cursor: &mut Cursor,
    slots: &mut Slots,
) -> Result<bool, Mismatch> {
    let (me, round) = (slots.me, cursor.round(cursor.read));
    if !have_written(collective, cursor, me.saturating_sub(1)..me, slots)? {
        return Ok(false);
    }
    let range = cursor.pieces.range(cursor.read, collective.send.longest());
    let (input, length) = (collective.send.whole().span().part(range.clone()), range.len());
    let is_written = slots.write(round, label(collective), length, |slots, mut slot| match me {
        0 => input.copy_to(slot.part(0..length)),
        _ => reduction.combine(slots.data(me - 1, round, length), input, slot.part(0..length)),
    });
    if is_written && let Some(last) = me.checked_sub(usize::from(collective.kind == Kind::Exscan)) {
        slots.data(last, round, length).copy_to(collective.receive.whole().window(range));
    }
    Ok(is_written)
}
