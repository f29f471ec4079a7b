//! Tells from a file's name what kind of file it is, and which file a conflict copy is a copy of.
//!
//! The names themselves are made in the `format` crate.

use leaflog_format::objects::names as object_names;
use leaflog_format::{Hash, LogId, LogPart, Period, Sha256, names};

use super::Folder;
use crate::problem::Problem;

/// What a name in the folder stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// The index of a day, a month or a year, or the root.
    Index(Period),
    /// The merged table of a month or a year.
    MergedTable(Period),
    /// One of the two files of a log.
    Log(LogId, LogPart),
    Pack(Hash),
    LooseObject(Sha256),
    /// The directory of one generation of an object store's index, or a file in it.
    Generation,
    /// Anything else in an object store, such as `CURRENT`.
    ObjectStore,
    /// Anything in the directory of the git repositories.
    Repository,
    /// `machine.json`, `head.json`, and all that Leaflog did not name.
    Other,
}

impl Role {
    pub fn of(file: &str) -> Self {
        if let Some((machine, period, name)) = names::place_of(file) {
            return match period {
                _ if name == "index" => Role::Index(period),
                Period::Day(day) => {
                    LogId::parse(machine, day, name).map_or(Role::Other, |(log, part)| Role::Log(log, part))
                }
                Period::Year(_) | Period::Month(..) if names::parse_merged(name).is_some() => {
                    Role::MergedTable(period)
                }
                _ => Role::Other,
            };
        }
        // The first two parts are `machines` and the machine's id.
        match file.split('/').skip(2).collect::<Vec<_>>()[..] {
            ["objects", "packs", name] => {
                object_names::parse_pack(name).map_or(Role::ObjectStore, Role::Pack)
            }
            ["objects", "loose", _, name] => name.parse().map_or(Role::ObjectStore, Role::LooseObject),
            ["objects", dir, ..] if object_names::parse_generation(dir).is_some() => Role::Generation,
            ["objects", ..] => Role::ObjectStore,
            ["git", ..] => Role::Repository,
            _ => Role::Other,
        }
    }

    pub fn is_in_object_store(self) -> bool {
        matches!(self, Role::Pack(_) | Role::LooseObject(_) | Role::Generation | Role::ObjectStore)
    }
}

/// The log, pack, loose object or pack log that `file` is, or is a conflict copy of.
///
/// Every sync tool keeps the start of the name, and adds its mark before or after the extension. So
/// `000001.sync-conflict-20261001-ABC.log`, `000001 (conflicted copy).log` and `000001.log-2` all give `000001.log`.
pub(crate) fn original_of(file: &str) -> Option<String> {
    let (dir, name) = file.rsplit_once('/')?;
    let extension = |known: [&'static str; 2]| known.into_iter().find(|extension| name.contains(extension));
    if let Some((machine, Period::Day(day), _)) = names::place_of(file) {
        let number = leading_digits(name).parse().ok()?;
        let revision =
            name.split(".r").skip(1).find_map(|rest| leading_digits(rest).parse().ok()).unwrap_or(1);
        let part = if extension([".data", ".log"])? == ".log" { LogPart::Records } else { LogPart::Data };
        return Some(LogId { machine, day, number, revision }.file(part));
    }
    let original = match dir.split('/').skip(2).collect::<Vec<_>>()[..] {
        ["objects", "packs"] => object_names::pack_name(name.strip_prefix("pack-")?.get(..32)?.parse().ok()?),
        ["objects", "loose", _] => name.get(..64)?.parse::<Sha256>().ok()?.to_string(),
        ["git", ..] => {
            [Some(leading_digits(name)).filter(|digits| digits.len() >= 10)?, extension([".keeper", ".idx"])?]
                .concat()
        }
        _ => return None,
    };
    Some(format!("{dir}/{original}"))
}

fn leading_digits(text: &str) -> &str {
    &text[..text.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(text.len())]
}

impl Folder {
    /// The name of `file` itself, if it is there, and of each of its conflict copies.
    pub fn versions_of(&self, file: &str) -> Result<Vec<String>, Problem> {
        let dir = file.rsplit_once('/').map_or("", |(dir, _)| dir);
        let mut files = self.files_in(dir)?;
        files.retain(|other| original_of(other).as_deref() == Some(file));
        Ok(files)
    }

    /// Each conflict copy in a directory, with the name of its original.
    pub fn conflict_copies_in(&self, dir: &str) -> Result<Vec<(String, String)>, Problem> {
        let with_original = |file: String| {
            original_of(&file).filter(|original| *original != file).map(|original| (file, original))
        };
        Ok(self.files_in(dir)?.into_iter().filter_map(with_original).collect())
    }

    fn files_in(&self, dir: &str) -> Result<Vec<String>, Problem> {
        Ok(self.list(dir)?.iter().map(|name| format!("{dir}/{name}")).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MACHINE: &str = "machines/0123456789abcdef";

    #[test]
    fn a_conflict_copy_leads_to_its_original_whichever_tool_has_named_it() {
        let pack = format!("objects/packs/pack-{}", "ab".repeat(16));
        let loose = format!("objects/loose/cd/{}", "cd".repeat(32));
        let originals = [
            ("2026/10/01/000001", ".log"),
            ("2026/10/01/000012.r3", ".data"),
            (&pack, ".pack"),
            (&loose, ""),
            ("git/0011/0000000007", ".keeper"),
        ];
        for (stem, extension) in originals {
            let original = format!("{MACHINE}/{stem}{extension}");
            for mark in ["", ".sync-conflict-20261001-120000-ABCDEFG", " (conflicted copy 2026-10-01)", " 2"]
            {
                assert_eq!(
                    original_of(&format!("{MACHINE}/{stem}{mark}{extension}")).as_ref(),
                    Some(&original)
                );
                assert_eq!(original_of(&format!("{original}{mark}")).as_ref(), Some(&original));
            }
        }
        assert_eq!(original_of(&format!("{MACHINE}/2026/10/01/notes.log")), None);
        assert_eq!(original_of(&format!("{MACHINE}/objects/packs/pack-é{}", "é".repeat(20))), None);
    }

    #[test]
    fn a_role_follows_from_the_place_of_a_file_and_not_from_a_word_in_its_name() {
        let role = |name: &str| Role::of(&format!("{MACHINE}/{name}"));
        assert_eq!(role("index"), Role::Index(Period::All));
        assert!(matches!(
            role("2026/10/01/000002.r2.data"),
            Role::Log(LogId { number: 2, revision: 2, .. }, LogPart::Data)
        ));
        assert_eq!(role("objects/gen-4/blocks.idx"), Role::Generation);
        assert_eq!(role("objects/CURRENT"), Role::ObjectStore);
        assert_eq!(role("git/objects/index"), Role::Repository);
        assert_eq!(role("2026/000001.log"), Role::Other);
    }
}
