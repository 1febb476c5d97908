//! The items and results of a map, each as a *record* that is loaded by itself.
//!
//! A record is a length and then a value. Plain data, made of the exact built-in types, is written
//! here, since a pickle for each item would cost several times what a quick call does. Anything else
//! is one pickle.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

const NONE: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const INT: u8 = 3;
const FLOAT: u8 = 4;
const STR: u8 = 5;
const BYTES: u8 = 6;
const TUPLE: u8 = 7;
const LIST: u8 = 8;
const DICT: u8 = 9;
const PICKLE: u8 = 10;

/// A length below this takes one byte. Any other is this, and then eight bytes.
const LONG: u8 = u8::MAX;
/// Larger or deeper data is pickled, which writes a part that it has twice only once.
const MOST_BYTES: usize = 64 << 10;
const MOST_DEPTH: u8 = 16;

/// Makes one record after another.
#[derive(Default)]
pub(crate) struct RecordWriter {
    value: Vec<u8>,
    /// The addresses of its lists and dicts.
    mutable: Vec<usize>,
}

/// What is left of some records, or of one value.
pub(crate) struct RecordReader<'a>(pub(crate) &'a [u8]);

impl RecordWriter {
    /// Makes the record of `value`. It is false if that needs a pickle, and `dumps` gives `None`.
    pub(crate) fn make(
        &mut self,
        value: &Bound<'_, PyAny>,
        dumps: &Bound<'_, PyAny>,
    ) -> PyResult<bool> {
        self.value.clear();
        self.mutable.clear();
        if self.write_plain(value, 0).is_some() && !self.has_part_twice() {
            return Ok(true);
        }
        let pickled = dumps.call1((value,))?;
        if pickled.is_none() {
            return Ok(false);
        }
        self.make_of_pickle(pickled.cast::<PyBytes>()?.as_bytes());
        Ok(true)
    }

    /// Appends the record that was made last.
    pub(crate) fn append_to(&self, records: &mut Vec<u8>) {
        write_length(self.value.len(), records);
        records.extend_from_slice(&self.value);
    }

    fn make_of_pickle(&mut self, pickled: &[u8]) {
        self.value.clear();
        self.value.push(PICKLE);
        self.value.extend_from_slice(pickled);
    }

    fn write_plain(&mut self, value: &Bound<'_, PyAny>, depth: u8) -> Option<()> {
        if depth > MOST_DEPTH || self.value.len() > MOST_BYTES {
            return None;
        }
        if let Ok(int) = value.cast_exact::<PyInt>() {
            self.write_word(INT, int.extract::<i64>().ok()?.to_le_bytes());
        } else if let Ok(float) = value.cast_exact::<PyFloat>() {
            self.write_word(FLOAT, float.value().to_le_bytes());
        } else if let Ok(text) = value.cast_exact::<PyString>() {
            self.write_bytes(STR, text.to_str().ok()?.as_bytes())?;
        } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
            self.write_parts(TUPLE, tuple.iter(), depth)?;
        } else if value.is_none() {
            self.value.push(NONE);
        } else if let Ok(truth) = value.cast_exact::<PyBool>() {
            self.value.push(if truth.is_true() { TRUE } else { FALSE });
        } else if let Ok(bytes) = value.cast_exact::<PyBytes>() {
            self.write_bytes(BYTES, bytes.as_bytes())?;
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            self.mutable.push(list.as_ptr().addr());
            self.write_parts(LIST, list.to_tuple().iter(), depth)?;
        } else {
            let dict = value.cast_exact::<PyDict>().ok()?;
            self.mutable.push(dict.as_ptr().addr());
            let parts: Vec<_> = dict.iter().flat_map(<[_; 2]>::from).collect();
            self.write_parts(DICT, parts.into_iter(), depth)?;
        }
        Some(())
    }

    fn write_word(&mut self, tag: u8, word: [u8; 8]) {
        self.value.push(tag);
        self.value.extend_from_slice(&word);
    }

    fn write_bytes(&mut self, tag: u8, bytes: &[u8]) -> Option<()> {
        (bytes.len() <= MOST_BYTES).then(|| {
            self.value.push(tag);
            write_length(bytes.len(), &mut self.value);
            self.value.extend_from_slice(bytes);
        })
    }

    fn write_parts<'py>(
        &mut self,
        tag: u8,
        mut parts: impl ExactSizeIterator<Item = Bound<'py, PyAny>>,
        depth: u8,
    ) -> Option<()> {
        self.value.push(tag);
        write_length(parts.len(), &mut self.value);
        parts.try_for_each(|part| self.write_plain(&part, depth + 1))
    }

    /// Whether a list or a dict is in the value twice, as it must be in the copy.
    fn has_part_twice(&mut self) -> bool {
        self.mutable.sort_unstable();
        self.mutable.windows(2).any(|pair| pair[0] == pair[1])
    }
}

impl<'a> RecordReader<'a> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The value of the next record. `loads` is for a pickle.
    pub(crate) fn load<'py>(&mut self, loads: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        match self.bytes()? {
            [PICKLE, pickled @ ..] => loads.call1((PyBytes::new(loads.py(), pickled),)),
            plain => RecordReader(plain).plain(loads.py(), 0),
        }
    }

    fn plain<'py>(&mut self, py: Python<'py>, depth: u8) -> PyResult<Bound<'py, PyAny>> {
        Ok(match self.array()? {
            _ if depth > MOST_DEPTH => return Err(malformed()),
            [NONE] => py.None().into_bound(py),
            [tag @ (FALSE | TRUE)] => PyBool::new(py, tag == TRUE).to_owned().into_any(),
            [INT] => PyInt::new(py, i64::from_le_bytes(self.array()?)).into_any(),
            [FLOAT] => PyFloat::new(py, f64::from_le_bytes(self.array()?)).into_any(),
            [STR] => PyString::from_bytes(py, self.bytes()?)?.into_any(),
            [BYTES] => PyBytes::new(py, self.bytes()?).into_any(),
            [TUPLE] => PyTuple::new(py, self.parts(py, depth)?)?.into_any(),
            [LIST] => PyList::new(py, self.parts(py, depth)?)?.into_any(),
            [DICT] => {
                let dict = PyDict::new(py);
                for [key, value] in self.parts(py, depth)?.as_chunks().0 {
                    dict.set_item(key, value)?;
                }
                dict.into_any()
            }
            _ => return Err(malformed()),
        })
    }

    fn parts<'py>(&mut self, py: Python<'py>, depth: u8) -> PyResult<Vec<Bound<'py, PyAny>>> {
        (0..self.length()?).map(|_| self.plain(py, depth + 1)).collect()
    }

    /// A length, and then that many bytes.
    fn bytes(&mut self) -> PyResult<&'a [u8]> {
        let length = self.length()?;
        self.0.split_off(..length).ok_or_else(malformed)
    }

    fn length(&mut self) -> PyResult<usize> {
        match self.array()? {
            [LONG] => Ok(u64::from_le_bytes(self.array()?) as usize),
            [short] => Ok(short.into()),
        }
    }

    fn array<const N: usize>(&mut self) -> PyResult<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk().ok_or_else(malformed)?;
        self.0 = rest;
        Ok(*array)
    }
}

/// The record of a value that has been pickled.
#[pyfunction]
pub(crate) fn pickle_record(pickled: &[u8]) -> Vec<u8> {
    let (mut writer, mut record) = (RecordWriter::default(), Vec::new());
    writer.make_of_pickle(pickled);
    writer.append_to(&mut record);
    record
}

/// The first `count` records, and the rest.
#[pyfunction]
pub(crate) fn split_records(records: &[u8], count: usize) -> PyResult<(&[u8], &[u8])> {
    let mut rest = RecordReader(records);
    for _ in 0..count {
        rest.bytes()?;
    }
    Ok(records.split_at(records.len() - rest.0.len()))
}

/// Their values, as far as any that cannot be loaded, and then the exception of that.
#[pyfunction]
pub(crate) fn load_records<'py>(
    records: &[u8],
    loads: &Bound<'py, PyAny>,
) -> (Vec<Bound<'py, PyAny>>, Option<PyErr>) {
    let (mut reader, mut values) = (RecordReader(records), Vec::new());
    while !reader.is_empty() {
        match reader.load(loads) {
            Ok(value) => values.push(value),
            Err(error) => return (values, Some(error)),
        }
    }
    (values, None)
}

fn write_length(length: usize, bytes: &mut Vec<u8>) {
    if length < LONG.into() {
        bytes.push(length as u8);
    } else {
        bytes.push(LONG);
        bytes.extend_from_slice(&(length as u64).to_le_bytes());
    }
}

fn malformed() -> PyErr {
    PyValueError::new_err("a record of a map is malformed")
}
