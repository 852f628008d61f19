//! Keeps NIXL on Tagwire's libucp. With deep binding, its plugin takes the libucp that it ships,
//! whatever is preloaded.

use crate::job::Job;

const DEEPBIND: &str = "NIXL_UCX_DEEPBIND";

/// NIXL takes any other value for yes, even one that it cannot parse.
const NO: [&str; 6] = ["0", "n", "no", "off", "false", "disable"];

/// The variable is set even where it is absent, since it then outranks NIXL's configuration file.
pub fn prepare(job: &mut Job) {
    if let Some(value) = job.inherited(DEEPBIND)
        && !NO.iter().any(|no| value.eq_ignore_ascii_case(no))
    {
        eprintln!(
            "tagwire: {DEEPBIND}={} would keep NIXL on its own UCX, so the job gets {DEEPBIND}=0",
            value.display()
        );
    }
    job.set(DEEPBIND, "0");
}
