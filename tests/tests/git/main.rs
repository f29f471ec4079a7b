//! Git repositories in the store. Every test drives the real `git`, and fails if there is none.
#![cfg(unix)]

mod commands;
mod damage;
mod epochs;
mod faults;
mod histories;
mod misfits;
mod pushing;
mod rig;
mod seeded;
mod split_advice;
mod splits;
mod twins;
