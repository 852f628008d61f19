//! Groups, and the collectives on them.

use crate::buffer::Buffer;
use crate::errors::{Raise, invalid};
use crate::peer::Peer;
use crate::request::Request;
use crate::worker::Handle;
use pyo3::prelude::*;
use std::sync::Arc;
use tagwire::raw::{Collective, GroupId, Parts, Reduction, Slice};
use tagwire::{Operator, Update};

#[pyclass(frozen, module = "tagwire.lib._core")]
pub struct Group {
    worker: Arc<Handle>,
    id: GroupId,
    #[pyo3(get)]
    rank: usize,
    #[pyo3(get)]
    size: usize,
}

fn operator(name: &str) -> PyResult<Operator> {
    use Operator::*;
    const NAMES: [(&str, Operator); 10] = [
        ("sum", Add),
        ("prod", Multiply),
        ("min", Min),
        ("max", Max),
        ("band", And),
        ("bor", Or),
        ("bxor", Xor),
        ("land", LogicalAnd),
        ("lor", LogicalOr),
        ("lxor", LogicalXor),
    ];
    let found = NAMES.iter().find(|it| it.0.eq_ignore_ascii_case(name.trim())).map(|it| it.1);
    let known = || NAMES.map(|it| it.0).join(", ");
    found.ok_or_else(|| invalid(format_args!("{name:?} is no operator; there are {}", known())))
}

fn slice_of(buffer: Option<&Bound<Buffer>>) -> PyResult<Slice> {
    let Some(buffer) = buffer.map(Bound::get) else { return Ok(Slice::EMPTY) };
    if buffer.is_on_device() {
        return Err(invalid("a group's collectives take host memory alone"));
    }
    // SAFETY: the buffer is kept until the collective is over.
    Ok(unsafe { Slice::new(buffer.run()?, buffer.nbytes) })
}

impl Group {
    pub fn new(worker: &Arc<Handle>, members: &[PyRef<Peer>], id: u64) -> PyResult<Self> {
        if !members.iter().all(|member| Arc::ptr_eq(&member.worker, worker)) {
            return Err(invalid("a member's endpoint is another worker's"));
        }
        let (open, members) = (worker.open()?, members.iter().map(|it| it.id).collect::<Vec<_>>());
        let id = open.raw.create_group(&members, id.into()).raise()?;
        let (rank, size) = open.raw.group_rank(id).raise()?;
        Ok(Self { worker: worker.clone(), id, rank, size })
    }

    fn blocks(&self, memory: Slice) -> PyResult<Parts> {
        match memory.len().is_multiple_of(self.size) {
            true => Ok(Parts::even(memory.clone(), memory.len() / self.size)),
            false => Err(invalid("the array does not divide into a block for each member")),
        }
    }
}

#[pymethods]
impl Group {
    fn start(
        &self,
        py: Python,
        kind: &str,
        source: Option<&Bound<Buffer>>,
        target: Option<&Bound<Buffer>>,
        root: usize,
        op: &str,
    ) -> PyResult<Request> {
        let reduction = || {
            let element = source.ok_or_else(|| invalid("there is no source"))?.get().element()?;
            if target.map_or(Ok(element), |it| it.get().element())? != element {
                return Err(invalid("the source and the target have different types"));
            }
            // As in NumPy, a sum of truth values is one too.
            let operator = match operator(op)? {
                Operator::Add if source.is_some_and(|it| it.get().has_truth_values()) => {
                    Operator::LogicalOr
                }
                operator => operator,
            };
            Update::new(operator, element).and_then(Reduction::new).raise()
        };
        let (from, to) = (slice_of(source)?, slice_of(target)?);
        let collective = match kind {
            "barrier" => Collective::barrier(),
            "broadcast" => Collective::broadcast(if root == self.rank { from } else { to }, root),
            "gather" => Collective::gather(from, to, root),
            "scatter" => Collective::scatter(from, to, root),
            "allgather" => Collective::allgather(from, self.blocks(to)?),
            "alltoall" => Collective::alltoall(self.blocks(from)?, self.blocks(to)?),
            "reduce" => Collective::reduce(from, to, reduction()?, root),
            "allreduce" => Collective::allreduce(from, to, reduction()?),
            "reduce_scatter" => Collective::reduce_scatter(self.blocks(from)?, to, reduction()?),
            "scan" => Collective::scan(from, to, reduction()?),
            _ => Collective::exscan(from, to, reduction()?),
        };
        let buffers: Vec<_> = source.into_iter().chain(target).collect();
        // SAFETY: the collective gets the record, and the buffers' memory.
        unsafe {
            self.worker
                .start(py, &buffers, |raw, record| raw.collective(self.id, collective, record))
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(open) = self.worker.try_open() {
            let _ = open.raw.destroy_group(self.id);
        }
    }
}
