//! The native part of the Python package: `tagwire::raw` on the memory of Python's objects.
//!
//! Every call here starts something and gives a `Request`. The package's Python code waits for those,
//! on an event loop or by blocking. No callback runs, so the worker never needs the GIL.

mod buffer;
mod errors;
mod group;
mod listener;
mod peer;
mod region;
mod request;
mod worker;

#[pyo3::pymodule(gil_used = true)]
mod _core {
    #[pymodule_export]
    use super::{
        buffer::Buffer,
        group::Group,
        listener::{Client, Listener},
        peer::Peer,
        region::{Region, Remote},
        request::Request,
        worker::Worker,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
