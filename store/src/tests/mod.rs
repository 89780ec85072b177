//! A real tablet against a brute-force model, and what a store does when it is opened.

mod brute;
mod opening;
mod reads;
mod world;
