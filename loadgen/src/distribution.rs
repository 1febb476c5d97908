//! How long synthetic tasks take.

use std::fmt;
use std::str::FromStr;

use rand::RngExt;
use rand_distr::{Exp1, StandardNormal};
use spadger_core::{Rng, Span};

const FORMS: &str = "10ms, exp:10ms, uniform:1ms..5ms, lognormal:10ms[:SIGMA], pareto:10ms[:ALPHA] or mix:2%=5s,98%=exp:50ms";

/// A distribution of task lengths. Each is given by its mean, so that `--load` is exact.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Distribution {
    /// Always the same.
    Fixed(Span),
    /// Exponential, with this mean.
    Exponential(Span),
    /// Anywhere from the first to the second.
    Uniform(Span, Span),
    /// Log-normal. `sigma` is the deviation of the logarithm.
    LogNormal { mean: Span, sigma: f64 },
    /// Pareto. The tail grows heavier as `alpha` falls towards 1.
    Pareto { mean: Span, alpha: f64 },
    /// Each part, in its percentage of draws.
    Mix(Vec<(f64, Distribution)>),
}

impl Distribution {
    /// The mean length.
    pub fn mean(&self) -> Span {
        match *self {
            Self::Fixed(mean) | Self::Exponential(mean) => mean,
            Self::LogNormal { mean, .. } | Self::Pareto { mean, .. } => mean,
            Self::Uniform(low, high) => (low + high) / 2,
            Self::Mix(ref parts) => parts
                .iter()
                .fold(Span::ZERO, |sum, (percent, part)| sum + part.mean().scale(percent / 100.0)),
        }
    }

    pub(crate) fn draw(&self, rng: &mut Rng) -> Span {
        let length = match *self {
            Self::Fixed(length) => length,
            Self::Exponential(mean) => mean.scale(rng.sample(Exp1)),
            Self::Uniform(low, high) => Span(rng.random_range(low.0..=high.0)),
            Self::LogNormal { mean, sigma } => mean
                .scale((sigma * rng.sample::<f64, _>(StandardNormal) - sigma * sigma / 2.0).exp()),
            Self::Pareto { mean, alpha } => {
                mean.scale((alpha - 1.0) / alpha * (rng.sample::<f64, _>(Exp1) / alpha).exp())
            }
            Self::Mix(ref parts) => {
                let mut left = rng.random_range(0.0..100.0);
                let chosen = parts.iter().find(|(percent, _)| {
                    left -= percent;
                    left < 0.0
                });
                chosen.unwrap_or(&parts[0]).1.draw(rng)
            }
        };
        length.min(Span::LONGEST)
    }
}

impl FromStr for Distribution {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((name, rest)) = text.split_once(':') else {
            return text
                .parse()
                .map(Self::Fixed)
                .map_err(|cause| format!("{cause}; a length is {FORMS}"));
        };
        match name {
            "exp" => rest.parse().map(Self::Exponential),
            "uniform" => {
                let (low, high) =
                    rest.split_once("..").ok_or("a uniform range looks like 1ms..5ms")?;
                let (low, high) = (low.parse()?, high.parse()?);
                (low <= high)
                    .then_some(Self::Uniform(low, high))
                    .ok_or(format!("the range `{rest}` runs backwards"))
            }
            "lognormal" => match with_parameter(rest, 1.0)? {
                (mean, sigma) if (0.0..=5.0).contains(&sigma) => {
                    Ok(Self::LogNormal { mean, sigma })
                }
                _ => Err("a log-normal's sigma is from 0 to 5".into()),
            },
            "pareto" => match with_parameter(rest, 1.5)? {
                (mean, alpha) if alpha > 1.0 && alpha.is_finite() => {
                    Ok(Self::Pareto { mean, alpha })
                }
                _ => Err("a Pareto's alpha is above 1, or it has no mean".into()),
            },
            "mix" => mix(rest),
            _ => Err(format!("unknown distribution `{name}`: a length is {FORMS}")),
        }
    }
}

fn with_parameter(text: &str, default: f64) -> Result<(Span, f64), String> {
    match text.split_once(':') {
        Some((mean, shape)) => {
            Ok((mean.parse()?, shape.parse().map_err(|_| format!("`{shape}` is not a number"))?))
        }
        None => Ok((text.parse()?, default)),
    }
}

fn mix(text: &str) -> Result<Distribution, String> {
    let part = |part: &str| {
        let malformed = || format!("`{part}` is not a part of a mix, such as 2%=5s");
        let (percent, length) =
            part.split_once("%=").filter(|_| !part.contains("mix:")).ok_or_else(malformed)?;
        let percent =
            percent.parse().ok().filter(|&percent: &f64| percent > 0.0).ok_or_else(malformed)?;
        Ok((percent, length.parse()?))
    };
    let parts = text.split(',').map(part).collect::<Result<Vec<_>, String>>()?;
    match parts.iter().map(|(percent, _)| percent).sum::<f64>() {
        total if (total - 100.0).abs() < 1e-6 => Ok(Distribution::Mix(parts)),
        total => Err(format!("the parts of the mix add up to {total}%, not 100%")),
    }
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(length) => length.fmt(f),
            Self::Exponential(mean) => write!(f, "exp:{mean}"),
            Self::Uniform(low, high) => write!(f, "uniform:{low}..{high}"),
            Self::LogNormal { mean, sigma } => write!(f, "lognormal:{mean}:{sigma}"),
            Self::Pareto { mean, alpha } => write!(f, "pareto:{mean}:{alpha}"),
            Self::Mix(parts) => {
                let parts: Vec<_> =
                    parts.iter().map(|(percent, part)| format!("{percent}%={part}")).collect();
                write!(f, "mix:{}", parts.join(","))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use spadger_core::seeded;

    use super::*;

    #[test]
    fn every_form_has_its_stated_mean_and_prints_as_it_reads() {
        let forms = [
            "10ms",
            "exp:10ms",
            "uniform:5ms..15ms",
            "lognormal:10ms:1",
            "pareto:10ms:2.5",
            "mix:10%=55ms,90%=exp:5ms",
        ];
        for text in forms {
            let distribution: Distribution = text.parse().unwrap();
            assert_eq!(distribution.to_string(), text);
            assert_eq!(distribution.mean(), Span::millis(10), "{text}");
            let mut rng = seeded(1, 0);
            let mean = (0..200_000).map(|_| distribution.draw(&mut rng).as_secs_f64()).sum::<f64>()
                / 200e3;
            assert!((mean / 0.010 - 1.0).abs() < 0.02, "{text} has the mean {mean}");
        }
    }

    #[test]
    fn a_bad_form_is_refused_with_its_cause() {
        for (text, cause) in [
            ("gauss:1ms", "unknown distribution `gauss`"),
            ("uniform:5ms..1ms", "backwards"),
            ("pareto:1ms:1", "above 1"),
            ("mix:50%=1ms", "add up to 50%"),
            ("exp:-1ms", "negative"),
        ] {
            let error = text.parse::<Distribution>().unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
