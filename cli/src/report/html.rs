//! The report as one page that loads nothing. Its script only draws the heat map and sorts tables.
//!
//! Text from the job enters through [`escape`] alone. The script gets numbers, and labels that the
//! report has made itself.

use serde_json::json;

use super::model::{Report, SizeClass};
use super::tables::{self, Table};
use super::units::{bytes, count, seconds, several, share};

/// Up to this many ranks each have a row in the chart, and beyond it a column.
const MOST_BARS: usize = 16;
const MOST_ROWS: usize = 1024;

fn escape(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.into_iter().fold(text.into(), |text, (sign, entity)| text.replace(sign, entity))
}

fn all<T>(items: impl IntoIterator<Item = T>, render: impl FnMut(T) -> String) -> String {
    items.into_iter().map(render).collect()
}

fn section(id: &str, title: &str, lead: &str, body: String) -> String {
    match body.is_empty() {
        true => body,
        false => {
            format!("<section id={id}><h2>{title}</h2><p class=lead>{lead}</p>{body}</section>\n")
        }
    }
}

fn table(table: &Table) -> String {
    if table.rows.is_empty() {
        return String::new();
    }
    let numeric: Vec<_> = (0..table.heads.len()).map(|it| table.is_numeric(it)).collect();
    let class = |column: usize| if numeric[column] { " class=n" } else { "" };
    let heads = all(table.heads.iter().enumerate(), |(column, head)| {
        format!("<th{}><button>{head}</button>", class(column))
    });
    let rows = all(table.rows.iter().take(MOST_ROWS), |row| {
        let cells = all(row.iter().enumerate(), |(column, cell)| {
            let key = cell.number.map(|it| format!(" data-n={it:e}")).unwrap_or_default();
            format!("<td{}{key}>{}", class(column), escape(&cell.text))
        });
        format!("<tr>{cells}\n")
    });
    let rest = match table.rows.len().saturating_sub(MOST_ROWS) {
        0 => String::new(),
        rest => {
            format!("<p class=lead>A report in JSON also has the other {}.</p>", count(rest as u64))
        }
    };
    format!("<div class=scroll><table><thead><tr>{heads}<tbody>{rows}</table></div>{rest}")
}

fn rank_chart(report: &Report) -> String {
    let Some(longest) =
        tables::times(report).map(|(_, it)| it.available_seconds()).reduce(f64::max)
    else {
        return String::new();
    };
    let is_wide = report.ranks.len() > MOST_BARS;
    let bars = all(&report.ranks, |rank| {
        let (late, in_mpi, whole) = rank.time.as_ref().map_or((0.0, 0.0, 0.0), |it| {
            (it.late_seconds, it.mpi_seconds, it.available_seconds())
        });
        let parts = [("late", late), ("mpi", in_mpi - late), ("own", whole - in_mpi)];
        let parts = all(parts, |(kind, time)| {
            format!("<i class={kind} style=flex-basis:{:.2}%></i>", 100.0 * share(time, longest))
        });
        let tip = match rank.time {
            Some(_) => format!("{} in MPI, of which {} waiting", seconds(in_mpi), seconds(late)),
            None => "no times".into(),
        };
        let label = if is_wide { String::new() } else { format!("<span>{}</span>", rank.label) };
        format!("{label}<div class=bar title=\"Rank {}: {tip}\">{parts}</div>", rank.label)
    });
    let legend = "<p class=legend><i class=late></i>waiting for late ranks<i class=mpi></i>other time in MPI<i class=own></i>outside MPI</p>";
    let last = report.ranks.len() - 1;
    let (chart, axis) = if is_wide {
        let marks = (0..=4).map(|quarter| &report.ranks[last * quarter / 4].label);
        let chart =
            format!("<p class=axis>{}</p><div class=columns>{bars}</div>", seconds(longest));
        (chart, all(marks, |it| format!("<span>rank {it}</span>")))
    } else {
        let axis = format!("<span></span><span>{}</span>", seconds(longest));
        (format!("<div class=rows>{bars}</div>"), axis)
    };
    format!("{legend}{chart}<p class=axis>{axis}</p>")
}

fn histogram(title: &str, classes: &[SizeClass]) -> String {
    let most = |of: fn(&SizeClass) -> u64| classes.iter().map(of).max().unwrap_or(0) as f64;
    let (most_count, most_bytes) = (most(|it| it.count), most(|it| it.bytes));
    let bar = |kind, value: u64, most, text| {
        let width = 70.0 * share(value as f64, most);
        let bar = if value > 0 {
            format!("<i class={kind} style=width:{width:.1}%></i>")
        } else {
            String::new()
        };
        format!("<div>{bar}{text}</div>")
    };
    let rows = all(classes, |it| {
        let range = escape(&tables::size_range(it));
        let by_count = bar("mpi", it.count, most_count, count(it.count));
        format!(
            "<span>{range}</span>{by_count}{}",
            bar("data", it.bytes, most_bytes, bytes(it.bytes))
        )
    });
    format!("<h3>{title}</h3><div class=histogram><b>Size</b><b>Count</b><b>Data</b>{rows}</div>")
}

fn heat_map(report: &Report) -> String {
    let buttons = all(report.traffic.titled().enumerate(), |(index, (title, _))| {
        let checked = if index == 0 { " checked" } else { "" };
        format!("<label><input type=radio name=layer value={index}{checked}>{title}</label>")
    });
    if buttons.is_empty() {
        return buttons;
    }
    let largest = all(report.traffic.titled(), |(_, matrix)| {
        let (largest, used) = tables::pairs(report, matrix, 10);
        let title = if used > largest.rows.len() { "The largest of " } else { "" };
        format!(
            "<div class=largest><h3>{title}{}</h3>{}</div>",
            several(used, "pair"),
            table(&largest)
        )
    });
    let paths = match report.paths.is_empty() {
        true => "",
        false => "<label><input type=radio name=layer value=paths>Paths</label>",
    };
    format!(
        "<p class=choices>{buttons}{paths}</p><noscript><p>The heat map needs JavaScript.</p></noscript>\
         <div class=map><div><canvas id=map role=img aria-label=\"Heat map of the traffic\"></canvas>\
         <p class=legend id=scale></p></div><div><p id=cell>Point at a cell for its figures.</p>{largest}</div></div>"
    )
}

fn paths(report: &Report) -> String {
    let paths = all(report.paths.iter().take(MOST_ROWS), |path| {
        let (class, mark) =
            if path.fallback { (" fallback", "<em>fallback</em>") } else { ("", "") };
        let remedy = all(path.remedy, |it| format!("<p><b>Remedy:</b> {}</p>", escape(it)));
        format!(
            "<div class=\"path{class}\"><h3><span>{}</span>{mark}<small>{}, {}</small></h3><p>{}</p>{remedy}<p class=lead>{}</p></div>",
            escape(&path.name),
            several(path.pairs.len(), "pair"),
            bytes(path.bytes),
            escape(&path.reason),
            tables::pair_list(report, &path.pairs, 8),
        )
    });
    let advice = all(&report.advice, |it| {
        format!(
            "<div class=\"path fallback\"><p>{}</p><p><b>Remedy:</b> {}</p></div>",
            escape(&it.problem),
            escape(it.remedy)
        )
    });
    paths + &advice
}

/// A cell of several pairs shows the first path of the list that any has, and so any fallback.
fn script_data(report: &Report) -> String {
    let span = report.traffic.ranks_per_cell;
    let side = report.ranks.len().div_ceil(span);
    let mut cells = vec![vec![0; side]; side];
    for (index, path) in report.paths.iter().enumerate().take(MOST_ROWS).rev() {
        for [low, high] in path.pairs.iter().map(|pair| pair.map(|row| row / span)) {
            (cells[low][high], cells[high][low]) = (index + 1, index + 1);
        }
    }
    let labels: Vec<_> = (0..side).map(|it| tables::cell_label(report, it)).collect();
    let layers: Vec<_> = report.traffic.titled().map(|(_, matrix)| matrix).collect();
    json!({ "labels": labels, "layers": layers, "paths": cells }).to_string()
}

pub fn render(report: &Report) -> String {
    let command = escape(&tables::command(report));
    let warnings =
        all(&report.warnings, |it| format!("<p class=warning role=alert>{}</p>", escape(it)));
    let figures = all(tables::headline(report), |(title, value, remark)| {
        format!(
            "<div><span>{title}</span><b>{}</b><span>{}</span></div>",
            escape(&value),
            escape(&remark)
        )
    });
    let notes = all(&report.notes, |it| format!("<p class=note>{}</p>", escape(it)));
    let (ranks_title, ranks_lead) = match tables::times(report).next() {
        Some(_) => (
            "Time by rank",
            "“Waited” is what a rank lost to late ranks. “Made wait” is what others lost to it.",
        ),
        None => ("Processes", "No MPI calls were recorded."),
    };
    let sections = [
        ("ranks", ranks_title, ranks_lead, rank_chart(report) + &table(&tables::by_rank(report))),
        (
            "calls",
            "Time by call",
            "Times are summed over the ranks.",
            table(&tables::by_call(report)),
        ),
        (
            "late",
            "Late ranks",
            "A call waits from its own start until its last partner starts the matching call. That partner is the late rank.",
            table(&tables::late_ranks(report)),
        ),
        (
            "sizes",
            "Sizes",
            "A message counts at its sender, and a collective at each rank that supplies data.",
            all(report.sizes.titled(), |(title, classes)| histogram(title, classes)),
        ),
        (
            "traffic",
            "Traffic",
            "Data goes from a row’s rank to a column’s. Collectives show what each rank supplies to another, whatever the algorithm. What Tagwire carried leaves out collectives in shared memory and mapped windows.",
            heat_map(report),
        ),
        ("paths", "Paths", "Only ranks that made a connection have a path.", paths(report)),
        (
            "communicators",
            "Communicators and windows",
            "Those with the same ranks and name share a row.",
            table(&tables::communicators(report)),
        ),
        ("notes", "Notes", "These say what the figures leave out.", notes),
    ];
    let shown = sections.iter().filter(|it| !it.3.is_empty());
    let links = all(shown, |(id, title, ..)| format!("<a href=#{id}>{title}</a>"));
    let sections = all(sections, |(id, title, lead, body)| section(id, title, lead, body));
    format!(
        r#"<!DOCTYPE html>
<html lang=en><meta charset=utf-8>
<meta http-equiv=Content-Security-Policy content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:">
<meta name=viewport content="width=device-width, initial-scale=1">
<link rel=icon href="data:,">
<title>Tagwire report: {command}</title>
<style>{style}</style>
<main><h1>Tagwire report</h1><p><code>{command}</code></p><p class=lead>{subject}</p>
{warnings}<div class=figures>{figures}</div><nav>{links}</nav>
{sections}</main>
<script type=application/json id=data>{data}</script>
<script>{script}</script>
</html>
"#,
        style = include_str!("page.css"),
        subject = escape(&tables::subject(report)),
        data = script_data(report),
        script = include_str!("page.js"),
    )
}
