//! Numbers and names as the report shows them.

/// Gives any bytes as text that is safe to print. A byte that is no UTF-8 becomes `\xff`, and a
/// character that controls a terminal or the direction of text becomes `\u{1b}`.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            let directs = matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if letter.is_control() || directs {
                text.extend(letter.escape_default());
            } else {
                text.push(letter);
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// Adds numbers from the job, which may be damaged.
pub fn sum(numbers: impl Iterator<Item = u64>) -> u64 {
    numbers.fold(0, u64::saturating_add)
}

fn three_digits(value: f64) -> String {
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}")
}

pub fn seconds(value: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    match units.into_iter().find(|(unit, _)| value >= unit * 0.9995) {
        Some((unit, name)) => format!("{} {name}", three_digits(value / unit)),
        None if value >= 0.5e-9 => format!("{:.0} ns", value * 1e9),
        None => "0".into(),
    }
}

pub fn bytes(value: u64) -> String {
    let power = value.max(1).ilog2() / 10;
    let (unit, name) =
        (1 << (10 * power), ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize]);
    match value % unit {
        0 => format!("{} {name}", value / unit),
        _ => format!("{} {name}", three_digits(value as f64 / unit as f64)),
    }
}

pub fn count(value: u64) -> String {
    indicatif::HumanCount(value).to_string()
}

/// Gives a number with its noun, as in `2 ranks`.
pub fn several(value: usize, noun: &str) -> String {
    let ending = if noun.ends_with('s') { "es" } else { "s" };
    format!("{} {noun}{}", count(value as u64), if value == 1 { "" } else { ending })
}

pub fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole).clamp(0.0, 1.0) } else { 0.0 }
}

pub fn percent(part: f64, whole: f64) -> String {
    // The sum of no numbers is a negative zero.
    format!("{:.1}%", 100.0 * share(part, whole).abs())
}

/// Lists the first few items, and says how many more there are.
pub fn some_of(items: impl ExactSizeIterator<Item = String>, most: usize) -> String {
    let rest = items.len().saturating_sub(most);
    let shown = items.take(most).collect::<Vec<_>>().join(", ");
    if rest == 0 { shown } else { format!("{shown} and {} more", count(rest as u64)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_power_and_keep_their_letters() {
        let name = ["größe\x1b[2J\n\u{202e}".as_bytes(), b"\xff<"].concat();
        assert_eq!(printable(&name), r"größe\u{1b}[2J\n\u{202e}\xff<");
    }

    #[test]
    fn numbers_have_three_digits() {
        let times = [0.0, 4e-8, 0.99999e-3, 0.01234, 4000.0].map(seconds);
        assert_eq!(times, ["0", "40 ns", "1.00 ms", "12.3 ms", "4000 s"]);
        assert_eq!(
            [0, 1023, 1536, 1 << 20, u64::MAX].map(bytes),
            ["0 B", "1023 B", "1.50 KiB", "1 MiB", "16.0 EiB"]
        );
    }
}
