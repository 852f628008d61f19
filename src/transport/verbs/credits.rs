//! Credits, which keep a peer from sending more frames than the shared receive queue has buffers for.
//!
//! A frame that finds no buffer is answered with "receiver not ready", and its sender then stands
//! still for most of a millisecond. So each peer gets a window of frames, and every frame says how
//! many its sender has taken. Where no frame goes back, an empty one does, once half a window is owed.

/// A port's first peer gets the largest window, and each later one a share of what is left. With so
/// many peers that the least windows do not fit, a sender may still meet a receiver that is not ready.
pub fn window_for(ungranted: u32) -> u16 {
    (ungranted / 8).clamp(32, 256) as u16
}

/// One connection's counts of frames. On the wire they wrap at 32 bits.
#[derive(Default)]
pub struct Credits {
    pub received: u64,
    /// The peer has been told that so many were received.
    announced: u32,
    /// The peer may send so many beyond that.
    granted: u32,
    /// The peer has said that it received so many, and this side may send `window` more.
    taken: u32,
    window: u32,
}

impl Credits {
    pub fn open(&mut self, granted: u16, window: u16) {
        (self.granted, self.window) = (granted.into(), window.max(1).into());
    }

    /// Whether another frame may follow the `sent` that have gone.
    #[inline(always)]
    pub fn allow(&self, sent: u64) -> bool {
        (sent as u32).wrapping_sub(self.taken) < self.window
    }

    /// Counts a frame that says that the peer has `taken` so many.
    #[inline(always)]
    pub fn receive(&mut self, taken: u32) {
        self.received += 1;
        self.taken = taken;
    }

    #[inline(always)]
    pub fn are_owed(&self) -> bool {
        (self.received as u32).wrapping_sub(self.announced) >= self.granted / 2
    }

    /// Gives the count for a frame that is about to leave.
    #[inline(always)]
    pub fn announce(&mut self) -> u32 {
        self.announced = self.received as u32;
        self.announced
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_window_is_always_answered_and_the_counts_may_wrap() {
        let start = u64::from(u32::MAX) - 100;
        let at_start = || Credits {
            received: start,
            announced: start as u32,
            taken: start as u32,
            granted: 32,
            window: 32,
        };
        let (mut sender, mut receiver, mut sent) = (at_start(), at_start(), start);
        for round in 1..=10 {
            while sender.allow(sent) {
                sent += 1;
                receiver.receive(sender.announce());
            }
            assert_eq!((sent - start, receiver.are_owed()), (32 * round, true));
            sender.receive(receiver.announce());
            assert!(!receiver.are_owed() && !sender.are_owed());
        }
    }
}
