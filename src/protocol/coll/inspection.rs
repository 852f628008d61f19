//! Lists a worker's groups and their pending collectives.

use super::group::Collectives;
use super::outline::Outline;
use super::step::Step;
use crate::base::{Key, PeerId};
use crate::wire::group::Context;
use std::hash::{Hash, Hasher};

pub struct ListedGroup<'a, T> {
    /// The caller chose the id, and the context is the same on all members.
    pub id: Key,
    pub context: Context,
    pub members: &'a [PeerId],
    pub rank: usize,
    pub started: u64,
    /// These are the last that were started.
    pub pending: Vec<(Outline, T)>,
}

impl<S, T: Copy> Collectives<S, T> {
    pub fn list(&self) -> impl Iterator<Item = ListedGroup<'_, T>> {
        self.groups.iter().map(|(_, group)| ListedGroup {
            id: group.id,
            context: group.context,
            members: &group.members,
            rank: group.rank,
            started: group.started,
            pending: group.queue.iter().map(|it| (it.outline, it.token)).collect(),
        })
    }

    /// Hashes how far each group has come.
    pub fn hash_positions(&self, hasher: &mut impl Hasher) {
        for (_, group) in self.groups.iter() {
            let (queue, steps, receives) = (&group.queue, &group.steps, &group.receives);
            (group.started, queue.len(), steps.len(), receives.len(), group.transfers).hash(hasher);
            if let Some(Step::OnTeam { cursor, .. }) = steps.front() {
                (cursor.written, cursor.read).hash(hasher);
            }
        }
        self.inbox.values().map(|messages| messages.len()).sum::<usize>().hash(hasher);
    }
}
