//! What the name of an MPI call says of a thread that polls in it.

/// These make a communicator, a window or a file, or wait for buffered sends. Open MPI spins in its own
/// progress loop there, until Tagwire has finished a collective or a send.
const SPINNING: [&str; 13] = [
    "Comm_dup",
    "Comm_split",
    "Comm_create",
    "Cart_create",
    "Cart_sub",
    "Graph_create",
    "Dist_graph_create",
    "Intercomm_",
    "Win_create",
    "Win_allocate",
    "File_open",
    "Buffer_detach",
    "Finalize",
];
/// On libucp an MPI polls in these too.
const BLOCKING: [&str; 20] = [
    "Send",
    "Ssend",
    "Rsend",
    "Recv",
    "Mrecv",
    "Probe",
    "Mprobe",
    "Wait",
    "Barrier",
    "Bcast",
    "Gather",
    "Scatter",
    "Allgather",
    "Alltoall",
    "Reduce",
    "Allreduce",
    "Scan",
    "Exscan",
    "Neighbor_",
    "Win_fence",
];

fn begins_with_any(call: &str, names: &[&str]) -> bool {
    call.strip_prefix("MPI_").is_some_and(|call| names.iter().any(|name| call.starts_with(name)))
}

pub fn is_spinning(call: &str) -> bool {
    begins_with_any(call, &SPINNING)
}

/// Whether the call returns only once some communication is over.
pub fn is_blocking(call: &str) -> bool {
    is_spinning(call) || begins_with_any(call, &BLOCKING)
}

/// Whether it waits or tests for requests that other calls have started.
pub fn is_on_requests(call: &str) -> bool {
    begins_with_any(call, &["Wait", "Test"])
}
