//! The real binary, over real sockets.
//!
//! The tests in `kafka` start Apache Kafka, and those in `samples` need the public sample files, so both
//! are ignored unless asked for.

mod access;
mod attributes;
mod commands;
mod dev;
mod fences;
mod harness;
mod kafka;
mod keys;
mod limits;
mod movement;
mod reads;
mod removal;
mod samples;
mod shapes;
mod sse;
mod streams;
