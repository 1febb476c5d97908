//! The `spadger` command as people use it: real processes, sockets and signals, all on loopback.

mod architectures;
mod bench;
mod failures;
mod fleet;
mod handlers;
mod histogram_logs;
mod host;
mod joblog;
mod keys;
mod metrics;
mod network;
mod refusals;
mod relay;
mod released;
mod remote;
mod report;
mod run;
mod run_blocks;
mod run_output;
mod run_pace;
mod run_values;
mod scenarios;
mod sharing;
mod sim;
mod support;
mod traces;
