//! `tagwire status`: asks this host's jobs what they wait for, or merges several hosts' answers.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tagwire::Survey;

use crate::failure::Failure;

/// Open MPI's `--tag-output` puts the job and the rank in square brackets before this.
const TAG_END: &str = "]<stdout>:";

#[derive(clap::Args)]
pub struct Options {
    /// Print all that is known, as one line of JSON
    #[arg(long)]
    json: bool,
    /// Ask nobody, and merge what `tagwire status --json` has printed on several hosts
    ///
    /// It reads standard input where no FILE is given. That may have the marks of `mpirun
    /// --tag-output` or `srun --label`, which keep the hosts' long lines apart.
    #[arg(long, value_name = "FILE", num_args = 0..)]
    merge: Option<Vec<PathBuf>>,
}

/// Puts together what each rank has printed, which a launcher has cut into pieces and marked.
fn by_rank(output: &str) -> Vec<String> {
    let mut ranks = BTreeMap::<&str, String>::new();
    for line in output.lines() {
        let label = line.split_once(": ").filter(|it| it.0.trim().parse::<u32>().is_ok());
        let (mut rank, mut rest) = label.unwrap_or(("", line));
        while let Some((before, after)) = rest.split_once(TAG_END)
            && let Some((text, next)) = before.rsplit_once('[')
        {
            *ranks.entry(rank).or_default() += text;
            (rank, rest) = (next, after);
        }
        *ranks.entry(rank).or_default() += rest;
    }
    ranks.into_values().collect()
}

fn merge(survey: &mut Survey, file: &Path) -> Result<(), Failure> {
    let (name, read) = match file == Path::new("-") {
        true => ("standard input".into(), io::read_to_string(io::stdin())),
        false => (file.display().to_string(), std::fs::read_to_string(file)),
    };
    let failed = |why: String| Failure::Merge { name: name.clone(), why };
    let output = read.map_err(|error| failed(error.to_string()))?;
    if output.trim().is_empty() {
        return Err(failed("it is empty".into()));
    }
    let mut parts = by_rank(&output).into_iter();
    parts.try_for_each(|json| survey.merge_json(&json)).map_err(|error| failed(error.to_string()))
}

pub fn run(Options { json, merge: files }: Options) -> Result<String, Failure> {
    let mut survey = Survey::default();
    match files.as_deref() {
        Some([]) => merge(&mut survey, Path::new("-"))?,
        Some(files) => files.iter().try_for_each(|file| merge(&mut survey, file))?,
        None => {
            // Each worker takes a descriptor. If the limit stays too low, the survey says so.
            let limit = getrlimit(Resource::Nofile);
            let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
            survey = Survey::of_this_host()?;
        }
    }
    Ok(match files {
        _ if json => survey.to_json() + "\n",
        _ if !survey.is_empty() => survey.to_string(),
        Some(_) => "No job of yours uses Tagwire on those hosts.\n".into(),
        None => "No job of yours uses Tagwire on this host.\n".into(),
    })
}

#[cfg(test)]
mod tests {
    use super::by_rank;

    #[test]
    fn pieces_are_joined_under_each_launchers_marks() {
        let whole = [r#"{"a":[1, 2]}"#, r#"{"b":3}"#];
        let outputs = [
            "[1,0]<stdout>:{\"a\":[[1,1]<stdout>:{\"b\":3}\n[1,0]<stdout>:1, 2]}\n",
            " 0: {\"a\":[1,\n 1: {\"b\":3}\n 0:  2]}\n",
        ];
        for output in outputs {
            let parts: Vec<_> = by_rank(output).into_iter().filter(|it| !it.is_empty()).collect();
            assert_eq!(parts, whole);
        }
        assert_eq!(by_rank(&whole.join("\n")), [whole.concat()]);
    }
}
