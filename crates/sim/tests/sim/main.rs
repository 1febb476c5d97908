//! The production machines under virtual time. Every test is seeded, and none waits on a clock.

mod audit;
mod away;
mod blobs;
mod connecting;
mod delivery;
mod faults;
mod gangs;
mod graphs;
mod hostile;
mod idle;
mod models;
mod order;
mod placement;
mod progress;
mod quotas;
mod reference;
mod rig;
mod runs;
mod scripts;
mod sharing;
mod sickness;
mod source;
mod values;
mod witness;
