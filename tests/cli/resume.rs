//! Resuming runs exactly what is not done.
