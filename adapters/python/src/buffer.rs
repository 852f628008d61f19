//! The memory of a Python object, which stays in place while a `Buffer` lasts.

use crate::errors::{Raise, invalid};
use pyo3::ffi;
use pyo3::prelude::*;
use std::ffi::{CStr, c_char, c_int, c_void};
use tagwire::raw::{self, Bytes, Data, Placement, Strided};
use tagwire::{Dimension, Element, MemoryKind};

/// This is `Py_buffer`. It joined the stable ABI in Python 3.11, and is the same in 3.10.
#[repr(C)]
struct View {
    start: *mut u8,
    owner: *mut ffi::PyObject,
    length: isize,
    item_size: isize,
    is_read_only: c_int,
    dimensions: c_int,
    format: *const c_char,
    shape: *const isize,
    strides: *const isize,
    suboffsets: *const isize,
    internal: *mut c_void,
}

const WITH_STRIDES: c_int = 0x18;
const WITH_FORMAT: c_int = 0x04;

unsafe extern "C" {
    fn PyObject_GetBuffer(object: *mut ffi::PyObject, view: *mut View, flags: c_int) -> c_int;
    fn PyBuffer_Release(view: *mut View);
}

/// An exporter may point into the struct, so it is boxed.
struct Exported(Box<View>);

// SAFETY: the view is only read, and is released with the GIL held.
unsafe impl Send for Exported {}
// SAFETY: as for `Send`.
unsafe impl Sync for Exported {}

impl Exported {
    fn new(object: &Bound<PyAny>, flags: c_int) -> PyResult<Self> {
        // SAFETY: zeros are a valid view, and the GIL is held.
        unsafe {
            let mut view: Box<View> = Box::new(std::mem::zeroed());
            match PyObject_GetBuffer(object.as_ptr(), &mut *view, flags) {
                0 => Ok(Self(view)),
                _ => Err(PyErr::fetch(object.py())),
            }
        }
    }

    fn describe(&self) -> Description {
        let View { start, item_size, is_read_only, dimensions, format, shape, strides, .. } =
            *self.0;
        // SAFETY: the exporter's arrays have an entry for each dimension, and last as the view does.
        let list = |it: *const isize| unsafe {
            (!it.is_null()).then(|| std::slice::from_raw_parts(it, dimensions as usize).to_vec())
        };
        // SAFETY: likewise for its string.
        let format = (!format.is_null()).then(|| unsafe { CStr::from_ptr(format) });
        Description {
            start: start as usize,
            item_size: item_size as usize,
            shape: list(shape).unwrap_or_default(),
            strides: list(strides),
            format: format.map_or(String::new(), |it| it.to_string_lossy().into()),
            is_read_only: is_read_only != 0,
            is_on_device: false,
            stream: None,
        }
    }
}

impl Drop for Exported {
    fn drop(&mut self) {
        // SAFETY: the view was filled, and only Python's deallocation of a `Buffer` or its
        // constructor drops this, with the GIL held.
        unsafe { PyBuffer_Release(&mut *self.0) };
    }
}

/// `tagwire._arrays.Description` has the same fields.
#[derive(FromPyObject)]
struct Description {
    start: usize,
    item_size: usize,
    shape: Vec<isize>,
    /// They are in bytes. Without them the array is in C's order.
    strides: Option<Vec<isize>>,
    /// It is in the `struct` module's letters.
    format: String,
    is_read_only: bool,
    is_on_device: bool,
    stream: Option<usize>,
}

impl Description {
    /// The bytes of a block, and the dimensions over which blocks repeat, innermost first.
    fn blocks(&self) -> Option<(usize, Vec<Dimension>)> {
        let (mut block, mut levels) = (self.item_size, Vec::<Dimension>::new());
        for (axis, &count) in self.shape.iter().enumerate().rev().filter(|it| *it.1 != 1) {
            let count = usize::try_from(count).ok()?;
            let stride =
                self.strides.as_ref().map_or(Some(&(block as _)), |it| it.get(axis)).copied()?;
            match levels.last_mut() {
                _ if count == 0 => return Some((0, Vec::new())),
                None if stride == block as isize => block = block.checked_mul(count)?,
                Some(last) if last.stride.checked_mul(last.count as i64) == Some(stride as i64) => {
                    last.count = last.count.checked_mul(count as u64)?
                }
                _ => levels.push(Dimension { count: count as u64, stride: stride as i64 }),
            }
        }
        Some((block, levels))
    }

    /// The letter O stands for a pointer to an object, unless it is in the name of a field.
    fn holds_objects(&self) -> bool {
        self.format.split(':').step_by(2).any(|codes| codes.contains('O'))
    }
}

#[pyclass(frozen, module = "tagwire.lib._core")]
pub struct Buffer {
    description: Description,
    block: usize,
    levels: Vec<Dimension>,
    #[pyo3(get)]
    pub nbytes: usize,
    /// One of these keeps the memory.
    _exported: Option<Exported>,
    _owner: Option<Py<PyAny>>,
}

#[pymethods]
impl Buffer {
    #[new]
    #[pyo3(signature = (object, writable = false))]
    pub fn new(object: &Bound<PyAny>, writable: bool) -> PyResult<Self> {
        // NumPy has no format for its dates.
        let mut has_objects = false;
        let exported = Exported::new(object, WITH_STRIDES | WITH_FORMAT).or_else(|_| {
            let told = object.getattr("dtype").and_then(|it| it.getattr("hasobject")?.is_truthy());
            has_objects = told.unwrap_or(false);
            Exported::new(object, WITH_STRIDES)
        });
        let (description, _exported, _owner) = match exported {
            Ok(exported) => (exported.describe(), Some(exported), None),
            Err(refusal) => {
                let arrays = object.py().import("tagwire._arrays")?;
                let described = arrays.call_method1("describe", (object, refusal))?;
                (described.extract()?, None, Some(described.unbind()))
            }
        };
        if writable && description.is_read_only {
            return Err(invalid("the buffer is read-only"));
        } else if has_objects || description.holds_objects() {
            return Err(invalid("the array holds Python objects; pickle it"));
        }
        let malformed = || invalid("the array's shape is malformed");
        let (block, levels) = description.blocks().ok_or_else(malformed)?;
        let nbytes =
            levels.iter().try_fold(block, |bytes, it| bytes.checked_mul(it.count as usize));
        let nbytes = nbytes.filter(|&it| it <= isize::MAX as usize).ok_or_else(malformed)?;
        let buffer = Self { description, block, levels, nbytes, _exported, _owner };
        buffer.layout().raise().map(|_| buffer)
    }

    #[getter]
    pub fn is_on_device(&self) -> bool {
        self.description.is_on_device
    }

    /// Whether `memoryview` takes its object.
    #[getter]
    fn has_buffer_protocol(&self) -> bool {
        self._exported.is_some()
    }

    /// Gives a `bytearray` whose bytes are not yet written, nor its pages touched.
    #[staticmethod]
    pub fn allocate(py: Python<'_>, length: isize) -> PyResult<Bound<'_, PyAny>> {
        const HUGE_PAGE: usize = 2 << 20;
        // SAFETY: a null source leaves the bytes unwritten, and the advice is for pages within them.
        unsafe {
            let made = ffi::PyByteArray_FromStringAndSize(std::ptr::null(), length);
            let array = Bound::from_owned_ptr_or_err(py, made)?;
            let start = ffi::PyByteArray_AsString(made) as usize;
            let first = start.next_multiple_of(HUGE_PAGE);
            let end = (start + length as usize) / HUGE_PAGE * HUGE_PAGE;
            // Faulting in small pages takes longer than the copy.
            if end > first {
                libc::madvise(first as *mut c_void, end - first, libc::MADV_HUGEPAGE);
            }
            Ok(array)
        }
    }
}

impl Buffer {
    pub fn is_read_only(&self) -> bool {
        self.description.is_read_only
    }

    fn layout(&self) -> tagwire::Result<Data> {
        let start = self.description.start as *const u8;
        // SAFETY: the object has described this memory, and its user keeps the buffer.
        unsafe {
            match self.levels.is_empty() {
                true => Ok(Bytes::new(start, self.block).into()),
                false => Strided::new(start, self.block, &self.levels).map(Data::from),
            }
        }
    }

    /// The buffer must be kept until the operation that gets the data is over.
    pub fn data(&self, worker: &raw::Worker) -> tagwire::Result<Data> {
        if !self.is_on_device() {
            return self.layout();
        }
        let mut placement = Placement::from(MemoryKind::Unknown);
        placement.after = self.description.stream.map(|stream| stream as *mut c_void);
        // SAFETY: the array's protocol keeps its stream valid as long as the array.
        unsafe { worker.locate(self.layout()?, placement) }
    }

    /// The start of memory that must be one run.
    pub fn run(&self) -> PyResult<*mut u8> {
        match self.levels.is_empty() {
            true => Ok(self.description.start as *mut u8),
            false => Err(invalid("the array must be contiguous, in C's order")),
        }
    }

    pub fn has_truth_values(&self) -> bool {
        self.description.format.ends_with('?')
    }

    pub fn element(&self) -> PyResult<Element> {
        use Element::*;
        let Description { format, item_size, .. } = &self.description;
        let native = if cfg!(target_endian = "little") { '<' } else { '>' };
        Ok(match (format.trim_start_matches(['@', '=', native]), item_size) {
            ("b", 1) => Int8,
            ("B" | "?", 1) => Uint8,
            ("h", 2) => Int16,
            ("H", 2) => Uint16,
            ("i" | "l", 4) => Int32,
            ("I" | "L", 4) => Uint32,
            ("l" | "q" | "n", 8) => Int64,
            ("L" | "Q" | "N", 8) => Uint64,
            ("f", 4) => Float32,
            ("d", 8) => Float64,
            ("Zf", 8) => Complex64,
            ("Zd", 16) => Complex128,
            _ => return Err(invalid(format_args!("items of format {format:?} cannot be reduced"))),
        })
    }
}
