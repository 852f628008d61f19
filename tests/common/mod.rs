//! Workers in one process, which reach each other as those of two would.
#![allow(dead_code, reason = "each test file uses a part")]

use std::sync::mpsc::{RecvTimeoutError, TryRecvError, channel};
use std::time::{Duration, Instant};
use tagwire::*;

pub const LIMIT: Duration = Duration::from_secs(60);
/// A length for each protocol: beside the head, one frame, eager pieces, and rendezvous.
pub const LENGTHS: [usize; 4] = [8, 1000, 20_000, LARGE];
pub const LARGE: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Path {
    Own,
    Shm,
    Cma,
    Tcp,
}

pub const PATHS: [Path; 4] = [Path::Own, Path::Shm, Path::Cma, Path::Tcp];

/// Fails a test that hangs. Waits inside need no limit, which would hide a lost wake-up.
pub fn limited(test: impl FnOnce() + Send + 'static) {
    let (alive, ended) = channel::<()>();
    let thread = std::thread::spawn(move || {
        let _alive = alive;
        test()
    });
    assert_eq!(ended.recv_timeout(LIMIT), Err(RecvTimeoutError::Disconnected), "the test hangs");
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

pub fn on_each(paths: &'static [Path], test: impl Fn(Pair) + Send + 'static) {
    limited(move || paths.iter().for_each(|&path| test(Pair::new(path, &[]))));
}

pub fn worker(settings: &[(&str, &str)]) -> Worker {
    let mut all = Settings::default();
    for (name, value) in settings {
        all.set(name, value).unwrap();
    }
    Context::new(all).worker().unwrap()
}

/// Has no short period, so that misplaced bytes show.
pub fn pattern(length: usize) -> Vec<u8> {
    (0..length as u64)
        .map(|at| ((at + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8)
        .collect()
}

pub fn kind<T: std::fmt::Debug>(result: Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}

pub fn drive(workers: &[&Worker], mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + LIMIT;
    while !done() {
        assert!(Instant::now() < deadline, "progress does not get there");
        for worker in workers {
            worker.progress().unwrap();
        }
    }
}

pub struct Pair {
    pub sender: Worker,
    pub receiver: Worker,
    /// The sender's endpoint, and the receiver's.
    pub to: Endpoint,
    pub from: Endpoint,
}

impl Pair {
    /// Connects both ways, and checks that the path is the one asked for.
    pub fn new(path: Path, settings: &[(&str, &str)]) -> Self {
        let (transports, name) = match path {
            Path::Own => ("self", "self "),
            Path::Shm => ("shm", "shm "),
            Path::Cma => ("shm,cma", "shm+cma "),
            Path::Tcp => ("tcp,self", "tcp "),
        };
        println!("on {path:?} with {settings:?}");
        let settings = [settings, &[("transports", transports), ("devices", "lo")]].concat();
        let sender = worker(&settings);
        let receiver = if path == Path::Own { sender.clone() } else { worker(&settings) };
        let to = sender.connect(receiver.address()).unwrap();
        let from = receiver.connect(sender.address()).unwrap();
        let pair = Self { sender, receiver, to, from };
        pair.settle();
        for endpoint in [&pair.to, &pair.from] {
            let found = endpoint.path().unwrap();
            assert!(found.starts_with(name), "{found}");
        }
        pair
    }

    pub fn send<D: Layout>(&self, key: u64, data: D) -> Request<D> {
        self.sender.start_send(self.to.id(), key, data)
    }

    pub fn receive<D: Layout>(&self, key: u64, data: D) -> Request<D> {
        self.receiver.start_receive(Selector::key(key).from(self.from.id()), data)
    }

    pub fn drive(&self, done: impl FnMut() -> bool) {
        drive(&[&self.sender, &self.receiver], done);
    }

    pub fn finish<D>(&self, request: Request<D>) -> Completion<D> {
        self.drive(|| request.is_complete());
        request.finish().unwrap()
    }

    /// Makes a round trip behind all that was sent before.
    pub fn settle(&self) {
        let receive = self.receive(u64::MAX, vec![0u8; 0]);
        let send = self.sender.start_send_synchronous(self.to.id(), u64::MAX, vec![0u8; 0]);
        self.finish(receive).result.unwrap();
        self.finish(send).result.unwrap();
    }
}

/// Insists on being used once, front to back, and fails on reaching `fail_at`.
#[derive(Debug)]
pub struct Tape {
    pub bytes: Vec<u8>,
    position: usize,
    fail_at: usize,
}

pub fn tape(bytes: Vec<u8>, fail_at: usize) -> Packed<Tape> {
    Packed { length: bytes.len(), packer: Tape { bytes, position: 0, fail_at } }
}

impl Tape {
    fn next(&mut self, offset: usize, length: usize) -> Option<&mut [u8]> {
        assert_eq!(offset, self.position);
        self.position += length;
        (self.position <= self.fail_at).then(|| &mut self.bytes[offset..][..length])
    }
}

impl Packer for Tape {
    fn pack(&mut self, offset: usize, into: &mut [u8]) -> bool {
        self.next(offset, into.len()).map(|part| into.copy_from_slice(part)).is_some()
    }

    fn unpack(&mut self, offset: usize, from: &[u8]) -> bool {
        self.next(offset, from.len()).map(|part| part.copy_from_slice(from)).is_some()
    }
}

/// Has another thread make progress on `worker` while `work` blocks.
pub fn attended<R>(worker: &Worker, work: impl FnOnce() -> R) -> R {
    let (nothing, deadline) = (Selector::key(u64::MAX - 1), Instant::now() + LIMIT);
    let (alive, ended) = channel::<()>();
    std::thread::scope(|scope| {
        let _alive = alive;
        scope.spawn(move || {
            while ended.try_recv() == Err(TryRecvError::Empty) && Instant::now() < deadline {
                worker.probe(nothing, Duration::from_millis(2)).unwrap();
            }
        });
        work()
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Memory {
    Registered,
    Allocated,
}

pub const MEMORIES: [Memory; 2] = [Memory::Registered, Memory::Allocated];

impl Memory {
    /// Zeroed, with all rights.
    pub fn expose(self, owner: &Worker, length: usize) -> Region {
        match self {
            Self::Registered => owner.register(vec![0; length], Rights::ALL).unwrap(),
            Self::Allocated => owner.allocate(length, Rights::ALL).unwrap(),
        }
    }
}

/// A worker that accesses the regions of another, which makes no progress of its own.
pub struct Link {
    pub origin: Worker,
    pub target: Worker,
    pub to: Endpoint,
    pub path: Path,
    pub memory: Memory,
}

/// Runs a test on each path with each kind of memory, and once more with direct copies forced.
pub fn on_each_link(test: impl Fn(Link) + Send + 'static) {
    limited(move || {
        for memory in MEMORIES {
            PATHS.into_iter().for_each(|path| test(Link::new(path, memory, "auto")));
        }
        test(Link::new(Path::Cma, Memory::Registered, "always"));
    });
}

impl Link {
    pub fn new(path: Path, memory: Memory, single_copy: &str) -> Self {
        let Pair { sender, receiver, to, .. } = Pair::new(path, &[("single_copy", single_copy)]);
        println!("to {memory:?} memory");
        Self { origin: sender, target: receiver, to, path, memory }
    }

    pub fn is_mapped(&self) -> bool {
        self.path == Path::Own || self.memory == Memory::Allocated && self.path != Path::Tcp
    }

    pub fn open(&self, region: &Region, rights: Rights) -> Remote {
        self.to.open(&region.key(rights).unwrap()).unwrap()
    }

    pub fn expose(&self, length: usize) -> (Region, Remote) {
        let region = self.memory.expose(&self.target, length);
        let remote = self.open(&region, Rights::ALL);
        (region, remote)
    }

    pub fn flush(&self) -> Result<()> {
        self.origin.flush(Some(self.to.id()), Duration::MAX)
    }

    /// Waits until an access has taken effect. The error is the request's, or else the flush's.
    pub fn complete<D>(&self, request: Request<D>) -> Result<D> {
        let (Completion { data, result, .. }, flushed) = (request.finish().unwrap(), self.flush());
        result.and(flushed).map(|()| data)
    }

    pub fn put<D: Layout>(&self, at: Location, data: D) -> Result<D> {
        self.complete(self.origin.start_put(at, data, None))
    }

    pub fn get<D: Layout>(&self, at: Location, data: D) -> Result<D> {
        self.complete(self.origin.start_get(at, data))
    }
}

pub fn contents(region: &Region) -> Vec<u8> {
    region.read(0, region.length()).unwrap()
}

pub fn word(region: &Region, offset: usize) -> u64 {
    u64::from_ne_bytes(region.read(offset, 8).unwrap().try_into().unwrap())
}

pub fn update(operator: Operator, element: Element) -> Update {
    Update::new(operator, element).unwrap()
}

pub fn dimension(count: usize, stride: i64) -> Dimension {
    Dimension { count: count as u64, stride }
}

/// The offset of each byte of a location that has `length` of them, in order.
pub fn offsets(at: Location, length: usize) -> Vec<usize> {
    let from_start: Vec<i64> = match at.shape {
        Shape::Contiguous => (0..length as i64).collect(),
        Shape::Spans(spans) => {
            spans.iter().flat_map(|span| span.offset..span.offset + span.length as i64).collect()
        }
        Shape::Strided { block, dimensions } => {
            dimensions.iter().fold((0..block as i64).collect(), |inner: Vec<_>, level| {
                let repeat = |index: i64| inner.iter().map(move |at| at + index * level.stride);
                (0..level.count as i64).flat_map(repeat).collect()
            })
        }
        _ => unreachable!(),
    };
    assert_eq!(from_start.len(), length);
    from_start.into_iter().map(|offset| (at.offset as i64 + offset) as usize).collect()
}
