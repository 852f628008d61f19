//! The arithmetic of elements that have two fields.

use super::{Element, Operator, Update};
use std::cmp::Ordering;

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    *bytes[at..].first_chunk().expect("the element has this field")
}

/// Orders two of C's long doubles, for which Rust has no type.
fn compare_long_doubles(left: [u8; 16], right: [u8; 16]) -> Option<Ordering> {
    if cfg!(target_arch = "powerpc64") {
        // The sum of two doubles, the greater first.
        let halves = |bytes: &[u8]| [0, 8].map(|at| f64::from_ne_bytes(field(bytes, at)));
        return halves(&left).partial_cmp(&halves(&right));
    }
    // A sign and a magnitude: x87's 80 bits, or IEEE's 128.
    let (unused, infinity) =
        if cfg!(target_arch = "x86_64") { (48, 0xffff << 111) } else { (0, 0x7fff << 112) };
    let rank = |bytes| {
        let bits = i128::from_ne_bytes(bytes) << unused;
        let magnitude = bits & i128::MAX;
        (magnitude <= infinity).then_some(if bits < 0 { -magnitude } else { magnitude })
    };
    Some(rank(left)?.cmp(&rank(right)?))
}

impl Update {
    /// Updates a compound element in place.
    pub(crate) fn combine_compound(self, element: &mut [u8], operand: &[u8]) {
        macro_rules! complex {
            ($part:ty) => {{
                const HALF: usize = size_of::<$part>();
                let parts = |bytes| [0, HALF].map(|at| <$part>::from_ne_bytes(field(bytes, at)));
                let ([a, b], [c, d]) = (parts(element), parts(operand));
                let new = match self.operator() {
                    Operator::Add => [a + c, b + d],
                    _ => [a * c - b * d, a * d + b * c],
                };
                element.copy_from_slice(new.map(<$part>::to_ne_bytes).as_flattened());
            }};
        }
        match (self.operator(), self.element()) {
            (Operator::Read, _) => {}
            (Operator::Swap, _) => element.copy_from_slice(operand),
            (_, Element::Complex64) => complex!(f32),
            (_, Element::Complex128) => complex!(f64),
            _ if self.prefers(operand, element) => element.copy_from_slice(operand),
            _ => {}
        }
    }

    /// Whether a minimum or a maximum of two pairs is the left one.
    fn prefers(self, left: &[u8], right: &[u8]) -> bool {
        macro_rules! compare {
            ($value:ty, $at:expr) => {
                <$value>::from_ne_bytes(field(left, $at))
                    .partial_cmp(&<$value>::from_ne_bytes(field(right, $at)))
            };
        }
        let order = match self.element() {
            Element::Int16Index => compare!(i16, 0),
            Element::Int32Index => compare!(i32, 0),
            Element::Int64Index => compare!(i64, 0),
            Element::Float32Index => compare!(f32, 0),
            Element::Float64Index => compare!(f64, 0),
            _ => compare_long_doubles(field(left, 0), field(right, 0)),
        };
        match order {
            Some(Ordering::Equal) => compare!(i32, left.len() - 4) == Some(Ordering::Less),
            Some(order) => order.is_lt() == (self.operator() == Operator::Min),
            None => false,
        }
    }
}
