//! One tenant's tasks cannot reach a worker's key, or another tenant's files.
