//! Latency objectives, such as `p99<5ms`.

use std::fmt;
use std::str::FromStr;

use spadger_core::Span;

use crate::Record;
use crate::figures::time;
use crate::latency::Figure;
use crate::record::Judgement;

/// Bounds on figures of the job response, all of which must hold.
#[derive(Clone, Debug)]
pub struct Objective(Vec<(Figure, Span)>);

impl Objective {
    /// Adds the verdict to `run`. One that is not valid meets no objective.
    pub fn judge(&self, run: &mut Record) {
        let mut met = run.valid;
        let mut figures = Vec::new();
        for &(figure, bound) in &self.0 {
            let value = run.histogram(Record::RESPONSE).map(|response| figure.of(response));
            met &= value.is_some_and(|value| value <= bound.0 as f64);
            figures.push(format!("{} {}", figure.title(), value.map_or("unknown".into(), time)));
        }
        figures.extend((!run.valid).then(|| "the run is not valid".into()));
        run.slo = Some(Judgement { objective: self.to_string(), met, summary: figures.join(", ") });
    }
}

impl FromStr for Objective {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "an objective is like p99<5ms, with mean, max or any percentile, and commas between several";
        let bound = |text: &str| {
            let (figure, bound) = text.split_once('<').ok_or(FORM)?;
            let figure = match figure.trim() {
                "mean" => Figure::Mean,
                "max" => Figure::Max,
                // As the report's fields spell them.
                "p999" => Figure::Percentile(99.9),
                "p9999" => Figure::Percentile(99.99),
                other => {
                    let number = other.strip_prefix('p').and_then(|number| number.parse().ok());
                    Figure::Percentile(
                        number.filter(|&number| number > 0.0 && number <= 100.0).ok_or(FORM)?,
                    )
                }
            };
            Ok::<_, String>((figure, bound.trim_start_matches('=').parse()?))
        };
        text.split(',').map(bound).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Objective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bounds = self.0.iter().map(|(figure, bound)| format!("{}<{bound}", figure.title()));
        f.write_str(&bounds.collect::<Vec<_>>().join(","))
    }
}
