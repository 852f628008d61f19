//! The arithmetic of atomics and accumulates.

use super::{Error, Result};

/// What an update makes of an element and an operand. Integers wrap around. The bitwise and the
/// logical ones are for integers alone, and the logical ones give one or zero.
///
/// cbindgen:rename-all=QualifiedScreamingSnakeCase
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
#[non_exhaustive]
pub enum Operator {
    Add = 0,
    Multiply = 1,
    Min = 2,
    Max = 3,
    /// The operand takes the element's place.
    Swap = 4,
    /// The element stays, and there is no operand.
    Read = 5,
    /// A swap where the element has the bits that are expected. For single elements alone.
    CompareSwap = 6,
    And = 7,
    Or = 8,
    Xor = 9,
    LogicalAnd = 10,
    LogicalOr = 11,
    LogicalXor = 12,
}

/// The type of an element.
///
/// Those from the complex ones on are compound: two fields with no padding between them, for
/// accumulates alone. A complex number is added or multiplied. A value with a 32-bit index takes a
/// minimum or a maximum, which of equal values has the lower index. Both are swapped and read.
///
/// cbindgen:rename-all=QualifiedScreamingSnakeCase
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
#[non_exhaustive]
pub enum Element {
    Int8 = 0,
    Int16 = 1,
    Int32 = 2,
    Int64 = 3,
    Uint8 = 4,
    Uint16 = 5,
    Uint32 = 6,
    Uint64 = 7,
    Float32 = 8,
    Float64 = 9,
    Complex64 = 10,
    Complex128 = 11,
    Int16Index = 12,
    Int32Index = 13,
    Int64Index = 14,
    Float32Index = 15,
    Float64Index = 16,
    /// The value is C's long double, in 16 bytes.
    LongDoubleIndex = 17,
}

impl Element {
    pub(crate) const WIDEST: usize = 20;

    #[inline(always)]
    pub fn size(self) -> usize {
        [1, 2, 4, 8, 1, 2, 4, 8, 4, 8, 8, 16, 6, 8, 12, 8, 12, 20u8][self as usize].into()
    }

    #[inline(always)]
    pub fn is_float(self) -> bool {
        matches!(self, Self::Float32 | Self::Float64)
    }

    #[inline(always)]
    pub fn is_compound(self) -> bool {
        self as u32 >= Self::Complex64 as u32
    }
}

/// An operator on a type that it suits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Update {
    operator: Operator,
    element: Element,
}

impl Update {
    #[inline(always)]
    pub fn new(operator: Operator, element: Element) -> Result<Self> {
        use {Element::*, Operator::*};
        let fault = match (element, operator) {
            _ if (element as u32) < Float32 as u32 => None,
            (_, And | Or | Xor | LogicalAnd | LogicalOr | LogicalXor) => {
                Some("bitwise and logical operators are for integers alone")
            }
            (Float32 | Float64, _) | (_, Swap | Read) => None,
            (Complex64 | Complex128, Add | Multiply) => None,
            (Complex64 | Complex128, _) => {
                Some("a complex number has no order and is not compared")
            }
            (_, Min | Max) => None,
            _ => Some("a value with an index takes a minimum, a maximum, a swap or a read"),
        };
        fault.map_or(Ok(Self { operator, element }), |fault| Err(Error::invalid(fault)))
    }

    /// Returns the update, or an error if its element is too complex for an atomic.
    #[inline(always)]
    pub(crate) fn simple(self) -> Result<Self> {
        if self.element.is_compound() {
            return Err(Error::invalid("compound elements are for accumulates alone"));
        }
        Ok(self)
    }

    /// Makes an update from the numbers of an operator and an element.
    #[inline(always)]
    pub fn from_codes(operator: u32, element: u32) -> Result<Self> {
        use {Element::*, Operator::*};
        #[rustfmt::skip]
        const OPERATORS: [Operator; 13] = [
            Add, Multiply, Min, Max, Swap, Read, CompareSwap, And, Or, Xor, LogicalAnd, LogicalOr,
            LogicalXor,
        ];
        #[rustfmt::skip]
        const ELEMENTS: [Element; 18] = [
            Int8, Int16, Int32, Int64, Uint8, Uint16, Uint32, Uint64, Float32, Float64, Complex64,
            Complex128, Int16Index, Int32Index, Int64Index, Float32Index, Float64Index,
            LongDoubleIndex,
        ];
        match (OPERATORS.get(operator as usize), ELEMENTS.get(element as usize)) {
            (Some(&operator), Some(&element)) => Self::new(operator, element),
            _ => Err(Error::invalid("the operator or the element type is unknown")),
        }
    }

    #[inline(always)]
    pub fn operator(self) -> Operator {
        self.operator
    }

    #[inline(always)]
    pub fn element(self) -> Element {
        self.element
    }

    /// Returns the bytes of operands for so many of elements. An expected value follows its operand.
    #[inline(always)]
    pub(crate) fn operand_bytes(self, length: usize) -> usize {
        match self.operator {
            Operator::Read => 0,
            Operator::CompareSwap => 2 * length,
            _ => length,
        }
    }

    /// Whether so many bytes can be updated, in runs whose lengths have no other bits than `runs`.
    #[inline(always)]
    pub(crate) fn divides(self, length: usize, runs: usize) -> bool {
        (if self.element.is_compound() { length } else { runs }) % self.element.size() == 0
    }

    pub(crate) const fn sum(element: Element) -> Self {
        Self { operator: Operator::Add, element }
    }

    /// Updates elements that nothing else touches.
    pub(crate) fn apply(self, elements: &mut [u8], operands: &[u8]) {
        let size = self.element.size();
        let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &it| word << 8 | u64::from(it));
        let operand = |index: usize| operands.get(index * size..(index + 1) * size).unwrap_or(&[]);
        for (index, element) in elements.chunks_exact_mut(size).enumerate() {
            if self.element.is_compound() {
                self.combine_compound(element, operand(index));
            } else {
                let new =
                    self.combine(word(element), word(operand(index)), word(operand(index + 1)));
                element.copy_from_slice(&new.to_le_bytes()[..size]);
            }
        }
    }

    /// Like [`Self::combine`], for each of the short elements in a word.
    #[inline(always)]
    pub(crate) fn combine_all(self, old: u64, operands: u64) -> u64 {
        use Operator::*;
        let bits = 8 * self.element.size() as u32;
        let mask = u64::MAX >> (64 - bits);
        match self.operator {
            Swap | Read | And | Or | Xor => self.combine(old, operands, 0),
            Add if !self.element.is_float() => {
                // Without their top bits, no sum carries into the next.
                let tops = [0x8080_8080_8080_8080, 0x8000_8000_8000_8000, 0x8000_0000_8000_0000];
                let tops: u64 = tops[(bits / 16) as usize];
                ((old & !tops) + (operands & !tops)) ^ ((old ^ operands) & tops)
            }
            _ => (0..64).step_by(bits as usize).fold(0, |new, at| {
                new | (self.combine(old >> at & mask, operands >> at & mask, 0) & mask) << at
            }),
        }
    }

    /// Returns the element's new bits, of which those past its size mean nothing.
    #[inline(always)]
    pub(crate) fn combine(self, old: u64, operand: u64, expected: u64) -> u64 {
        use Operator::*;
        let single = |bits| f32::from_bits(bits as u32);
        let double = f64::from_bits;
        let is_less = |left: u64, right: u64| match self.element {
            Element::Float32 => single(left) < single(right),
            Element::Float64 => double(left) < double(right),
            Element::Uint8 | Element::Uint16 | Element::Uint32 | Element::Uint64 => left < right,
            signed => {
                let unused = 64 - 8 * signed.size();
                ((left << unused) as i64) < (right << unused) as i64
            }
        };
        let swap_if = |condition| if condition { operand } else { old };
        match (self.operator, self.element) {
            (Add, Element::Float32) => (single(old) + single(operand)).to_bits().into(),
            (Add, Element::Float64) => (double(old) + double(operand)).to_bits(),
            (Add, _) => old.wrapping_add(operand),
            (Multiply, Element::Float32) => (single(old) * single(operand)).to_bits().into(),
            (Multiply, Element::Float64) => (double(old) * double(operand)).to_bits(),
            (Multiply, _) => old.wrapping_mul(operand),
            // As in Open MPI and MPICH, the operand wins a tie of zeros, and where either is NaN.
            (Min, _) => swap_if(!is_less(old, operand)),
            (Max, _) => swap_if(!is_less(operand, old)),
            (Swap, _) => operand,
            (Read, _) => old,
            (CompareSwap, _) => swap_if(old == expected),
            (And, _) => old & operand,
            (Or, _) => old | operand,
            (Xor, _) => old ^ operand,
            (LogicalAnd, _) => (old != 0 && operand != 0).into(),
            (LogicalOr, _) => (old != 0 || operand != 0).into(),
            (LogicalXor, _) => ((old != 0) != (operand != 0)).into(),
        }
    }
}

#[test]
fn the_operand_wins_where_two_floats_have_no_order() {
    for operator in [Operator::Min, Operator::Max] {
        let update = Update::new(operator, Element::Float64).unwrap();
        for (old, operand) in [(1.0, f64::NAN), (f64::NAN, 1.0), (0.0, -0.0), (-0.0, 0.0f64)] {
            assert_eq!(update.combine(old.to_bits(), operand.to_bits(), 0), operand.to_bits());
        }
    }
}
