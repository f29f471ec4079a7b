//! The input: Debian's package index as JSON Lines, and seeded questions about it with their answers.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The field that names a document.
pub const KEY: &str = "Package";
const QUESTIONS: usize = 200_000;
const SEED: u64 = 8;

pub type Document = BTreeMap<String, String>;

/// An order-free digest of answers.
#[derive(Default, PartialEq, Debug)]
pub struct Answers(pub u64);

impl Answers {
    pub fn field(&mut self, value: &str) {
        self.0 += u64::from(crc32fast::hash(value.as_bytes()));
    }

    pub fn document(&mut self, document: &Document) {
        document
            .iter()
            .for_each(|(field, value)| [field, value].into_iter().for_each(|text| self.field(text)));
    }
}

/// A package and one of its fields.
pub type Question<'a> = (&'a str, &'a str);

/// The files of one size of the data.
pub struct Data(pub PathBuf);

impl Data {
    pub fn rows(&self) -> PathBuf {
        self.0.join("packages.jsonl")
    }

    /// The digests of all fields and of all documents that are asked for, then a package and a field a line.
    pub fn questions(&self) -> Result<Questions> {
        Ok(Questions(fs::read_to_string(self.0.join("questions"))?))
    }

    /// Makes the files, unless they exist, from so many copies of the index that `apt-cache` prints.
    pub fn prepare(&self, copies: usize) -> Result<()> {
        if self.0.join("questions").exists() {
            return Ok(());
        }
        let index =
            Command::new("apt-cache").arg("dumpavail").output().context("the data comes from apt-cache")?;
        let packages = parse(&String::from_utf8(index.stdout)?);
        ensure!(!packages.is_empty(), "apt-cache lists no packages; run `apt-get update`");
        let copy = |number: usize| {
            let mut document = packages[number % packages.len()].clone();
            if number >= packages.len() {
                document.insert(KEY.into(), format!("{}#{}", document[KEY], number / packages.len()));
            }
            document
        };
        fs::create_dir_all(&self.0)?;
        let mut rows = BufWriter::new(File::create(self.rows())?);
        (0..packages.len() * copies)
            .try_for_each(|number| writeln!(rows, "{}", serde_json::json!(copy(number))))?;
        rows.into_inner()?.sync_all()?;

        let (mut rng, mut asked) = (fastrand::Rng::with_seed(SEED), String::new());
        let (mut fields, mut documents) = (Answers::default(), Answers::default());
        for _ in 0..QUESTIONS {
            let document = copy(rng.usize(..packages.len() * copies));
            let (field, value) = rng.choice(&document).context("a package has no fields")?;
            fields.field(value);
            documents.document(&document);
            asked += &format!("{} {field}\n", document[KEY]);
        }
        Ok(fs::write(self.0.join("questions"), format!("{} {}\n{asked}", fields.0, documents.0))?)
    }
}

pub struct Questions(String);

impl Questions {
    fn pairs(&self) -> impl Iterator<Item = Question<'_>> {
        self.0.lines().filter_map(|line| line.split_once(' '))
    }

    pub fn asked(&self) -> Vec<Question<'_>> {
        self.pairs().skip(1).collect()
    }

    /// What reading every field, and every document, must come to.
    pub fn expected(&self) -> Result<(Answers, Answers)> {
        let (fields, documents) = self.pairs().next().context("there are no questions")?;
        Ok((Answers(fields.parse()?), Answers(documents.parse()?)))
    }
}

/// The first stanza of each package, without its maintainer's name and address.
fn parse(index: &str) -> Vec<Document> {
    let (mut packages, mut seen) = (Vec::new(), std::collections::HashSet::new());
    for stanza in index.split("\n\n") {
        // A line that starts with a space continues a field.
        let folded = stanza.replace("\n ", "\0");
        let fields =
            folded.lines().filter_map(|line| line.split_once(':')).filter(|(name, _)| *name != "Maintainer");
        let document: Document =
            fields.map(|(name, value)| (name.into(), value.trim().replace('\0', "\n"))).collect();
        if document.get(KEY).is_some_and(|name| seen.insert(name.clone())) {
            packages.push(document);
        }
    }
    packages
}
