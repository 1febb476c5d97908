//! The figures that are read from a histogram, and how a report stores one.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hdrhistogram::serialization::{Serializer as _, V2DeflateSerializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use spadger_loadgen::Latencies;

use crate::encoding::decode;

/// One figure of a histogram.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Figure {
    Mean,
    Percentile(f64),
    Max,
}

/// A histogram's figures in microseconds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Micros {
    pub(crate) count: u64,
    pub(crate) mean: Option<f64>,
    pub(crate) p50: Option<f64>,
    pub(crate) p90: Option<f64>,
    pub(crate) p99: Option<f64>,
    pub(crate) p999: Option<f64>,
    pub(crate) p9999: Option<f64>,
    pub(crate) max: Option<f64>,
}

/// A histogram in nanoseconds, which is stored as compressed V2 in Base64.
#[derive(Clone, Debug)]
pub(crate) struct EncodedHistogram(pub(crate) Latencies);

impl Figure {
    /// The columns of a table of percentiles.
    pub(crate) const ALL: [Self; 7] = {
        use Figure::{Max, Mean, Percentile as P};
        [Mean, P(50.0), P(90.0), P(99.0), P(99.9), P(99.99), Max]
    };

    pub(crate) fn title(self) -> String {
        match self {
            Self::Mean => "mean".into(),
            Self::Percentile(percentile) => format!("p{percentile}"),
            Self::Max => "max".into(),
        }
    }

    /// In nanoseconds.
    pub(crate) fn of(self, latencies: &Latencies) -> f64 {
        match self {
            Self::Mean => latencies.mean(),
            Self::Percentile(percentile) => latencies.value_at_percentile(percentile) as f64,
            Self::Max => latencies.max() as f64,
        }
    }

    pub(crate) fn micros(self, latencies: &Latencies) -> Option<f64> {
        (!latencies.is_empty()).then(|| self.of(latencies).round() / 1e3)
    }
}

impl Micros {
    pub(crate) fn new(latencies: &Latencies) -> Self {
        let [mean, p50, p90, p99, p999, p9999, max] =
            Figure::ALL.map(|figure| figure.micros(latencies));
        Self { count: latencies.len(), mean, p50, p90, p99, p999, p9999, max }
    }
}

/// The sum has three significant figures, or the first histogram's if those are more.
pub(crate) fn add(sum: &mut Option<Latencies>, more: &Latencies) -> Result<(), &'static str> {
    sum.get_or_insert_with(|| empty_like(more)).add(more).map_err(|_| "values that are too large")
}

pub(crate) fn empty_like(values: &Latencies) -> Latencies {
    Latencies::new(values.sigfig().max(3)).expect("the precision is one that exists")
}

impl Serialize for EncodedHistogram {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        V2DeflateSerializer::new().serialize(&self.0, &mut bytes).expect("counts fit the encoding");
        serializer.serialize_str(&STANDARD.encode(bytes))
    }
}

impl<'de> Deserialize<'de> for EncodedHistogram {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let decoded = decode(&String::deserialize(deserializer)?).map_err(de::Error::custom)?;
        Ok(Self(decoded.values))
    }
}
