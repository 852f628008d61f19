//! Groups of any size and placement run random collectives, against a plain model.
//!
//! Members start them at their own pace, sleep, exit once they are done, and sometimes die.

use super::fake::{Conditions, Dice, Faults, Network};
use super::memory::Layout;
use super::{CONFIG, for_seeds};
use crate::base::{Element, ErrorKind, Key, Operator, Reduction, Slice, Update};
use crate::protocol::{Collective, Config, GroupId, Parts};
use crate::transport::{Costs, Reach};
use crate::wire::group::Locality;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Barrier,
    Broadcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
}
use Kind::*;

const KINDS: [Kind; 11] = [
    Barrier,
    Broadcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
];
const UNTOUCHED: u8 = 0xa5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Arithmetic {
    Integers,
    /// The model knows only that all members must agree, and every run.
    Floats,
    /// So many maps make an element, and their order matters.
    Maps(usize),
}

/// One collective, as all its members know it.
#[derive(Clone, Copy, Debug)]
struct Plan {
    kind: Kind,
    group: usize,
    root: usize,
    count: usize,
    is_vector: bool,
    is_in_place: bool,
    arithmetic: Arithmetic,
    salt: usize,
}

/// One member's memory for a collective, and what must be there in the end.
struct Part {
    token: usize,
    result: Slice,
    expected: Option<Vec<u8>>,
}

fn filled(bytes: &[u8]) -> Slice {
    let slice = Slice::zeroed(bytes.len()).unwrap();
    slice.write(0, bytes.into());
    slice
}

impl Plan {
    fn new(dice: &Dice, size: usize, most_bytes: usize) -> Self {
        let kind = dice.pick(&KINDS);
        let arithmetic = match dice.below(8) {
            _ if (kind as u8) < Reduce as u8 => Arithmetic::Integers,
            0..3 => Arithmetic::Integers,
            3..5 => Arithmetic::Floats,
            5..7 => Arithmetic::Maps(dice.pick(&[1, 3])),
            _ => Arithmetic::Maps(if most_bytes / size > 4000 { 150 } else { 1 }),
        };
        let (root, salt) = (dice.below(size), dice.below(1 << 20));
        let (is_vector, is_in_place) = (dice.percent(50), dice.percent(30));
        let mut plan = Self {
            kind,
            group: dice.below(2),
            root,
            count: 0,
            is_vector,
            is_in_place,
            arithmetic,
            salt,
        };
        let has_blocks = matches!(kind, Gather | Scatter | Allgather | Alltoall | ReduceScatter);
        let most = (most_bytes / if has_blocks { size } else { 1 } / plan.element()).max(1);
        plan.count = dice.below(1 + most.min(dice.pick(&[2, 14, 300, 9000, usize::MAX])));
        plan
    }

    fn reduction(&self) -> Reduction {
        let sum = |element| Reduction::new(Update::new(Operator::Add, element).unwrap()).unwrap();
        match self.arithmetic {
            Arithmetic::Integers => sum(Element::Uint32),
            Arithmetic::Floats => sum(Element::Float32),
            Arithmetic::Maps(maps) => Reduction::composition(maps),
        }
    }

    fn element(&self) -> usize {
        self.reduction().size()
    }

    /// Returns the bytes that go from one member to another.
    fn length(&self, from: usize, to: usize) -> usize {
        let owner = match self.kind {
            Gather | Allgather => from,
            Scatter | ReduceScatter => to,
            Alltoall if self.is_in_place => from + to,
            Alltoall => from + 2 * to,
            _ => return self.count * self.element(),
        };
        let quarters = if self.is_vector { (owner + self.salt) % 5 } else { 4 };
        self.count * quarters / 4 * self.element()
    }

    fn block(&self, from: usize, to: usize) -> Vec<u8> {
        let to = if matches!(self.kind, Scatter | Alltoall | ReduceScatter) { to } else { 0 };
        let word = |index: usize| {
            let mixed = (index + 1 + (self.salt << 40) + (from << 20) + (to << 30))
                .wrapping_mul(0x9e37_79b9_7f4a_7c15);
            match (mixed >> 32) as u32 {
                bits if self.arithmetic == Arithmetic::Floats => (bits as f32 / 3.0).to_le_bytes(),
                bits => (bits | 1).to_le_bytes(),
            }
        };
        (0..self.length(from, to) / 4).flat_map(word).collect()
    }

    fn combined(&self, members: usize, to: usize) -> Option<Vec<u8>> {
        let (total, reduction) = (filled(&self.block(0, to)), self.reduction());
        for member in 1..members {
            reduction.combine(
                total.span(),
                (&self.block(member, to)).into(),
                total.window(0..total.len()),
            );
        }
        (self.arithmetic != Arithmetic::Floats).then(|| total.span().to_vec())
    }

    /// Returns a member's collective, its input, the place of its result, and what must come there.
    fn describe(&self, me: usize, size: usize) -> (Collective, Slice, Slice, Option<Vec<u8>>) {
        let (root, is_root) = (self.root, me == self.root);
        let inbound = || (0..size).flat_map(|from| self.block(from, me)).collect::<Vec<_>>();
        let outbound = || (0..size).flat_map(|to| self.block(me, to)).collect::<Vec<_>>();
        let (input, expected) = match self.kind {
            Barrier => (Vec::new(), Some(Vec::new())),
            Broadcast => (self.block(root, me), Some(self.block(root, me))),
            Gather if !is_root => (self.block(me, root), Some(Vec::new())),
            Gather | Allgather => (self.block(me, root), Some(inbound())),
            Scatter => (if is_root { outbound() } else { Vec::new() }, Some(self.block(root, me))),
            Alltoall => (outbound(), Some(inbound())),
            ReduceScatter => (outbound(), self.combined(size, me)),
            Reduce if !is_root => (self.block(me, me), Some(Vec::new())),
            Exscan if me == 0 => (self.block(me, me), Some(Vec::new())),
            Reduce | Allreduce => (self.block(me, me), self.combined(size, me)),
            Scan => (self.block(me, me), self.combined(me + 1, me)),
            Exscan => (self.block(me, me), self.combined(me, me)),
        };
        let length = expected.as_ref().map_or(self.length(me, me), Vec::len);
        let (mut send, mut receive) = (filled(&input), filled(&vec![UNTOUCHED; length]));
        let own = |start: usize| start..start + self.length(me, me);
        match self.kind {
            Broadcast if is_root => receive = send.clone(),
            _ if !self.is_in_place || length == 0 => {}
            Gather | Allgather => {
                send = receive.part(own((0..me).map(|from| self.length(from, me)).sum()));
                send.write(0, (&input).into());
            }
            Scatter if is_root => {
                receive = send.part(own((0..me).map(|to| self.length(me, to)).sum()))
            }
            Broadcast | Scatter => {}
            _ => receive = send.part(0..length),
        }
        let parts = |memory: &Slice, length: &dyn Fn(usize) -> usize| match self.is_vector {
            true if !is_root && matches!(self.kind, Gather | Scatter) => Parts::list(Vec::new()),
            true => Parts::split(memory.clone(), (0..size).map(length)).unwrap(),
            false => Parts::even(memory.clone(), length(0)),
        };
        let sent = || parts(&send, &|to| self.length(me, to));
        let received = || parts(&receive, &|from| self.length(from, me));
        let (from, into, reduction) = (send.clone(), receive.clone(), self.reduction());
        let collective = match self.kind {
            Barrier => Collective::barrier(),
            Broadcast => Collective::broadcast(into, root),
            Gather if self.is_vector => Collective::gatherv(from, received(), root),
            Gather => Collective::gather(from, into, root),
            Scatter if self.is_vector => Collective::scatterv(sent(), into, root),
            Scatter => Collective::scatter(from, into, root),
            Allgather => Collective::allgather(from, received()),
            Alltoall => Collective::alltoall(sent(), received()),
            Reduce => Collective::reduce(from, into, reduction, root),
            Allreduce => Collective::allreduce(from, into, reduction),
            ReduceScatter => Collective::reduce_scatter(sent(), into, reduction),
            Scan => Collective::scan(from, into, reduction),
            Exscan => Collective::exscan(from, into, reduction),
        };
        (collective, send, receive, expected)
    }
}

/// Deals the members out to hosts of uneven sizes, in blocks or in turn.
fn place(dice: &Dice, size: usize) -> Vec<Locality> {
    let hosts = dice.pick(&[1, 1, 2, 3, 5, 11, size]).clamp(size.div_ceil(100), size);
    let (is_cyclic, is_bound) = (dice.percent(40), dice.percent(50));
    let locality = |rank: usize| {
        let host = if is_cyclic {
            (rank + dice.below(8) / 7) % hosts
        } else {
            rank * (rank + size) / (2 * size) * hosts / size
        };
        let cache = if is_bound { 1 + rank as u32 / 3 % 24 } else { 0 };
        Locality {
            host: (if hosts > 1 && dice.percent(3) { 0 } else { host as u64 + 1 }).into(),
            node: cache.div_ceil(12).into(),
            cache: cache.into(),
            is_enrolled: dice.below(2) as u8,
        }
    };
    (0..size).map(locality).collect()
}

/// A member that dies without a word, when it has started a number of collectives in this range.
#[derive(Clone, Copy)]
struct Victim {
    node: usize,
    earliest: usize,
    latest: usize,
}

struct Job {
    network: Network,
    plans: Vec<Plan>,
    groups: Vec<[GroupId; 2]>,
    /// By member, in the order of the plans.
    parts: Vec<Vec<Part>>,
    is_asleep: Vec<bool>,
    /// Otherwise a member may destroy its worker as soon as it has finished.
    do_members_stay: bool,
}

impl Job {
    /// `seed` decides what the job does, and `timing` only when things happen.
    fn new(seed: u64, timing: u64, size: usize, plans: Vec<Plan>, faults: Faults) -> Self {
        let (dice, chance) = (Dice::new(seed), Dice::new(timing));
        let conditions = Conditions {
            costs: Costs { frame: chance.pick(&[256, 8192]), eager: 40_000, ..Costs::default() },
            queue_length: chance.pick(&[2, 64]),
            reach: chance.pick(&[Reach::None, Reach::Shared, Reach::Shared]),
            faults,
            lying: false,
        };
        let config = Config { always_single_copy: chance.percent(60), ..CONFIG };
        let network = Network::new(size, chance, conditions, config);
        *network.world.localities.borrow_mut() = place(&dice, size);
        let join = |node| {
            let members: Vec<_> = (0..size).map(|other| network.endpoint(node, other)).collect();
            [1, 2].map(|id| network.node(node).create_group(&members, Key::from(id)).unwrap())
        };
        let (groups, parts) =
            ((0..size).map(join).collect(), (0..size).map(|_| Vec::new()).collect());
        Self { network, plans, groups, parts, is_asleep: vec![false; size], do_members_stay: false }
    }

    fn put_on_one_host(&self) {
        self.network.world.localities.borrow_mut().iter_mut().for_each(|it| it.host = 1.into());
    }

    fn pending(&self, node: usize) -> usize {
        self.parts[node].iter().filter(|part| self.network.outcome(part.token).is_none()).count()
    }

    fn is_done(&self, node: usize) -> bool {
        self.parts[node].len() == self.plans.len() && self.pending(node) == 0
    }

    fn start_next(&mut self, node: usize) {
        let plan = self.plans[self.parts[node].len()];
        let (collective, send, result, expected) = plan.describe(node, self.parts.len());
        let token = self.network.memory(Vec::new(), Layout::Contiguous).block;
        self.network.world.readable.borrow_mut().insert(send.start() as u64, (token, send));
        let group = self.groups[node][plan.group];
        let mut engine = self.network.node(node);
        let started = (engine.try_start_short(group, &collective, token, || false))
            .unwrap_or_else(|| engine.start_collective(group, collective, token, 2));
        drop(engine);
        self.network.note(token, started);
        self.parts[node].push(Part { token, result, expected });
    }

    fn take_turn(&mut self, node: usize) {
        let world = self.network.world.clone();
        if self.is_asleep[node] && self.network.is_quiet(node) {
            return;
        }
        self.is_asleep[node] = false;
        let (started, pending) = (self.parts[node].len(), self.pending(node));
        if started < self.plans.len() && (pending == 0 || pending < 4 && world.dice.percent(10)) {
            self.start_next(node);
        } else if self.is_done(node) && !self.do_members_stay && world.dice.percent(10) {
            self.network.kill(node);
        } else if !self.network.node(node).progress() && world.dice.percent(30) {
            let mut engine = self.network.node(node);
            engine.arm_collectives();
            engine.transports.hurry();
            self.is_asleep[node] =
                !engine.progress() && !engine.has_timers() && !engine.has_deferred();
            drop(engine);
            self.is_asleep[node] &= self.pending(node) > 0;
        }
    }

    fn run(&mut self, victim: Option<Victim>) {
        let world = self.network.world.clone();
        for _ in 0..200_000 {
            world.woken.take().into_iter().for_each(|node| self.is_asleep[node] = false);
            let living: Vec<_> = self.network.living().collect();
            if living.iter().all(|&node| self.is_done(node)) {
                return;
            }
            let is_stuck = |&node: &usize| self.is_asleep[node] && self.network.is_quiet(node);
            assert!(
                !living.iter().all(is_stuck) || victim.is_some_and(|it| !world.is_dead(it.node)),
                "all members sleep"
            );
            for node in living {
                let started = self.parts[node].len();
                let is_due = |it: Victim| {
                    started == it.latest || started >= it.earliest && world.dice.percent(30)
                };
                if victim.is_some_and(|it| it.node == node && is_due(it)) {
                    world.dead.borrow_mut().insert(node);
                } else if world.dice.percent(70) {
                    self.take_turn(node);
                }
            }
        }
        panic!("the job does not end: {:?}", self.plans);
    }

    /// Checks every result that was reported as good, and returns them all.
    fn check(&self, victim: Option<usize>) -> Vec<Vec<Vec<u8>>> {
        let results = |(node, parts): (usize, &Vec<Part>)| {
            let result = |(part, plan): (&Part, &Plan)| {
                let found = part.result.span().to_vec();
                match self.network.outcome(part.token).map(|outcome| outcome.error) {
                    Some(None) => {
                        let is_right = part.expected.as_ref().is_none_or(|it| *it == found);
                        assert!(
                            is_right,
                            "member {node} of {} has a wrong result of {plan:?}",
                            self.parts.len()
                        );
                    }
                    _ if victim == Some(node) => {}
                    error => assert!(
                        victim.is_some() && error == Some(Some(ErrorKind::PeerLost)),
                        "member {node} ended {plan:?} with {error:?}"
                    ),
                }
                found
            };
            parts.iter().zip(&self.plans).map(result).collect()
        };
        self.parts.iter().enumerate().map(results).collect()
    }
}

const FAULTS: Faults =
    Faults { no_room: 5, delay: 3, refused_copy: 10, refused_registration: 0, no_memory: 0 };

fn random_job(seed: u64) -> (usize, Vec<Plan>) {
    let dice = Dice::new(!seed);
    let size = dice.pick(&[1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 13, 18, 37]);
    let most_bytes = if size > 9 { 60_000 } else { dice.pick(&[100_000, 700_000]) };
    (size, (0..12).map(|_| Plan::new(&dice, size, most_bytes)).collect())
}

fn assert_members_agree(plans: &[Plan], results: &[Vec<Vec<u8>>]) {
    for (index, plan) in plans.iter().enumerate().filter(|(_, plan)| plan.kind == Allreduce) {
        assert!(results.iter().all(|it| it[index] == results[0][index]), "{plan:?} differs");
    }
}

#[test]
fn every_collective_matches_the_model_and_has_the_same_bits_whatever_the_timing() {
    for_seeds(super::seeds(60), |seed| {
        let (size, plans) = random_job(seed);
        let [first, second] = [1, 2].map(|timing| {
            let mut job = Job::new(seed, seed << 8 | timing, size, plans.clone(), FAULTS);
            job.run(None);
            job.check(None)
        });
        assert_members_agree(&plans, &first);
        assert!(first == second, "a result depends on timing");
    });
}

#[test]
fn a_host_that_cannot_share_a_segment_uses_messages() {
    for_seeds(super::seeds(15), |seed| {
        let (size, plans) = random_job(seed);
        let mut job =
            Job::new(seed, seed, size, plans, Faults { refused_registration: 20, ..FAULTS });
        job.run(None);
        assert_members_agree(&job.plans, &job.check(None));
    });
}

/// Ends a job with a barrier on each group, which the victim never starts.
fn lose_a_member(seed: u64, size: usize, mut plans: Vec<Plan>) {
    let dice = Dice::new(seed);
    let (victim, last) = (dice.below(size), dice.below(plans.len() + 1));
    let (common, barrier) = (plans.len(), Plan { kind: Barrier, ..plans[0] });
    plans.extend([0, 1].map(|group| Plan { group, ..barrier }));
    let mut job = Job::new(seed, seed, size, plans, FAULTS);
    job.run(Some(Victim { node: victim, earliest: last, latest: common }));
    job.check(Some(victim));
    for (_, parts) in job.parts.iter().enumerate().filter(|&(node, _)| node != victim) {
        for part in &parts[common..] {
            assert_eq!(job.network.outcome(part.token).unwrap().error, Some(ErrorKind::PeerLost));
        }
    }
}

#[test]
fn a_dead_member_fails_all_the_others_and_gives_no_wrong_result() {
    for_seeds(super::seeds(60), |seed| {
        let (size, plans) = random_job(seed);
        lose_a_member(seed, size, plans);
    });
}

#[test]
fn a_thousand_members_run_every_collective_and_lose_one() {
    let dice = Dice::new(1);
    let plan = |&kind| {
        let is_vector = matches!(kind, Gather | Allgather) && dice.percent(50);
        Plan {
            kind,
            group: 0,
            count: 1,
            is_vector,
            arithmetic: Arithmetic::Floats,
            ..Plan::new(&dice, 1024, 4)
        }
    };
    let plans: Vec<_> = KINDS.iter().rev().map(plan).collect();
    let mut job = Job::new(1, 1, 1024, plans.clone(), FAULTS);
    job.run(None);
    assert_members_agree(&plans, &job.check(None));
    drop(job);
    lose_a_member(2, 1024, plans[..2].into());
}

#[test]
fn members_that_disagree_get_an_error() {
    let (any, arithmetic) = (Plan::new(&Dice::new(1), 3, 4), Arithmetic::Floats);
    let plan = Plan { kind: Allreduce, group: 0, count: 5, is_vector: false, arithmetic, ..any };
    for other in [Plan { count: 6, ..plan }, Plan { kind: Alltoall, ..plan }] {
        let mut job = Job::new(0, 0, 3, vec![other], Faults::default());
        job.put_on_one_host();
        job.start_next(1);
        job.plans = vec![plan];
        job.run(None);
        for parts in &job.parts {
            let error = job.network.outcome(parts[0].token).unwrap().error;
            assert_eq!(error, Some(ErrorKind::InvalidArgument));
        }
    }
}

/// Runs a job on one host while `disturb` meddles with it, and then ends all members but one. That
/// one's collectives must end, with whatever result.
fn outlast(seed: u64, mut disturb: impl FnMut(&mut Job, &Dice)) {
    let ((size, plans), dice) = (random_job(seed), Dice::new(seed));
    let mut job = Job::new(seed, seed, size, plans, FAULTS);
    job.put_on_one_host();
    job.do_members_stay = true;
    for _ in 0..300 * size {
        job.is_asleep.fill(false);
        job.take_turn(dice.below(size));
        disturb(&mut job, &dice);
    }
    let last = dice.below(size);
    (0..size).filter(|&node| node != last).for_each(|node| job.network.kill(node));
    job.run(None);
}

#[test]
fn no_damage_to_a_segment_causes_a_panic_or_outlasts_the_other_members() {
    // With seed 3762, a member that only receives is told of billions of rounds by one that then dies.
    for_seeds(super::seeds(100).chain([3762]), |seed| {
        outlast(seed, |job, dice| {
            let segments = job.network.world.segments.borrow();
            let Some(Some(segment)) = segments.get(dice.below(2)) else { return };
            // The words of a slot are its round, its label and its data. Most choices are a label.
            let (member, line) = (1 + dice.below(job.parts.len()), dice.below(9));
            let word = dice.pick(&[1, 1, 1, 1, 1, 1, 2, 3, dice.below(8)]);
            let at = if dice.below(2000) == 0 { 0 } else { member * 1024 + line * 64 + word * 8 };
            let Some(old) = segment.span().part(at..at + 8).load::<u64>() else { return };
            let new = dice.pick(&[old ^ 1 << dice.below(8), old ^ 1 << dice.below(64), !0]);
            if dice.percent(20) {
                segment.write(at, (&new.to_ne_bytes()).into());
            }
        })
    });
}

#[test]
fn a_member_that_claims_endless_rounds_fails_the_group() {
    let any = Plan::new(&Dice::new(1), 2, 4);
    let plan = Plan { kind: Scatter, group: 0, root: 0, count: 5, is_vector: false, ..any };
    let mut job = Job::new(0, 0, 2, vec![plan], Faults::default());
    job.put_on_one_host();
    job.do_members_stay = true;
    job.run(None);
    job.plans.push(plan);
    while !job.is_done(0) {
        job.is_asleep.fill(false);
        job.take_turn(0);
    }
    // Every slot of the root's now has the last possible round, and a block of 2^52 bytes.
    for segment in job.network.world.segments.borrow().iter().flatten() {
        for at in (0..8).map(|line| 1024 + line * 64) {
            let label: u64 = segment.span().part(at + 8..at + 16).load().unwrap();
            segment.write(at, (&[0xff; 8]).into());
            segment.write(at + 8, (&(label | 1 << 60).to_ne_bytes()).into());
        }
    }
    job.run(None);
    let error = job.network.outcome(job.parts[1][1].token).unwrap().error;
    assert_eq!(error, Some(ErrorKind::InvalidArgument));
}

#[test]
fn no_disagreement_causes_a_panic_or_outlasts_the_other_members() {
    for_seeds(super::seeds(60), |seed| {
        outlast(seed, |job, dice| {
            let (index, size) = (dice.below(job.plans.len()), job.parts.len());
            let (plan, other) = (job.plans[index], Plan::new(dice, size, 100_000));
            job.plans[index] = match dice.below(60) {
                0 => Plan { group: plan.group, ..other },
                1 => Plan { root: other.root, ..plan },
                2 => Plan { is_vector: !plan.is_vector, ..plan },
                3 => Plan { count: dice.below(plan.count + 2), ..plan },
                _ => plan,
            };
        })
    });
}

#[test]
fn groups_leave_nothing_behind() {
    let (size, plans) = (5, random_job(3).1.into_iter().map(|it| Plan { root: 4, ..it }).collect());
    let mut job = Job::new(3, 3, size, plans, FAULTS);
    job.do_members_stay = true;
    job.run(None);
    for node in 0..size {
        let mut engine = job.network.node(node);
        job.groups[node].into_iter().for_each(|group| engine.destroy_group(group).unwrap());
        assert!(engine.coll.is_empty() && engine.state.tags.is_idle() && !engine.has_steps());
    }
    assert_eq!(job.network.world.segments.borrow().iter().flatten().count(), 0);
}
