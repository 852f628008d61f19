//! What the collector has heard so far, and the numbering of the job's processes.

use std::collections::{BTreeMap, HashMap};

use super::records::{
    Body, Ending, Identity, Message, RankRecord, RankStart, Reading, Text, WorkerRecord,
};

/// A larger MPI_COMM_WORLD is taken for a damaged message.
const MOST_RANKS: u32 = 1 << 24;

pub struct Worker {
    pub name: Text,
    pub record: Option<WorkerRecord>,
}

pub struct Process {
    pub identity: Identity,
    /// Its world, as an index, once it has started MPI.
    world: Option<usize>,
    pub has_unknown_mpi: bool,
    pub record: Option<Box<RankRecord>>,
    /// These are from its start and its end. A process on the collector's clock has none.
    pub readings: [Option<Reading>; 2],
    pub workers: BTreeMap<String, Worker>,
}

/// One MPI_COMM_WORLD. A spawn makes another, and so does a script's second `mpirun`.
pub struct World {
    pub mpi: Text,
    key: Vec<Text>,
    /// Each rank's process, as an index.
    ranks: Vec<Option<usize>>,
}

#[derive(Default)]
pub struct Store {
    processes: Vec<Process>,
    indices: HashMap<String, usize>,
    pub worlds: Vec<World>,
    ended: usize,
}

/// A row of the report. The ranks of each world come in order, and then the processes without MPI.
pub struct Member<'a> {
    pub label: String,
    /// Its world's index, and its rank there.
    pub place: Option<(usize, usize)>,
    /// Nothing was heard of a rank that has none.
    pub process: Option<&'a Process>,
}

impl<'a> Member<'a> {
    pub fn record(&self) -> Option<&'a RankRecord> {
        self.process?.record.as_deref()
    }

    pub fn workers(&self) -> impl Iterator<Item = (&'a String, &'a Worker)> + use<'a> {
        self.process.into_iter().flat_map(|it| &it.workers)
    }

    pub fn worker_records(&self) -> impl Iterator<Item = &'a WorkerRecord> + use<'a> {
        self.workers().filter_map(|(_, it)| it.record.as_ref())
    }
}

/// Gives the row of a rank in the world of the member in `row`.
pub fn row_of_rank(members: &[Member], row: usize, rank: usize) -> Option<usize> {
    let (world, own) = members[row].place?;
    let found = row - own + rank;
    (members.get(found)?.place == Some((world, rank))).then_some(found)
}

impl Store {
    /// Some launchers give no key. A rank that is taken already then shows that a new job has begun.
    fn join_world(&mut self, process: usize, start: RankStart) {
        let RankStart { rank, size, mpi, job: key } = start;
        if rank >= size || size > MOST_RANKS {
            return;
        }
        let (rank, size) = (rank as usize, size as usize);
        let fits = |it: &World| it.key == key && it.ranks.len() == size && it.ranks[rank].is_none();
        let world = self.worlds.iter().rposition(fits).unwrap_or_else(|| {
            self.worlds.push(World { mpi, key, ranks: vec![None; size] });
            self.worlds.len() - 1
        });
        self.worlds[world].ranks[rank] = Some(process);
        self.processes[process].world = Some(world);
    }

    pub fn add(&mut self, Message { process: identity, reading, body }: Message) {
        let index = *self.indices.entry(identity.id.clone()).or_insert_with(|| {
            self.processes.push(Process {
                identity,
                world: None,
                has_unknown_mpi: false,
                record: None,
                readings: [None; 2],
                workers: BTreeMap::new(),
            });
            self.processes.len() - 1
        });
        let process = &mut self.processes[index];
        match body {
            Body::RankBegan(start) => {
                process.readings[0] = reading;
                self.join_world(index, start);
            }
            Body::RankEnded(record) if process.world.is_some() && process.record.is_none() => {
                process.readings[1] = reading;
                self.ended += usize::from(record.ending != Ending::Finalizing);
                process.record = Some(record);
            }
            Body::RankEnded(_) => {}
            Body::RankFinalized => {
                if let Some(record) =
                    process.record.as_mut().filter(|it| it.ending == Ending::Finalizing)
                {
                    record.ending = Ending::Finalize;
                    self.ended += 1;
                }
            }
            Body::UnknownMpi => process.has_unknown_mpi = true,
            Body::WorkerBegan { id, name } => {
                process.workers.insert(id, Worker { name, record: None });
            }
            Body::WorkerEnded(record) => {
                if let Some(worker) = process.workers.get_mut(&record.id) {
                    worker.record = Some(record);
                }
            }
        }
    }

    /// Whether every rank of every world has delivered its record, and left MPI.
    pub fn is_whole(&self) -> bool {
        self.ended == self.worlds.iter().map(|it| it.ranks.len()).sum::<usize>()
    }

    pub fn members(&self) -> Vec<Member<'_>> {
        let mut members = Vec::new();
        for (world, ranks) in self.worlds.iter().map(|it| &it.ranks).enumerate() {
            let job = if self.worlds.len() > 1 { format!("{}:", world + 1) } else { String::new() };
            members.extend(ranks.iter().enumerate().map(|(rank, index)| Member {
                label: format!("{job}{rank}"),
                place: Some((world, rank)),
                process: index.map(|index| &self.processes[index]),
            }));
        }
        let others = self.processes.iter().filter(|it| it.world.is_none()).enumerate();
        members.extend(others.map(|(number, process)| Member {
            label: format!("p{number}"),
            place: None,
            process: Some(process),
        }));
        members
    }
}
