//! Finds receives that an unexpected message would match but for its tag, communicator or sender.

use super::job::{Job, Node};
use super::labels::on;
use super::model::{Message, Operation, Snapshot};

/// So many of a thread's receives are compared with its unexpected messages.
const MOST_RECEIVES: usize = 64;

/// The likeliest mistake comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Difference {
    Tag,
    Communicator,
    Sender,
}

/// An MPI on UCX packs the sender into the middle of a tag, and its own tag into one end. So these are
/// the bits in which two such tags differ where the same rank has sent another tag.
const PACKED_TAGS: [u64; 2] = [(1 << 20) - 1, !0 << 40];

fn only_difference(wanted: &Message, came: &Message) -> Option<Difference> {
    let tag = wanted.tag.is_some() && wanted.tag != came.tag;
    let sender = wanted.peer.is_some() && wanted.peer != came.peer;
    let differing = wanted.key.unwrap_or(0) ^ came.key.unwrap_or(0);
    let is_packed = wanted.is_masked || wanted.key.is_some_and(|key| key >> 32 != 0);
    let is_far = is_packed && PACKED_TAGS.iter().all(|bits| differing & !bits != 0);
    match (tag, wanted.context != came.context, sender) {
        _ if wanted.is_internal || came.is_internal || is_far => None,
        (true, false, false) => Some(Difference::Tag),
        (false, true, false) => Some(Difference::Communicator),
        (false, false, true) => Some(Difference::Sender),
        _ => None,
    }
}

fn explain(job: &Job, wanted: &Message, came: &Message, difference: Difference) -> String {
    let tag = |it: &Message| it.tag.as_ref().map_or("any tag".into(), |tag| format!("tag {tag}"));
    let sender = |it: &Message| it.peer.as_ref().map_or("anyone".into(), |it| job.label_peer(it));
    let which = match wanted.peer == came.peer {
        true => "which".into(),
        false => format!("and {}", sender(came)),
    };
    let place = |it: &Message| match difference {
        Difference::Communicator if wanted.communicator != came.communicator => {
            on(&it.communicator)
        }
        Difference::Communicator if it == came => " on another communicator".into(),
        _ => String::new(),
    };
    let (wish, fact) = (place(wanted), place(came));
    format!("{} from {}{wish}, {which} has sent {}{fact}", tag(wanted), sender(wanted), tag(came))
}

/// Gives one sentence at most for each thread.
pub fn find(job: &Job, blockers: &[Option<Node>]) -> Vec<String> {
    let of_thread = |(node, thread): (Node, &Snapshot)| {
        let receives = thread.suspects().filter_map(|operation| match operation {
            Operation::Receive(it) | Operation::Probe(it) if !it.is_moving => Some(it),
            _ => None,
        });
        let pairs = receives.take(MOST_RECEIVES).flat_map(|wanted| {
            job.processes[node].operations().filter_map(move |it| match &it.operation {
                Operation::Unexpected(came) => Some((only_difference(wanted, came)?, wanted, came)),
                _ => None,
            })
        });
        // A rank that receives from each peer in turn has others' messages waiting as a matter of course.
        let pairs = pairs.filter(|it| it.0 != Difference::Sender || blockers[node].is_some());
        let (difference, wanted, came) = pairs.min_by_key(|it| it.0)?;
        Some(format!("{} wants {}", job.label(node), explain(job, wanted, came, difference)))
    };
    job.stalled().filter_map(of_thread).collect()
}
