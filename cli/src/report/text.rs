//! The report as plain text. Of a large job it shows the extremes.

use super::model::{Matrix, Report, SizeClass};
use super::tables::{self, Cell, Table};
use super::units::{bytes, count, several, share};

const MOST_RANKS: usize = 32;
const MOST_ROWS: usize = 10;
/// Up to this side a matrix shows numbers, and beyond it shades.
const WIDEST_NUMBERS: usize = 8;
const WIDEST_MAP: usize = 32;
const SHADES: [char; 5] = ['.', ':', '+', '*', '#'];
const BAR: f64 = 30.0;
const WIDTH: usize = 100;

#[derive(Default)]
struct Page(String);

impl Page {
    fn line(&mut self, text: impl AsRef<str>) {
        self.0 += text.as_ref().trim_end();
        self.0.push('\n');
    }

    fn heading(&mut self, title: &str) {
        self.line(format!("\n{title}\n{}", "-".repeat(title.len())));
    }

    /// Fills lines with the words, and indents the later ones as far as `lead` goes.
    fn paragraph(&mut self, lead: &str, text: &str) {
        let mut line = lead.to_owned();
        for word in text.split(' ') {
            if line.len() > lead.len() && line.chars().count() + word.chars().count() > WIDTH {
                self.line(std::mem::replace(&mut line, " ".repeat(lead.len())));
            }
            line += &format!("{word} ");
        }
        self.line(line);
    }

    fn columns(&mut self, rows: &[Vec<String>], is_numeric: impl Fn(usize) -> bool) {
        let width_of = |column: usize| rows.iter().map(|it| it[column].chars().count()).max();
        let widths: Vec<_> = (0..rows[0].len()).filter_map(width_of).collect();
        for row in rows {
            let cells = row.iter().zip(&widths).enumerate().map(|(column, (text, &width))| {
                if is_numeric(column) {
                    format!("{text:>width$}")
                } else {
                    format!("{text:width$}")
                }
            });
            self.line(cells.collect::<Vec<_>>().join("  "));
        }
    }

    fn table(&mut self, table: &Table, most: usize) {
        let texts = |row: &Vec<Cell>| row.iter().map(|it| it.text.clone()).collect();
        let mut rows = vec![table.heads.iter().map(|it| it.to_string()).collect()];
        rows.extend(table.rows.iter().take(most).map(texts));
        self.columns(&rows, |column| table.is_numeric(column));
        if table.rows.len() > most {
            self.line(format!("and {} more", count((table.rows.len() - most) as u64)));
        }
    }

    fn section(&mut self, title: &str, table: &Table, most: usize) {
        if !table.rows.is_empty() {
            self.heading(title);
            self.table(table, most);
        }
    }

    fn ranks(&mut self, report: &Report) {
        let mut table = tables::by_rank(report);
        let mut order: Vec<_> = tables::times(report).collect();
        if order.len() <= MOST_RANKS {
            // Of a large job that has failed, only the few ranks that left a record are worth a row.
            if !order.is_empty() && table.rows.len() > MOST_RANKS {
                table.rows =
                    order.iter().map(|&(row, _)| std::mem::take(&mut table.rows[row])).collect();
            }
            let title = if order.is_empty() { "Processes" } else { "Time by rank" };
            return self.section(title, &table, 2 * MOST_RANKS);
        }
        order.sort_by(|a, b| b.1.mpi_seconds.total_cmp(&a.1.mpi_seconds));
        let (end, last) = (MOST_ROWS / 2, order.len() - MOST_ROWS / 2);
        let chosen = order[..end].iter().chain([&order[order.len() / 2]]).chain(&order[last..]);
        table.rows = chosen.map(|&(row, _)| std::mem::take(&mut table.rows[row])).collect();
        self.heading("Time by rank");
        self.line(format!("These are the {end} ranks with the most time in MPI, the median, and the {end} with the least."));
        self.table(&table, usize::MAX);
    }

    fn histogram(&mut self, title: &str, classes: &[SizeClass]) {
        let most = classes.iter().map(|it| it.count).max().unwrap_or(0) as f64;
        let mut rows = vec![[title, "Count", "Data", ""].map(String::from).to_vec()];
        rows.extend(classes.iter().map(|it| {
            let bar = "#".repeat((BAR * share(it.count as f64, most)).ceil() as usize);
            vec![tables::size_range(it), count(it.count), bytes(it.bytes), bar]
        }));
        self.columns(&rows, |column| matches!(column, 1 | 2));
    }

    fn numbers(&mut self, report: &Report, matrix: &Matrix) {
        let side = 0..matrix.bytes.len();
        let labels = || side.clone().map(|it| tables::cell_label(report, it));
        let mut rows = vec![["from\\to".into()].into_iter().chain(labels()).collect()];
        for (from, label) in labels().enumerate() {
            let cells = side.clone().map(|to| match matrix.count[from][to] {
                0 => "-".into(),
                _ => bytes(matrix.bytes[from][to]),
            });
            rows.push([label].into_iter().chain(cells).collect());
        }
        self.columns(&rows, |_| true);
    }

    fn shades(&mut self, report: &Report, matrix: &Matrix) {
        let step = matrix.bytes.len().div_ceil(WIDEST_MAP);
        let side = matrix.bytes.len().div_ceil(step);
        let mut sums = vec![vec![0_u64; side]; side];
        for (from, row) in matrix.bytes.iter().enumerate() {
            for (to, &value) in row.iter().enumerate() {
                sums[from / step][to / step] = sums[from / step][to / step].saturating_add(value);
            }
        }
        let (most, span) = (
            sums.iter().flatten().copied().max().unwrap_or(0),
            step * report.traffic.ranks_per_cell,
        );
        let shade = |&sum: &u64| match most.checked_div(sum) {
            Some(ratio) => SHADES[4 - (ratio.ilog2() as usize / 2).min(4)],
            None => ' ',
        };
        let scale = format!(
            "A cell is {} square. # is up to {}, and * + : . are each a quarter of the one before.",
            several(span, "rank"),
            bytes(most)
        );
        self.paragraph("", &scale);
        let rows = sums.iter().enumerate().map(|(from, row)| {
            let map: String = row.iter().flat_map(|it| [shade(it); 2]).collect();
            vec![report.ranks[from * span].label.clone(), format!("|{map}|")]
        });
        self.columns(&rows.collect::<Vec<_>>(), |_| true);
        let (largest, used) = tables::pairs(report, matrix, MOST_ROWS / 2);
        self.line(format!("The largest of {}:", several(used, "pair")));
        self.table(&largest, usize::MAX);
    }

    fn paths(&mut self, report: &Report) {
        for path in report.paths.iter().take(2 * MOST_ROWS) {
            let mark = if path.fallback { ", a FALLBACK" } else { "" };
            let pairs = several(path.pairs.len(), "pair");
            let most = if path.fallback || report.ranks.len() <= WIDEST_NUMBERS { 8 } else { 3 };
            self.line(format!("{}{mark}: {pairs}, {}", path.name, bytes(path.bytes)));
            self.paragraph("  Pairs:  ", &tables::pair_list(report, &path.pairs, most));
            if !path.reason.is_empty() {
                self.paragraph("  Why:    ", &path.reason);
            }
            path.remedy.inspect(|it| self.paragraph("  Remedy: ", it));
        }
        if report.paths.len() > 2 * MOST_ROWS {
            self.line(format!("and {} more", report.paths.len() - 2 * MOST_ROWS));
        }
        for advice in &report.advice {
            self.line(&advice.problem);
            self.paragraph("  Remedy: ", advice.remedy);
        }
    }
}

pub fn render(report: &Report) -> String {
    let mut page = Page::default();
    page.line(format!("Tagwire report: {}", tables::command(report)));
    page.line(tables::subject(report));
    page.line("");
    for warning in &report.warnings {
        page.paragraph("WARNING: ", warning);
        page.line("");
    }
    let figures = tables::headline(report).into_iter().map(|(a, b, c)| vec![a.into(), b, c]);
    page.columns(&figures.collect::<Vec<_>>(), |column| column == 1);
    page.ranks(report);
    page.section("Time by call", &tables::by_call(report), usize::MAX);
    page.section("Late ranks", &tables::late_ranks(report), MOST_ROWS);
    for (title, classes) in report.sizes.titled() {
        page.heading(&format!("Sizes: {title}"));
        page.histogram("Size", classes);
    }
    for (title, matrix) in report.traffic.titled() {
        page.heading(&format!("Traffic: {title}"));
        match matrix.bytes.len() {
            ..=WIDEST_NUMBERS => page.numbers(report, matrix),
            _ => page.shades(report, matrix),
        }
    }
    page.section("Communicators and windows", &tables::communicators(report), MOST_ROWS);
    if !report.paths.is_empty() {
        page.heading("Paths");
        page.paths(report);
    }
    if !report.notes.is_empty() {
        page.heading("Notes");
        report.notes.iter().for_each(|it| page.paragraph("- ", it));
    }
    page.0
}
