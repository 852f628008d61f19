//! Where the Open MPI components lie in the installed tree.

use std::env;
use std::path::PathBuf;

use crate::failure::Failure;

/// The Open MPI series that is assumed when the launcher does not tell.
pub const DEFAULT_SERIES: &str = "4.1";

/// The place of the components for one Open MPI series, whether or not they are installed.
pub struct Components {
    pub folder: PathBuf,
}

impl Components {
    /// Starts from this program's real path, so the tree may be moved or reached through links.
    pub fn locate(series: &str) -> Result<Self, Failure> {
        let mut prefix = env::current_exe().map_err(Failure::OwnPath)?;
        prefix.pop();
        prefix.pop();
        let folder = prefix.join(format!("lib/tagwire/openmpi-{series}"));
        Ok(Self { folder })
    }

    pub fn pml(&self) -> PathBuf {
        self.folder.join("mca_pml_tagwire.so")
    }
}
