//! Linux's own calls for starting, finding, confining, measuring and ending processes.

pub(crate) mod child;
pub(crate) mod confinement;
pub(crate) mod descendants;
pub(crate) mod discovery;
pub(crate) mod exec;
pub(crate) mod mark;
pub(crate) mod memory;
pub(crate) mod process_tree;
pub(crate) mod program;
pub(crate) mod reaping;
pub(crate) mod watchdog;
