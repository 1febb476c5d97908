//! Numbers for people: three significant figures, and a unit.

use spadger_core::Span;

/// A rate, as `--rate` takes it: `1.25M`.
pub fn rate(per_second: f64) -> String {
    scaled(per_second, &[(1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, "")])
}

/// A time that is given in nanoseconds: `1.25 ms`.
pub fn time(nanos: f64) -> String {
    if nanos == 0.0 {
        return "0".into();
    }
    scaled(
        nanos,
        &[(86_400e9, " d"), (3600e9, " h"), (1e9, " s"), (1e6, " ms"), (1e3, " µs"), (1.0, " ns")],
    )
}

/// The same, of a span.
pub fn span(span: Span) -> String {
    time(span.0 as f64)
}

/// A time as a clock shows it, from seconds: `0:05`, `12:00`, `31:02:45`.
pub fn elapsed(seconds: f64) -> String {
    let seconds = seconds as u64;
    match seconds / 3600 {
        0 => format!("{}:{:02}", seconds / 60, seconds % 60),
        hours => format!("{hours}:{:02}:{:02}", seconds / 60 % 60, seconds % 60),
    }
}

/// A time that is given in microseconds, or a dash for none.
pub(crate) fn micros(micros: Option<f64>) -> String {
    micros.map_or("-".into(), |micros| time(micros * 1e3))
}

/// A share of one: `80%`.
pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// A share that the user gave, with all its digits: `99.15%`.
pub(crate) fn exact_percent(share: f64) -> String {
    format!("{}%", (share * 1e11).round() / 1e9)
}

/// A rate that the user gave, with all its digits if three are too few.
pub(crate) fn exact_rate(per_second: f64) -> String {
    let is_short =
        format!("{per_second:.2e}") == format!("{per_second:.11e}").replace("000000000e", "e");
    if is_short { rate(per_second) } else { per_second.to_string() }
}

/// A percentage with one decimal.
pub(crate) fn share(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// One figure over another, or a dash for none: `1.020×`.
pub(crate) fn ratio(ratio: Option<f64>) -> String {
    ratio.map_or("-".into(), |ratio| {
        if ratio < 10.0 { format!("{ratio:.3}×") } else { format!("{ratio:.0}×") }
    })
}

pub(crate) fn significant(number: f64) -> String {
    if number == 0.0 {
        return "0".into();
    }
    // The factor moves a number that will round up to a power of ten into the next decade.
    let decimals = (2.0 - (number * 1.0005).log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{number:.decimals$}")
}

fn scaled(number: f64, units: &[(f64, &str)]) -> String {
    let (size, unit) =
        units.iter().find(|(size, _)| number * 1.0005 >= *size).unwrap_or(&units[units.len() - 1]);
    significant(number / size) + unit
}

#[cfg(test)]
mod tests {
    use spadger_core::count;

    use super::*;

    #[test]
    fn figures_keep_three_digits_across_the_units() {
        assert_eq!([999.4, 999.6, 1_250_000.0, 0.5].map(rate), ["999", "1.00k", "1.25M", "0.500"]);
        assert_eq!([0.0, 87.0, 999_999.0, 7200e9].map(time), ["0", "87.0 ns", "1.00 ms", "2.00 h"]);
        assert_eq!([1e6, 1_001e3, 0.07].map(exact_rate), ["1.00M", "1001000", "0.0700"]);
        assert_eq!([0.8, 0.991, 0.57].map(exact_percent), ["80%", "99.1%", "57%"]);
        assert_eq!([5.9, 720.0, 111_765.0].map(elapsed), ["0:05", "12:00", "31:02:45"]);
        assert_eq!([0, 999, 1_000, 12_345_678].map(count), ["0", "999", "1,000", "12,345,678"]);
    }
}
