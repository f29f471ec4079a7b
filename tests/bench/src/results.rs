//! Every figure that has been measured. It is saved after each, so sections can run one at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::probe::Figures;

pub struct Results {
    file: PathBuf,
    samples: BTreeMap<String, Vec<f64>>,
    /// Those that this process has measured. Their earlier samples are dropped.
    renewed: BTreeSet<String>,
}

/// A figure's median, and its lowest and highest sample.
#[derive(Clone, Copy)]
pub struct Spread {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

fn key(scale: usize, figure: &str, store: &str) -> String {
    format!("{scale}× {figure} | {store}")
}

impl Results {
    pub fn load(file: PathBuf) -> Result<Self> {
        let samples =
            if file.exists() { serde_json::from_slice(&fs::read(&file)?)? } else { BTreeMap::new() };
        Ok(Self { file, samples, renewed: BTreeSet::new() })
    }

    pub fn add(&mut self, scale: usize, name: &str, store: &str, figures: Figures) -> Result<()> {
        let listed: Vec<_> =
            figures.iter().map(|(unit, figure)| format!("{} {unit}", rounded(*figure))).collect();
        eprintln!("{}: {}", key(scale, name, store), listed.join(", "));
        for (unit, figure) in figures {
            let key = key(scale, &format!("{name} {unit}"), store);
            let samples = self.samples.entry(key.clone()).or_default();
            if self.renewed.insert(key) {
                samples.clear();
            }
            samples.push(figure);
        }
        Ok(fs::write(&self.file, serde_json::to_vec(&self.samples)?)?)
    }

    /// `figure` is a measurement's name, a space and a unit.
    pub fn get(&self, scale: usize, figure: &str, store: &str) -> Option<Spread> {
        let mut sorted = self.samples.get(&key(scale, figure, store))?.clone();
        sorted.sort_by(f64::total_cmp);
        let (low, high) = (*sorted.first()?, *sorted.last()?);
        Some(Spread { median: (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0, low, high })
    }
}

/// Three significant digits, with thousands as `k` and millions as `M`.
pub fn rounded(figure: f64) -> String {
    match figure {
        1e6.. => rounded(figure / 1e6) + "M",
        1e4.. => rounded(figure / 1e3) + "k",
        100.0.. => format!("{figure:.0}"),
        10.0.. => format!("{figure:.1}"),
        0.1.. => format!("{figure:.2}"),
        _ => format!("{figure:.3}"),
    }
}
