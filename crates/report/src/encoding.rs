//! Decoding a histogram in any of HdrHistogram's encodings: V0, V1 or V2, compressed or not.
//!
//! Each begins with a cookie, and all of its numbers are big-endian.
//!
//! ```text
//! compressed   cookie, length, and then a plain form under zlib
//! plain V0     cookie,                 figures, lowest, highest, total count, counts of one width
//! plain V1     cookie, length, offset, figures, lowest, highest, ratio,       counts of one width
//! plain V2     as V1, but its counts are varints
//! doubles      cookie, figures, range, and then a form above, whose values are times its ratio
//! ```

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::ZlibDecoder;
use hdrhistogram::serialization::Deserializer;
use spadger_loadgen::Latencies;

const DAMAGED: &str = "a histogram that is damaged";
/// Bytes that one histogram may unpack to.
const LONGEST: u64 = 64 << 20;

/// The bits of a cookie that give the bytes in a count. The next four cookies are without them.
const WIDTH_BITS: u32 = 0xf0;
const V0: u32 = 0x1c84_9308;
const V1: u32 = 0x1c84_9301;
const V2: u32 = 0x1c84_9303;
const COMPRESSED: [u32; 3] = [V0 + 1, V1 + 1, V2 + 1];
const DOUBLES: [u32; 2] = [0x0c72_124e, 0x0c72_124f];
const DOUBLES_HEADER: usize = 16;

pub(crate) struct Decoded {
    pub(crate) values: Latencies,
    /// For a histogram of doubles, what its values are to be multiplied by.
    pub(crate) ratio: Option<f64>,
}

struct HistogramHeader {
    cookie: u32,
    figures: u8,
    lowest: u64,
    highest: u64,
    ratio: f64,
}

/// Decodes a histogram from Base64.
pub(crate) fn decode(text: &str) -> Result<Decoded, &'static str> {
    let bytes = STANDARD.decode(text).map_err(|_| "a histogram that is not Base64")?;
    decode_bytes(&bytes).ok_or(DAMAGED)
}

fn decode_bytes(bytes: &[u8]) -> Option<Decoded> {
    let cookie_of = |bytes: &[u8]| bytes.first_chunk().copied().map(u32::from_be_bytes);
    let has_doubles = DOUBLES.contains(&cookie_of(bytes)?);
    let mut bytes = if has_doubles { bytes.get(DOUBLES_HEADER..)? } else { bytes };
    let mut unpacked = Vec::new();
    if COMPRESSED.contains(&(cookie_of(bytes)? & !WIDTH_BITS)) {
        ZlibDecoder::new(bytes.get(8..)?).take(LONGEST).read_to_end(&mut unpacked).ok()?;
        bytes = &unpacked;
    }

    let (header, counts) = split(bytes)?;
    let mut values = match header.cookie & !WIDTH_BITS {
        V2 => from_varints(&header, counts)?,
        _ => from_fixed_width(&header, counts)?,
    };
    values.auto(true);
    let ratio = has_doubles.then_some(header.ratio);
    ratio.is_none_or(|ratio| ratio > 0.0 && ratio.is_finite()).then_some(Decoded { values, ratio })
}

/// A plain form's header and counts.
fn split(mut bytes: &[u8]) -> Option<(HistogramHeader, &[u8])> {
    fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
        bytes.split_off(..N)?.try_into().ok()
    }

    let cookie = u32::from_be_bytes(take(&mut bytes)?);
    let length = match cookie & !WIDTH_BITS {
        V0 => None,
        V1 | V2 => {
            let length = u32::from_be_bytes(take(&mut bytes)?);
            // The offset is of the writer's own array. Counts are written in order of value.
            take::<4>(&mut bytes)?;
            Some(length as usize)
        }
        _ => return None,
    };
    let header = HistogramHeader {
        cookie,
        figures: u32::from_be_bytes(take(&mut bytes)?).try_into().ok()?,
        lowest: u64::from_be_bytes(take(&mut bytes)?).max(1),
        highest: u64::from_be_bytes(take(&mut bytes)?),
        ratio: take(&mut bytes).map(|ratio| length.map_or(1.0, |_| f64::from_be_bytes(ratio)))?,
    };
    Some((header, bytes.get(..length.unwrap_or(bytes.len()))?))
}

/// The library reads V2, but only with an offset of 0 and a ratio of 1. So it gets a new header.
fn from_varints(header: &HistogramHeader, counts: &[u8]) -> Option<Latencies> {
    let plain = [
        &(V2 | 0x10).to_be_bytes()[..],
        &u32::try_from(counts.len()).ok()?.to_be_bytes(),
        &0u32.to_be_bytes(),
        &u32::from(header.figures).to_be_bytes(),
        &header.lowest.to_be_bytes(),
        &header.highest.to_be_bytes(),
        &1f64.to_be_bytes(),
        counts,
    ];
    Deserializer::new().deserialize(&mut &plain.concat()[..]).ok()
}

/// There is a count for each range of values that the histogram tells apart, from zero up.
fn from_fixed_width(header: &HistogramHeader, counts: &[u8]) -> Option<Latencies> {
    let width = ((header.cookie & WIDTH_BITS) >> 4) as usize;
    if !matches!(width, 2 | 4 | 8) || !counts.len().is_multiple_of(width) {
        return None;
    }
    let mut values =
        Latencies::new_with_bounds(header.lowest, header.highest, header.figures).ok()?;
    let mut value = 0;
    for bytes in counts.chunks(width) {
        let count = bytes.iter().fold(0, |count, &byte| count << 8 | u64::from(byte));
        if count > 0 {
            // Counts are signed, and none is negative.
            i64::try_from(count).ok()?;
            values.record_n(value, count).ok()?;
        }
        value = values.next_non_equivalent(value);
    }
    Some(values)
}
