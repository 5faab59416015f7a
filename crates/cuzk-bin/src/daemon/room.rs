//! The limit on the bytes of requests, from the start of their upload to the end of their job.

use std::sync::Arc;

use cuzk_sched::Class;
use parking_lot::Mutex;

use crate::config::Size;

/// What a request counts for at least, which bounds the number of small ones.
const MIN_BYTES: u64 = 1 << 16;

/// A request found no room.
#[derive(Debug, thiserror::Error)]
#[error(
    "the queue is full: it holds {queued}, this request has {size}, and its kind may fill {share} \
     of daemon.max_queued"
)]
pub(super) struct Full {
    queued: Size,
    size: Size,
    share: Size,
}

/// The bytes that each class holds.
type Held = Arc<Mutex<[u64; Class::ALL.len()]>>;

/// The bytes of all requests.
pub(super) struct Space {
    held: Held,
    limit: u64,
}

/// One request's part of the [`Space`], which is given back when this is dropped.
pub(super) struct Room {
    held: Held,
    pub class: Class,
    bytes: u64,
}

impl Space {
    pub fn new(limit: u64) -> Self {
        Self { held: Held::default(), limit }
    }

    pub fn used(&self) -> u64 {
        self.held.lock().iter().sum()
    }

    /// Each class leaves room for those above it, and can always have one request.
    pub fn reserve(&self, class: Class, bytes: u64) -> Result<Room, Full> {
        let (mut held, bytes) = (self.held.lock(), bytes.max(MIN_BYTES));
        // What a lower class's one request has beyond its share is not held against this class.
        let counted = Class::ALL.into_iter().rev().fold(0, |sum, other| {
            let sum = sum + held[other as usize];
            if other > class { sum.min(self.share(other)) } else { sum }
        });
        if counted + bytes > self.share(class) && held[class as usize] > 0 {
            let (queued, share) = (Size(held.iter().sum()), Size(self.share(class)));
            return Err(Full { queued, size: Size(bytes), share });
        }
        held[class as usize] += bytes;
        Ok(Room { held: self.held.clone(), class, bytes })
    }

    fn share(&self, class: Class) -> u64 {
        let sixteenths = match class {
            Class::Urgent => 16,
            Class::Deadline => 15,
            Class::Bulk => 12,
        };
        self.limit / 16 * sixteenths
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.held.lock()[self.class as usize] -= self.bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn sealing_leaves_room_for_both_kinds_of_post_however_large_it_is() {
        for (sealing, fits) in [(MIB, 12), (99 * MIB, 1)] {
            let space = Space::new(16 * MIB);
            let fill = |class, bytes| -> Vec<_> {
                (0..99).map_while(|_| space.reserve(class, bytes).ok()).collect()
            };
            let rooms =
                [fill(Class::Bulk, sealing), fill(Class::Deadline, MIB), fill(Class::Urgent, 1)];
            assert_eq!(rooms.each_ref().map(Vec::len), [fits, 3, 16]);
            drop(rooms);
            assert_eq!(space.used(), 0);
        }
    }
}
