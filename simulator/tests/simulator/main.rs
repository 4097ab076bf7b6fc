//! The simulator's tests. Those that need NVRTC run on each version that is installed.

mod allocations;
mod arithmetic;
mod counters;
mod driver;
mod faults;
mod gpu;
mod instructions;
mod kernels;
mod nvrtc;
mod races;
mod scheduling;
mod streams;
