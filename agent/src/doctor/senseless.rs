//! Finds records and receipts that pass every checksum, though no sound machine would have written them.

use leaflog_format::{Kind, NodePath, Time};

use super::wording::{examples, path_name, sentence_of_warning};
use super::{Diagnosis, Finding, Severity, unless_unreadable};
use crate::error::Result;
use crate::json::quote;
use crate::objects::TextsAtHand;
use crate::replica::Known;
use crate::reserved::{self, Large};
use crate::store::Published;
use crate::tree::View;

/// The start of the year 3000. Versions end in 3111, so one as late as this may leave no room above it.
const END_OF_TIME: Time = Time(32_503_680_000_000_000);

/// All such findings, except the warnings in `warned`, which the status has given already.
pub(super) fn findings(now: &Published, warned: &[String]) -> Result<Vec<Finding>> {
    let mut found = Diagnosis::default();
    explain_records(now, &mut found)?;
    explain_claims(now, &mut found);
    let misfits =
        unless_unreadable(reserved::misfits(&now.view(), &now.survey, &NodePath::reserved(), Large::Read))?;
    for warning in
        reserved::warnings(&now.survey, &misfits).iter().filter(|warning| !warned.contains(warning))
    {
        found.find(Severity::Warning, sentence_of_warning(now, warning), "");
    }
    Ok(found.findings)
}

fn explain_records(now: &Published, found: &mut Diagnosis) -> Result<()> {
    let texts = TextsAtHand(&now.shared.objects);
    let view = View::new(&now.cached, &texts);
    let mut last_versions = Vec::new();
    view.each_live(&mut |path, cell| {
        let writer = || now.name_of(cell.origin.machine);
        if cell.version.time() >= END_OF_TIME {
            last_versions.push(format!("{} (by {})", path_name(path), writer()));
        }
        if !path.is_reserved()
            && let Some(flaw) = unless_unreadable(view.flaw(path, cell))?
        {
            let what = format_args!("The value that {} wrote at {path} {flaw}.", writer());
            found.find(Severity::Damage, what, "Put another value there, or remove it.");
        }
        if cell.kind == Kind::Text && now.survey.has_whole_tree {
            let waiting = view
                .with_text(path, cell, |text| Vec::from_iter(text.waiting_strings().map(|it| quote(&it))))?;
            if let Some(waiting) = waiting.ok().filter(|waiting| !waiting.is_empty()) {
                let what = format_args!(
                    "Edits of the text at {path} build on one that is missing. They insert {}.",
                    examples(&waiting)
                );
                found.find(
                    Severity::Warning,
                    what,
                    "If it was given up with its machine, remove the text and write it again.",
                );
            }
        }
        Ok(())
    })?;
    last_versions.dedup();
    if !last_versions.is_empty() {
        found.find(
            Severity::Warning,
            format_args!("Writes are dated after the year 3000, at {}.", examples(&last_versions)),
            "Check that machine's clock. Once versions have run out at a path, it cannot be changed: use another path, \
             or `agent export` and `agent load` into a new store.",
        );
    }
    Ok(())
}

/// A machine that seems late may instead be the victim of another's wrong receipt.
fn explain_claims(now: &Published, found: &mut Diagnosis) {
    for (&witness, known) in &now.survey.machines {
        let mut awaited = Vec::new();
        for (named, seen) in known.mentions() {
            let is_beyond = |other: &Known| {
                !other.is_given_up() && (other.head.is_none() || !other.own_claim().covers(seen))
            };
            if named != now.shared.folder.me() && now.survey.machines.get(&named).is_some_and(is_beyond) {
                awaited.push(now.name_of(named));
            }
        }
        awaited.sort();
        awaited.dedup();
        if !awaited.is_empty() && witness != now.shared.folder.me() {
            let name = known.name(witness);
            found.find(
                Severity::Note,
                format_args!("Some writes of {} are awaited only because {name} says it has seen them.", examples(&awaited)),
                format_args!(
                    "Usually they are just late. If they never existed, run `agent machine retire {witness} --accept-loss`."
                ),
            );
        }
    }
}
