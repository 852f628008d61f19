//! The credits for eager sends to one peer, which are also the only gate of the fast path.
//!
//! A sender gives itself credits, and when they are spent it reads the peer's frames to look for a
//! throttle before it renews them. Every reason to keep sends off the fast path is a [`Hold`].
//! Placing one zeroes the credits, and nothing adds to them while any is in place, so the fast path
//! tests the credits alone.

/// How many bytes may be sent eagerly between two looks for a throttle.
const FULL: usize = 512 << 10;
/// What a message costs beyond its length. It is no less than the receiver's queue entry.
const MESSAGE_COST: usize = 160;

/// A reason why a new send may not go straight out.
#[derive(Clone, Copy)]
pub enum Hold {
    /// The peer is past its budget, and wants no data before it has a receive for it.
    Throttle,
    /// Earlier sends wait to leave.
    Backlog,
    /// The next send must start a message fence.
    FenceRequest,
    /// RMA operations must take effect first.
    Fence,
    /// The connection is being closed.
    Close,
}

#[derive(Default)]
pub struct Credits {
    available: usize,
    /// Each hold that is in place has a bit here.
    holds: u8,
}

impl Credits {
    pub fn hold(&mut self, hold: Hold) {
        self.holds |= 1 << hold as u8;
        self.available = 0;
    }

    pub fn release(&mut self, hold: Hold) {
        self.holds &= !(1 << hold as u8);
    }

    pub fn is_held(&self, hold: Hold) -> bool {
        self.holds & 1 << hold as u8 != 0
    }

    pub fn cover(&self, length: usize) -> bool {
        self.available >= length + MESSAGE_COST
    }

    /// Pays for a message if the credits cover it.
    #[inline(always)]
    pub fn try_spend(&mut self, length: usize) -> bool {
        let Some(left) = self.available.checked_sub(length + MESSAGE_COST) else { return false };
        self.available = left;
        true
    }

    /// Pays for a message that has left, as far as the credits go.
    pub fn spend(&mut self, length: usize) {
        self.available = self.available.saturating_sub(length + MESSAGE_COST);
    }

    /// Takes back the payment for a message that could not leave.
    #[inline(always)]
    pub fn refund(&mut self, length: usize) {
        if self.holds == 0 {
            self.available += length + MESSAGE_COST;
        }
    }

    pub fn renew(&mut self) {
        if self.holds == 0 {
            self.available = FULL;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_can_be_spent_until_every_hold_is_released() {
        let mut credits = Credits::default();
        credits.renew();
        assert!(credits.try_spend(8));
        for hold in [Hold::Throttle, Hold::Fence] {
            credits.hold(hold);
        }
        for hold in [Hold::Throttle, Hold::Fence] {
            credits.refund(8);
            credits.renew();
            assert!(!credits.try_spend(0));
            credits.release(hold);
        }
        credits.renew();
        assert!(credits.try_spend(FULL - MESSAGE_COST) && !credits.try_spend(0));
    }
}
