//! Checks a request against its region, and does the gets and updates that are quick.

use super::replies::Answer;
use super::rows::Rows;
use super::target::Regions;
use crate::base::{ErrorKind, Operator, PeerId, RawSpan, Rights, SPARSE_LENGTH, Update};
use crate::memory::Region;
use crate::protocol::inbound::{Handled, MALFORMED};
use crate::wire::access::{LONGEST_ROWS, LONGEST_UPDATE, MOST_ROWS, Pass, Recipe, Row};
use zerocopy::{FromZeros, IntoBytes};

/// The error is why a request that is well formed is refused.
pub type Judged<T = ()> = Result<T, ErrorKind>;

/// A private copy of a request's rows.
pub(super) fn rows_in(bytes: RawSpan) -> Handled<Vec<Row>> {
    let count = bytes.len() / size_of::<Row>();
    if !(1..=MOST_ROWS).contains(&count) || bytes.len() != count * size_of::<Row>() {
        return Err(MALFORMED);
    }
    let mut rows = vec![Row::new_zeroed(); count];
    bytes.copy_to(rows.as_mut_bytes());
    Ok(rows)
}

#[inline(always)]
pub(super) fn update_of(recipe: Recipe) -> Handled<Update> {
    Update::from_codes(recipe.operator.into(), recipe.element.into())
        .map_err(|_| "an unknown update")
}

impl<R: Region> Regions<R> {
    #[inline(never)]
    pub(super) fn rows(&mut self, pass: Pass, needed: Rights, rows: &[Row]) -> Judged<Rows> {
        let region = &self.find(pass, needed)?.region;
        let is_there = |rows: &Rows| {
            (1..=LONGEST_ROWS).contains(&rows.left())
                && (region.length() != SPARSE_LENGTH || rows.clone().find(region).is_some())
        };
        Rows::decode(rows, region.length()).ok().filter(is_there).ok_or(ErrorKind::OutOfBounds)
    }

    /// The answer to a get of one run. A word is read at once.
    #[inline(always)]
    pub(super) fn run(&mut self, pass: Pass, offset: usize, length: usize) -> Judged<Answer> {
        let region = &self.find(pass, Rights::READ)?.region;
        let bytes =
            region.view(offset, length).filter(|_| length > 0).ok_or(ErrorKind::OutOfBounds)?;
        Ok(match bytes.load() {
            Some(word) => Answer::Word(word, length),
            None => Answer::Run(pass, offset, length),
        })
    }

    #[inline(always)]
    pub(super) fn update(
        &mut self,
        pass: Pass,
        offset: usize,
        recipe: Recipe,
        rest: RawSpan,
    ) -> Handled<Judged<Answer>> {
        let update = update_of(recipe)?;
        let size = update.element().size();
        if recipe.rows != 0 {
            return self.update_rows((pass, None), (recipe, update), rest);
        } else if rest.len() < update.operand_bytes(size) || update.element().is_compound() {
            return Err(MALFORMED);
        }
        let (mut operands, (given, _)) = ([0; 16], rest.split(16));
        given.copy_to(&mut operands[..given.len()]);
        Ok(self.find(pass, Rights::ATOMIC).and_then(|exposed| {
            let mut old = [0; 8];
            let updated = exposed.region.update((offset, size), update, &operands, &mut old);
            updated.map(|()| Answer::Word(old, size)).ok_or(ErrorKind::OutOfBounds)
        }))
    }

    #[inline(never)]
    pub(super) fn update_rows(
        &mut self,
        (pass, modifier): (Pass, Option<PeerId>),
        (recipe, update): (Recipe, Update),
        rest: RawSpan,
    ) -> Handled<Judged<Answer>> {
        let row_bytes = usize::from(recipe.rows) * size_of::<Row>();
        let (rows, operands) = rest.split(row_bytes);
        if rows.len() < row_bytes {
            return Err(MALFORMED);
        }
        let mut rows = match self.rows(pass, Rights::ATOMIC, &rows_in(rows)?) {
            Ok(rows) => rows,
            Err(reason) => return Ok(Err(reason)),
        };
        let length = rows.left();
        if length > LONGEST_UPDATE
            || operands.len() != update.operand_bytes(length)
            || !update.divides(length, rows.lengths)
            || update.operator() == Operator::CompareSwap && length != update.element().size()
        {
            return Err(MALFORMED);
        }
        let operands = &operands.to_vec();
        if let Some(peer) = modifier {
            let task = self.modification((pass, &rows), (update, operands), recipe.fetches != 0);
            return Ok(task
                .and_then(|task| self.add_job((peer, pass), rows, task))
                .map(Answer::Job));
        }
        let mut old = vec![0; if recipe.fetches != 0 { length } else { 0 }];
        Ok(self.find(pass, Rights::ATOMIC).and_then(|exposed| {
            let updated = rows.update(&mut exposed.region, (length, update), operands, &mut old);
            updated.map(|()| Answer::Values(old)).ok_or(ErrorKind::OutOfBounds)
        }))
    }
}
