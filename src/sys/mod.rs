//! System calls and topology. Every descriptor made here is close-on-exec, and is made under a
//! [`stdio::guard`].

pub mod barrier;
pub mod clock;
pub mod device_list;
pub mod devices;
mod errno;
pub mod exit;
pub mod fork;
pub mod host;
pub mod knem;
pub mod locality;
pub mod log;
pub mod mapping;
pub mod memcheck;
pub mod mutex;
pub mod numa;
pub mod own_memory;
pub mod plugin;
pub mod poller;
pub mod process;
pub mod rdma;
pub mod recorder;
pub mod robust;
pub mod robust_list;
pub mod rsocket;
pub mod shortage;
pub mod socket;
pub mod stack;
pub mod stdio;
pub mod sync;
pub mod task;
pub mod tcp;
pub mod thread;
pub mod userfault;
pub mod yama;

pub use errno::{errno_of, last_errno, refused};
