//! Finds which call of MPI, OpenSHMEM, UCX or Tagwire this thread is in, from its stack.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;

const MOST_FRAMES: usize = 64;
/// The files of the libraries between a program and Tagwire begin with one of these.
const LIBRARIES: [&str; 7] =
    ["libmpi", "libmca_", "mca_", "libopen-", "liboshmem", "libucp", "libtagwire"];
const CALLS: [&str; 5] = ["MPI_", "MPIX_", "shmem_", "ucp_", "tagwire_"];
const RTLD_DL_LINKMAP: i32 = 2;

struct Frame {
    file: String,
    /// The address as the file has it, which is what `addr2line` takes.
    address: usize,
    function: Option<String>,
}

impl Frame {
    fn at(return_address: *mut c_void) -> Option<Self> {
        let text = |text: *const c_char| {
            // SAFETY: the loader's strings last while their code is on this stack.
            (!text.is_null())
                .then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
        };
        // The byte before a return address belongs to the call.
        let (address, mut map) = (return_address.wrapping_byte_sub(1), null_mut());
        // SAFETY: zeros are a valid `Dl_info`, and a link map begins with its file's load offset.
        let (found, offset) = unsafe {
            let mut found = std::mem::zeroed();
            if libc::dladdr1(address, &mut found, &mut map, RTLD_DL_LINKMAP) == 0 {
                return None;
            }
            (found, *map.cast::<usize>())
        };
        let file = text(found.dli_fname)?.rsplit('/').next()?.into();
        Some(Self { file, address: address as usize - offset, function: text(found.dli_sname) })
    }

    /// MPI and OpenSHMEM give each function a second name for profilers, with a letter in front.
    fn call(&self) -> Option<&str> {
        let name = match self.function.as_deref()? {
            // Open MPI's calls jump to these functions, and so have no frames.
            "ompi_mpi_finalize" => "MPI_Finalize",
            "mca_pml_base_bsend_detach" => "MPI_Buffer_detach",
            other => other.strip_prefix(['P', 'p']).unwrap_or(other),
        };
        let name = name.trim_end_matches("_f08").trim_end_matches("_f");
        CALLS.iter().any(|it| name.starts_with(it)).then_some(name)
    }
}

/// Gives the outermost such call, and the place in the program that made it. A function that ends in a
/// jump leaves no frame, and then only the place is known.
pub fn current_call() -> (Option<String>, Option<String>) {
    let mut addresses = [null_mut(); MOST_FRAMES];
    // SAFETY: the array has room for so many addresses.
    let count = unsafe { libc::backtrace(addresses.as_mut_ptr(), MOST_FRAMES as i32) };
    let frames = addresses[..count as usize].iter().map_while(|&address| Frame::at(address));
    let mut call = None;
    for (depth, frame) in frames.enumerate() {
        if LIBRARIES.iter().any(|it| frame.file.starts_with(it)) {
            call = frame.call().map(String::from).or(call);
        } else if depth > 0 {
            return (call, Some(format!("{}+{:#x}", frame.file, frame.address)));
        } else {
            // Tagwire is linked into the program, whose frames cannot be told from its own.
            break;
        }
    }
    (call, None)
}
