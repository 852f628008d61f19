//! Where the Open MPI components and the preloaded libraries lie in the installed tree.

use std::env;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::failure::Failure;

const FOLDER_PREFIX: &str = "openmpi-";
const ENTRY: &str = "mca_if_tagwire.so";
const PML: &str = "mca_pml_tagwire.so";

/// The tree's `lib/tagwire`.
pub struct Components(PathBuf);

impl Components {
    /// Starts from this program's real path, so the tree may be moved or reached through links.
    pub fn locate() -> Result<Self, Failure> {
        let mut prefix = env::current_exe().map_err(Failure::OwnPath)?;
        prefix.pop();
        prefix.pop();
        Ok(Self(prefix.join("lib/tagwire")))
    }

    /// Fails where the tree lacks a file that every job loads, or no search path can name it.
    pub fn check(&self) -> Result<(), Failure> {
        if self.0.as_os_str().as_bytes().contains(&b':') {
            return Err(Failure::ColonInPath(self.0.clone()));
        }
        let mut files = self.preloads().into_iter().chain([self.entry_folder().join(ENTRY)]);
        match files.find(|file| !file.is_file()) {
            Some(file) => Err(Failure::Missing(file)),
            None => Ok(()),
        }
    }

    /// Holds the one component that every series of Open MPI can load.
    pub fn entry_folder(&self) -> PathBuf {
        self.0.join("openmpi")
    }

    /// The path of the PML for one series of Open MPI, whether or not it is installed.
    pub fn pml(&self, series: &str) -> PathBuf {
        self.0.join(format!("{FOLDER_PREFIX}{series}")).join(PML)
    }

    /// The series that have a component, the oldest first.
    pub fn series(&self) -> Vec<String> {
        let folders = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let series = folders.filter_map(|folder| {
            folder.file_name().to_str()?.strip_prefix(FOLDER_PREFIX).map(String::from)
        });
        let mut installed: Vec<_> = series.filter(|series| self.pml(series).is_file()).collect();
        installed.sort();
        installed
    }

    /// The variables that lead to the command and the library, each with its folder.
    pub fn search_paths(&self) -> Vec<(&'static str, PathBuf)> {
        let mut libraries = self.0.canonicalize().unwrap_or(self.0.clone());
        libraries.pop();
        let prefix = self.0.ancestors().nth(2).unwrap_or(&self.0);
        // The system's folders would come before those of a site's MPI.
        if prefix == std::path::Path::new("/usr") {
            return Vec::new();
        }
        vec![
            ("PATH", prefix.join("bin")),
            ("PKG_CONFIG_PATH", libraries.join("pkgconfig")),
            ("CMAKE_PREFIX_PATH", prefix.into()),
            ("LD_LIBRARY_PATH", libraries),
        ]
    }

    pub fn preload_folder(&self) -> PathBuf {
        self.0.join("ucx")
    }

    /// libucp goes by a second name here, which no program's own search path has.
    pub fn preloads(&self) -> [PathBuf; 2] {
        ["libtagwire-preload.so", "libtagwire-ucp.so"].map(|name| self.preload_folder().join(name))
    }

    /// Only a job with a report preloads it.
    pub fn recorder(&self) -> PathBuf {
        self.preload_folder().join("libtagwire-report.so")
    }

    pub fn libucp(&self) -> PathBuf {
        self.preload_folder().join("libucp.so.0")
    }
}
