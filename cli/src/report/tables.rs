//! The tables and the headline that the text and the page both show.

use std::collections::{BTreeMap, BTreeSet};

use super::model::{Matrix, Rank, Report, SizeClass, Time};
use super::units::{bytes, count, percent, seconds, several, some_of, sum};

pub struct Cell {
    pub text: String,
    /// A cell with a number is aligned to the right, and the page sorts by that.
    pub number: Option<f64>,
}

pub struct Table {
    pub heads: &'static [&'static str],
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn is_numeric(&self, column: usize) -> bool {
        self.rows.iter().any(|row| row[column].number.is_some())
    }
}

fn text(text: impl Into<String>) -> Cell {
    Cell { text: text.into(), number: None }
}

fn time(value: f64) -> Cell {
    Cell { text: seconds(value), number: Some(value) }
}

fn size(value: u64) -> Cell {
    Cell { text: bytes(value), number: Some(value as f64) }
}

fn number(value: u64) -> Cell {
    Cell { text: count(value), number: Some(value as f64) }
}

fn part(value: f64, whole: f64) -> Cell {
    Cell { text: percent(value, whole), number: Some(value / whole.max(f64::MIN_POSITIVE)) }
}

fn label(report: &Report, row: usize) -> Cell {
    Cell { text: report.ranks[row].label.clone(), number: Some(row as f64) }
}

/// Names the ranks in one row or column of a matrix.
pub fn cell_label(report: &Report, cell: usize) -> String {
    let span = report.traffic.ranks_per_cell;
    let (first, last) = (cell * span, (cell * span + span).min(report.ranks.len()) - 1);
    let [from, to] = [first, last].map(|row| &report.ranks[row].label);
    if first == last { from.clone() } else { format!("{from}-{to}") }
}

pub fn times(report: &Report) -> impl Iterator<Item = (usize, &Time)> {
    report.ranks.iter().enumerate().filter_map(|(row, it)| Some((row, it.time.as_ref()?)))
}

pub fn command(report: &Report) -> String {
    // A library's quoting would double the backslashes with which the words were made printable.
    let is_plain = |letter: char| letter.is_alphanumeric() || "+,-./:=@_".contains(letter);
    let quote = |word: &String| match !word.is_empty() && word.chars().all(is_plain) {
        true => word.clone(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    };
    report.command.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// Says in one line what ran.
pub fn subject(report: &Report) -> String {
    let hosts: BTreeSet<_> = report.ranks.iter().filter_map(|it| it.host.as_ref()).collect();
    let mpis: BTreeSet<_> = report.jobs.iter().map(|it| it.mpi.clone()).collect();
    let noun = if report.ranks.iter().all(|it| it.job.is_some()) { "rank" } else { "process" };
    let mut parts =
        vec![format!("{} on {}", several(report.ranks.len(), noun), several(hosts.len(), "host"))];
    if report.jobs.len() > 1 {
        parts.push(format!("{} MPI jobs, labelled JOB:RANK", report.jobs.len()));
    }
    parts.extend(mpis);
    parts.extend([format!("Tagwire {}", report.tagwire), report.written.clone()]);
    parts.join("; ")
}

/// Gives the main figures, each as a title, a value and a remark.
pub fn headline(report: &Report) -> Vec<(&'static str, String, String)> {
    let seconds_of = |of: fn(&Time) -> f64| times(report).map(|(_, it)| of(it)).sum::<f64>();
    let (whole, in_mpi, late) = (
        seconds_of(Time::available_seconds),
        seconds_of(|it| it.mpi_seconds),
        seconds_of(|it| it.late_seconds),
    );
    let mut figures = Vec::new();
    if let Some(run) = times(report).map(|(_, it)| it.run_seconds).reduce(f64::max) {
        let top = report.calls.first().map(|it| format!("most in {}", it.total.name));
        let worst = times(report).max_by(|a, b| a.1.caused_seconds.total_cmp(&b.1.caused_seconds));
        let blame = worst.filter(|_| late > 0.0).map(|(row, it)| {
            format!(
                "{} of it for rank {}",
                percent(it.caused_seconds, late),
                report.ranks[row].label
            )
        });
        figures.extend([
            ("Run", seconds(run), "from MPI_Init to MPI_Finalize".into()),
            ("In MPI", percent(in_mpi, whole), top.unwrap_or("no call communicated".into())),
            (
                "Waiting for late ranks",
                percent(late, whole),
                blame.unwrap_or("no rank was late".into()),
            ),
        ]);
    }
    let (data, remark) = if report.calls.is_empty() {
        (sum(report.ranks.iter().map(|it| it.carried_bytes)), "carried by Tagwire")
    } else {
        (sum(report.calls.iter().map(|it| it.total.bytes)), "given to MPI's calls")
    };
    figures.push(("Data", bytes(data), remark.into()));
    let pairs = |only_fallbacks: bool| {
        let paths = report.paths.iter().filter(|it| it.fallback || !only_fallbacks);
        paths.map(|it| it.pairs.len()).sum::<usize>()
    };
    if pairs(false) > 0 {
        let remark = format!("of {} with a path", several(pairs(false), "pair"));
        figures.push(("Fallbacks", count(pairs(true) as u64), remark));
    }
    figures
}

pub fn by_rank(report: &Report) -> Table {
    let name = |it: &Option<String>| text(it.as_deref().unwrap_or("-"));
    if times(report).next().is_none() {
        let row = |(row, it): (usize, &Rank)| {
            let pid = Cell { text: it.pid.unwrap_or(0).to_string(), number: it.pid.map(f64::from) };
            let workers = text(some_of(it.workers.iter().cloned(), 4));
            vec![
                label(report, row),
                name(&it.host),
                name(&it.program),
                pid,
                size(it.carried_bytes),
                workers,
            ]
        };
        let heads = &["Process", "Host", "Program", "PID", "Sent", "Workers"];
        return Table { heads, rows: report.ranks.iter().enumerate().map(row).collect() };
    }
    let heads =
        &["Rank", "Host", "Run", "In MPI", "Share", "Waited", "Made wait", "Data", "Most time in"];
    let row = |(row, rank): (usize, &Rank)| {
        let mut cells = vec![label(report, row), name(&rank.host)];
        if let Some(it) = &rank.time {
            cells.extend([it.run_seconds, it.mpi_seconds].map(time));
            cells.push(part(it.mpi_seconds, it.available_seconds()));
            cells.extend([it.late_seconds, it.caused_seconds].map(time));
            cells.push(size(sum(it.calls.iter().map(|it| it.bytes))));
            cells.push(text(it.calls.first().map_or("-", |it| &it.name)));
        }
        cells.resize_with(heads.len(), || text("-"));
        cells
    };
    Table { heads, rows: report.ranks.iter().enumerate().map(row).collect() }
}

pub fn by_call(report: &Report) -> Table {
    let whole = report.calls.iter().map(|it| it.total.seconds).sum();
    let rows = report.calls.iter().map(|call| {
        let it = &call.total;
        let slowest = format!(
            "{} on {}",
            seconds(call.slowest_seconds),
            report.ranks[call.slowest_rank].label
        );
        vec![
            text(&it.name),
            number(it.count),
            time(it.seconds),
            part(it.seconds, whole),
            time(it.late_seconds),
            time(it.seconds / it.count.max(1) as f64),
            time(it.longest_seconds),
            size(it.bytes),
            Cell { text: slowest, number: Some(call.slowest_seconds) },
        ]
    });
    let heads =
        &["Call", "Count", "Time", "Share", "Waited", "Mean", "Longest", "Data", "Most on a rank"];
    Table { heads, rows: rows.collect() }
}

/// Lists the ranks that made others wait, the worst first.
pub fn late_ranks(report: &Report) -> Table {
    let whole = times(report).map(|(_, it)| it.caused_seconds).sum();
    let mut late: Vec<_> = times(report).filter(|(_, it)| it.caused_seconds > 0.0).collect();
    late.sort_by(|a, b| b.1.caused_seconds.total_cmp(&a.1.caused_seconds));
    let mut caused = BTreeMap::<_, Vec<_>>::new();
    report.waits.iter().for_each(|wait| caused.entry(wait.late_rank).or_default().push(wait));
    let rows = late.into_iter().map(|(row, it)| {
        let (mut by_call, mut waiters) = (BTreeMap::<_, f64>::new(), Vec::new());
        let mut listed = BTreeSet::new();
        for wait in caused.get(&row).into_iter().flatten() {
            *by_call.entry(wait.call.as_str()).or_default() += wait.seconds;
            waiters.extend(listed.insert(wait.rank).then_some(wait.rank));
        }
        let call = by_call.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map_or("-", |it| it.0);
        let waiters = some_of(waiters.iter().map(|&it| report.ranks[it].label.clone()), 4);
        let caused = it.caused_seconds;
        vec![label(report, row), time(caused), part(caused, whole), text(call), text(waiters)]
    });
    Table {
        heads: &["Late rank", "Made wait", "Share", "Mostly in", "Who waited"],
        rows: rows.collect(),
    }
}

pub fn communicators(report: &Report) -> Table {
    let rows = report.communicators.iter().map(|it| {
        let name = if it.name.is_empty() { "(no name)" } else { &it.name };
        let job =
            if report.jobs.len() > 1 { format!(" of job {}", it.job + 1) } else { String::new() };
        let kind = text(format!("{}{job}", it.kind));
        vec![text(name), kind, number(it.ranks.into()), number(it.operations), size(it.bytes)]
    });
    Table { heads: &["Name", "Kind", "Ranks", "Operations", "Data"], rows: rows.collect() }
}

pub fn size_range(class: &SizeClass) -> String {
    match class.most {
        0 | 1 => bytes(class.most),
        most => format!("{} to <{}", bytes(class.least), bytes(most.saturating_add(1))),
    }
}

/// Lists the pairs that have traffic, the largest first.
pub fn pairs(report: &Report, matrix: &Matrix, most: usize) -> (Table, usize) {
    let side = matrix.count.len();
    let cells = (0..side).flat_map(|from| (0..side).map(move |to| (from, to)));
    let mut used: Vec<_> = cells.filter(|&(from, to)| matrix.count[from][to] > 0).collect();
    used.sort_by_key(|&(from, to)| std::cmp::Reverse(matrix.bytes[from][to]));
    let end = |cell| Cell { text: cell_label(report, cell), number: Some(cell as f64) };
    let rows = used.iter().take(most).map(|&(from, to)| {
        vec![end(from), end(to), size(matrix.bytes[from][to]), number(matrix.count[from][to])]
    });
    (Table { heads: &["From", "To", "Data", "Count"], rows: rows.collect() }, used.len())
}

/// Lists pairs as in `0 with 1-3, 7; 1 with 2`, for at most so many first ranks.
pub fn pair_list(report: &Report, pairs: &[[usize; 2]], most: usize) -> String {
    let name = |row: usize| &report.ranks[row].label;
    let describe = |pairs: &[[usize; 2]]| {
        let runs: Vec<_> = pairs.chunk_by(|a, b| a[1] + 1 == b[1]).collect();
        let ranges = runs.iter().map(|run| match run {
            [first, .., last] => format!("{}-{}", name(first[1]), name(last[1])),
            _ => name(run[0][1]).clone(),
        });
        format!("{} with {}", name(pairs[0][0]), some_of(ranges, most))
    };
    let mut by_rank = pairs.chunk_by(|a, b| a[0] == b[0]);
    let mut parts: Vec<_> = by_rank.by_ref().take(most).map(describe).collect();
    parts.extend(by_rank.next().map(|_| "and more".into()));
    parts.join("; ")
}
