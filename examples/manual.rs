//! Has `cargo test` run the program in the library's manual.
#![cfg_attr(doctest, doc = include_str!("../docs/library.md"))]
