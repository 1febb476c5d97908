//! No result replaces another, and no flag destroys a file.
