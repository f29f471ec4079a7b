//! Git repositories in the store. Every test drives the real `git`, and fails if there is none.
#![cfg(unix)]

mod commands;
mod damage;
mod epochs;
mod faults;
mod histories;
mod leftovers;
mod misfits;
mod partial_clones;
mod protocol;
mod pushing;
mod rig;
mod seeded;
mod setups;
mod split_advice;
mod splits;
mod stores;
mod twins;
