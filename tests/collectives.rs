//! Groups through the safe API, with a thread for each member.

mod common;

use common::{kind, limited, worker};
use tagwire::Collective::*;
use tagwire::{Collective, ErrorKind, Group, Operator};

const SIZE: usize = 3;
const ADD: Operator = Operator::Add;

fn on_each_member(test: fn(&Group)) {
    for transports in ["self,shm,cma", "self,tcp"] {
        limited(move || {
            let settings = [("transports", transports), ("devices", "lo")];
            let workers = [(); SIZE].map(|()| worker(&settings));
            std::thread::scope(|scope| {
                for own in &workers {
                    let endpoints = workers.each_ref().map(|it| own.connect(it.address()).unwrap());
                    let group = own.group(&endpoints.each_ref().map(|it| it.id()), 1).unwrap();
                    scope.spawn(move || test(&group));
                }
            });
        });
    }
}

fn result(group: &Group, collective: Collective, input: &[i32], length: usize) -> Vec<i32> {
    let mut output = vec![-1; length];
    group.run(collective, input, &mut output).unwrap();
    output
}

#[test]
fn blocks_go_where_they_should() {
    on_each_member(|group| {
        let (rank, own) = (group.rank(), group.rank() as i32);
        let mut word = [own];
        group.run(Broadcast { root: 2 }, &[], &mut word).unwrap();
        assert_eq!(word, [2]);
        let counts = Some(&[0, 1, 2][..]);
        assert_eq!(result(group, Allgather { counts: None }, &[own], SIZE), [0, 1, 2]);
        assert_eq!(result(group, Allgather { counts }, &vec![own; rank], 3), [1, 2, 2]);
        let gathered = result(group, Gather { root: 1, counts }, &vec![own; rank], 3);
        assert_eq!(gathered, if rank == 1 { [1, 2, 2] } else { [-1; 3] });
        assert_eq!(result(group, Scatter { root: 0, counts: None }, &[5, 6, 7], 1), [5 + own]);
        let sent = [0, 1, 2].map(|to| 10 * own + to);
        let received = result(group, Alltoall { counts: None }, &sent, SIZE);
        assert_eq!(received, [0, 1, 2].map(|from| 10 * from + own));
        group.barrier().unwrap();
    });
}

#[test]
fn elements_are_combined() {
    on_each_member(|group| {
        let (rank, own) = (group.rank(), group.rank() as i32 + 1);
        assert_eq!(result(group, Allreduce { operator: Operator::Max }, &[own, -own], 2), [3, -1]);
        let reduced = result(group, Reduce { operator: ADD, root: 2 }, &[own], 1);
        assert_eq!(reduced, [[-1, -1, 6][rank]]);
        assert_eq!(result(group, Scan { operator: ADD }, &[own], 1), [[1, 3, 6][rank]]);
        assert_eq!(result(group, Exscan { operator: ADD }, &[own], 1), [[-1, 1, 3][rank]]);
        let scatter = ReduceScatter { operator: ADD, counts: None };
        assert_eq!(result(group, scatter, &[own, 2 * own, 3 * own], 1), [6 * own]);
        group.barrier().unwrap();
    });
}

#[test]
fn a_dropped_request_goes_on_and_bad_input_changes_nothing() {
    on_each_member(|group| {
        let (sum, length) = (Allreduce { operator: ADD }, 100_000);
        assert_eq!(kind(group.run(sum, &[1, 2], &mut [0])), ErrorKind::InvalidArgument);
        let and = Allreduce { operator: Operator::And };
        assert_eq!(kind(group.run(and, &[1.0], &mut [0.0])), ErrorKind::InvalidArgument);
        drop(group.start(sum, vec![1u64; length], vec![0; length]));
        let done = group.start(sum, vec![0.5; length], vec![0.0; length]).finish().unwrap();
        done.result.unwrap();
        assert!(done.data.output.iter().all(|&it| it == 1.5));
        group.barrier().unwrap();
    });
}
