//! The figures that are read from a histogram, and how a report stores one.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::ZlibDecoder;
use hdrhistogram::serialization::{Serializer as _, V2DeflateSerializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use spadger_loadgen::Latencies;

const DAMAGED: &str = "a histogram that is damaged, or not of whole numbers in the V2 encoding";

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
pub(crate) struct Encoded(pub(crate) Latencies);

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

impl Encoded {
    pub(crate) fn decode(text: &str) -> Result<Latencies, &'static str> {
        let bytes = STANDARD.decode(text).map_err(|_| "a histogram that is not Base64")?;
        let plain = inflate(bytes).ok_or(DAMAGED)?;
        let decoded = hdrhistogram::serialization::Deserializer::new().deserialize(&mut &plain[..]);
        let mut latencies: Latencies = decoded.map_err(|_| DAMAGED)?;
        latencies.auto(true);
        Ok(latencies)
    }
}

/// The sum has three significant figures, or the first histogram's if those are more.
pub(crate) fn add(sum: &mut Option<Latencies>, more: &Latencies) -> Result<(), &'static str> {
    sum.get_or_insert_with(|| empty_like(more)).add(more).map_err(|_| "values that are too large")
}

pub(crate) fn empty_like(values: &Latencies) -> Latencies {
    Latencies::new(values.sigfig().max(3)).expect("the precision is one that exists")
}

/// The plain V2 form, if it is as long as it says. The decoder would allocate whatever it says.
fn inflate(bytes: Vec<u8>) -> Option<Vec<u8>> {
    const COMPRESSED_V2: [u8; 4] = [0x1c, 0x84, 0x93, 0x14];
    const LONGEST: u64 = 64 << 20;
    let mut plain = Vec::new();
    match bytes.strip_prefix(&COMPRESSED_V2) {
        Some(rest) => {
            _ = ZlibDecoder::new(rest.get(4..)?).take(LONGEST).read_to_end(&mut plain).ok()?
        }
        None => plain = bytes,
    }
    let length = u32::from_be_bytes(*plain.get(4..)?.first_chunk()?);
    (length as usize <= plain.len() && !plain.starts_with(&COMPRESSED_V2)).then_some(plain)
}

impl Serialize for Encoded {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        V2DeflateSerializer::new().serialize(&self.0, &mut bytes).expect("counts fit the encoding");
        serializer.serialize_str(&STANDARD.encode(bytes))
    }
}

impl<'de> Deserialize<'de> for Encoded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::decode(&String::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}
