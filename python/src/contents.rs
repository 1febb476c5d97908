//! Telling quickly that lists, dicts and sets still hold the very objects that they did.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};

/// Whether each container has just the parts that are paired with it, in order. A dict's are its
/// keys and then its values.
#[pyfunction]
pub(crate) fn have_same_parts(pairs: &Bound<'_, PyList>) -> PyResult<bool> {
    for pair in pairs {
        let (container, parts): (Bound<'_, PyAny>, Bound<'_, PyTuple>) = pair.extract()?;
        let length = container.len()?;
        let is_at = |index, part: &Bound<'_, PyAny>| {
            parts.get_borrowed_item(index).is_ok_and(|it| it.is(part))
        };
        let is_same = if let Ok(dict) = container.cast::<PyDict>() {
            let mut items = dict.iter().enumerate();
            parts.len() == 2 * length
                && items.all(|(at, (key, value))| is_at(at, &key) && is_at(length + at, &value))
        } else {
            let mut items = container.try_iter()?.enumerate();
            parts.len() == length && items.all(|(at, part)| part.is_ok_and(|it| is_at(at, &it)))
        };
        if !is_same {
            return Ok(false);
        }
    }
    Ok(true)
}
