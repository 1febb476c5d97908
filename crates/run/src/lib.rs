//! Internal to Spadger: what `spadger run` adds to the library.
//!
//! Values and commands are bytes throughout, since file names need not be UTF-8.

mod ahead;
mod halt;
mod history;
mod input;
mod joblog;
mod lines;
mod pattern;
mod shelf;
mod shell;
mod tagged;
mod template;

pub use ahead::ReadAhead;
pub use halt::{Halt, Stop, Tally};
pub use input::{Gauge, Input, Item, Items, Source};
pub use joblog::{JobLog, Record, Resume};
pub use pattern::Pattern;
pub use shelf::count;
pub use tagged::Tagged;
pub use template::{Launch, Template};
