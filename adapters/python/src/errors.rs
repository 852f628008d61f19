//! Turns the library's errors into the package's exceptions.

use pyo3::prelude::*;
use tagwire::{Error, ErrorKind};

/// Each kind has a class in `tagwire.errors`, named after it.
pub fn exception(error: Error) -> PyErr {
    Python::attach(|py| {
        let errors = py.import("tagwire.errors")?;
        let class = errors.getattr(format!("{:?}Error", error.kind()));
        let class = class.or_else(|_| errors.getattr("Error"))?;
        class.call1((error.to_string(),)).map(PyErr::from_value)
    })
    .unwrap_or_else(|failure| failure)
}

pub fn invalid(message: impl std::fmt::Display) -> PyErr {
    exception(Error::new(ErrorKind::InvalidArgument, message))
}

pub trait Raise<T> {
    fn raise(self) -> PyResult<T>;
}

impl<T> Raise<T> for tagwire::Result<T> {
    fn raise(self) -> PyResult<T> {
        self.map_err(exception)
    }
}
