//! A stand-in CUDA driver that reports an H100 and executes PTX. See `docs/simulator.md`.
//!
//! ```text
//! driver   the exported C calls, over one Device behind a lock
//! device   memory, modules and streams; work waits in its stream until something needs it
//! ptx      text -> syntax -> a flat, pre-decoded Kernel
//! run      one launch: blocks, warps and diverged lanes, in a seeded order
//! race     the check for data races, within a launch and between streams
//! ```

mod capture;
mod counters;
mod cubin;
mod device;
pub mod driver;
mod error;
mod event;
mod failures;
mod handles;
mod kernel;
mod lines;
mod memory;
mod pinned;
mod ptx;
mod race;
mod run;
mod settings;
mod stream;

pub use counters::{KernelCounters, ProcessCounters};
pub use device::{DEFAULT_STREAM, Device};
pub use error::{Code, Error, Result};
pub use failures::Failures;
pub use handles::Handle;
pub use run::Shape;
pub use settings::Settings;
