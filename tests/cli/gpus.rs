//! Which GPUs a worker offers, and which a task sees.
