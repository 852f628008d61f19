//! The report's file: checked before the job starts, and never seen half written.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::failure::Failure;

#[derive(Clone, Copy)]
pub enum Format {
    Text,
    Json,
    Html,
}

pub struct Destination {
    /// The name as it was typed.
    pub name: PathBuf,
    pub format: Format,
    /// Where that leads, past any links.
    target: PathBuf,
}

fn format_of(name: &Path) -> Option<Format> {
    let lower = name.as_os_str().as_bytes().to_ascii_lowercase();
    let endings = [
        (".txt", Format::Text),
        (".json", Format::Json),
        (".html", Format::Html),
        (".htm", Format::Html),
    ];
    endings.into_iter().find_map(|(end, format)| lower.ends_with(end.as_bytes()).then_some(format))
}

/// Follows links, also to a file that does not exist yet.
fn follow(name: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(name)?;
    for _ in 0..40 {
        match fs::read_link(&path) {
            Ok(next) => path = path.with_file_name("").join(next),
            Err(_) => return Ok(path),
        }
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}

impl Destination {
    pub fn new(name: &Path) -> Result<Self, Failure> {
        let refuse = |why: String| Failure::Report { file: name.into(), why };
        let format = format_of(name)
            .ok_or_else(|| refuse("its name must end in .txt, .json or .html".into()))?;
        let target = follow(name).map_err(|cause| refuse(cause.to_string()))?;
        Ok(Self { name: name.into(), format, target })
    }

    pub fn failure(&self, why: impl ToString) -> Failure {
        Failure::Report { file: self.name.clone(), why: why.to_string() }
    }

    fn create_draft(&self) -> io::Result<(PathBuf, File)> {
        let unique = rustix::time::clock_gettime(rustix::time::ClockId::Realtime).tv_nsec;
        let name = format!(".tagwire-report-{}-{unique}", std::process::id());
        let path = self.target.with_file_name(name);
        File::create_new(&path).map(|file| (path, file))
    }

    /// Fails where the report could not be written. It changes nothing.
    pub fn check(&self) -> Result<(), Failure> {
        match fs::metadata(&self.target) {
            Ok(found) if found.is_dir() => return Err(self.failure("it is a folder")),
            Ok(found) if !found.is_file() => return Err(self.failure("it is no regular file")),
            Ok(_) => drop(
                File::options().write(true).open(&self.target).map_err(|it| self.failure(it))?,
            ),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            Err(cause) => return Err(self.failure(cause)),
        }
        let trial = self.create_draft().and_then(|(path, _)| fs::remove_file(path));
        trial.map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => self.failure("its folder does not exist"),
            _ => self.failure(cause),
        })
    }

    /// Removes an earlier report, so that nobody takes it for this job's.
    pub fn clear(&self) -> io::Result<()> {
        match fs::remove_file(&self.target) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    /// After a failure there is no file, since one that is out of date would mislead.
    pub fn write(&self, content: &str) -> io::Result<()> {
        let written = self.create_draft().and_then(|(path, mut file)| {
            let written = file.write_all(content.as_bytes()).and_then(|()| file.sync_all());
            written.and_then(|()| fs::rename(&path, &self.target)).inspect_err(|_| {
                let _ = fs::remove_file(&path);
            })
        });
        written.inspect_err(|_| drop(self.clear()))
    }
}
