//! The real binary, over real sockets.
//!
//! The tests in `kafka` start Apache Kafka, and those in `samples` and `clients` need the public sample files,
//! so they are ignored unless asked for.

mod access;
mod attributes;
mod clients;
mod commands;
mod dev;
mod erasure;
mod export;
mod fences;
mod groups;
mod harness;
mod kafka;
mod keys;
mod limits;
mod movement;
mod ogc;
mod reads;
mod removal;
mod samples;
mod shapes;
mod sse;
mod streams;
mod tiles;
mod tokens;
