//! Planning an edit of a text.

use leaflog_format::parts::{Piece, Role, Squash, name_of};
use leaflog_format::{Kind, PathRef, Version};

use super::Folded;
use crate::batch::TextEdit;
use crate::error::{Error, ErrorKind, Result};
use crate::limits::check_text_size;
use crate::tree::leaf::{ValueFlaw, flawed};
use crate::tree::plan::Plan;
use crate::tree::write::Site;
use crate::tree::{Cell, Shown};
use crate::yjs::{Document, EMPTY_UPDATE, Outline, Splice, client_from, difference, rebased};

impl<'a> Plan<'a> {
    /// Plans an edit at a path that the user has named.
    pub(in crate::tree) fn edit_named_text(&mut self, path: PathRef, edit: &TextEdit) -> Result<()> {
        let mut site = self.enter_named(path)?;
        // Whoever names a note in the place of its body must not lose the rest of it.
        if self.shown(path, &site)? == Shown::Object {
            return Err(Error::refused(format_args!(
                "{path} is an object, so it cannot be a text; name a key in it"
            )));
        }
        self.edit_text(path, &mut site, edit)
    }

    /// Edits the text at `path`, which it makes of nothing or of a string. A `Put` replaces anything else too.
    pub(super) fn edit_text(&mut self, path: PathRef, site: &mut Site<'a>, edit: &TextEdit) -> Result<()> {
        let shown = self.shown(path, site)?;
        let found = match &shown {
            Shown::Leaf(leaf) => Some(leaf),
            _ => None,
        };
        if let TextEdit::Update { id: Some(id), .. } = edit
            && !found.is_some_and(|head| head.kind == Kind::Text && head.id().to_string() == *id)
        {
            return Err(Error::new(
                ErrorKind::Condition,
                format_args!(
                    "the text at {path} has been removed or replaced, so nothing was written; load it again"
                ),
            ));
        }
        let string: Option<String> = found.map(|leaf| self.view().parse(leaf)).transpose()?.flatten();
        let head = match (found, string, edit) {
            (Some(head), ..) if head.kind == Kind::Text => head.clone(),
            (Some(record), Some(string), _) => self.convert(path, site, &string, record)?,
            (_, _, TextEdit::Put { text, .. }) => return self.start_text(path, site, text).map(drop),
            _ if shown == Shown::Absent => self.start_text(path, site, "")?,
            _ => {
                return Err(Error::refused(format_args!("{path} holds neither a text nor a string")));
            }
        };

        let (mut folded, known) = match (self.open_text(path, &head)?, edit) {
            (Ok(opened), _) => opened,
            (Err(_), TextEdit::Put { text, .. }) => return self.start_text(path, site, text).map(drop),
            (Err(flaw), _) => return Err(flawed(flaw).within(path)),
        };
        let update = self.update_for(&mut folded, edit).map_err(|error| error.within(path))?;
        self.edited.insert(path.to_path(), (folded, known));
        if update == EMPTY_UPDATE { Ok(()) } else { self.stage_edit(path, site, head.id(), &update, known) }
    }

    /// The text with this head, ready for an edit, and the highest version among its parts.
    fn open_text(&mut self, path: PathRef, head: &Cell) -> Result<Result<(Folded, Version), ValueFlaw>> {
        // Listing the parts again for each edit of a long batch would take quadratic time.
        if let Some(opened) =
            self.edited.remove(&path.to_path()).filter(|(folded, _)| folded.id() == head.id())
        {
            return Ok(Ok(opened));
        }
        let folds = self.texts.folds();
        let mut parts = self.view().parts_of(path, head)?;
        // Another machine's edits may have come ahead of its own head with this id. They have not shown so far, so the
        // edit in hand says nothing about them.
        parts.retain(|part| part.cell.is_staged() || !head.is_staged());
        let known = parts.iter().map(|part| part.cell.committed_version()).max().unwrap_or_default();
        Ok(folds.fold_for_edit(path, head.id(), &parts, self.author.now)?.map(|folded| (folded, known)))
    }

    /// Lets the next reader or writer go on from the texts as the batch leaves them.
    pub(in crate::tree) fn hand_back_texts(&mut self) {
        for (path, (folded, _)) in std::mem::take(&mut self.edited) {
            self.texts.folds().keep(path.as_ref(), folded);
        }
    }

    fn update_for(&self, folded: &mut Folded, edit: &TextEdit) -> Result<Vec<u8>> {
        let splices = match edit {
            TextEdit::Put { text, base: None } => difference(folded.string(), text),
            TextEdit::Put { text, base: Some(base) } => rebased(base, text, folded.string()),
            TextEdit::Splice { at, delete, insert } => {
                vec![splice_in(folded.string(), *at, *delete, insert)?]
            }
            TextEdit::Update { bytes, .. } => return take_from_editor(folded, bytes),
        };
        let (deleted, inserted) = splices
            .iter()
            .fold((0, 0), |sums, splice| (sums.0 + splice.deleted.len(), sums.1 + splice.inserted.len()));
        if inserted > deleted {
            check_text_size(folded.string().len() + inserted - deleted)?;
        }
        if !self.is_deliberate || inserted == 0 {
            return Ok(folded.splice(&splices));
        }
        let update = repeatable(folded.document(), &splices);
        take_from_editor(folded, &update)
    }

    /// Stages a text that takes the place of a string.
    fn convert(
        &mut self,
        path: PathRef,
        site: &mut Site<'a>,
        string: &str,
        record: &Cell,
    ) -> Result<Cell<'a>> {
        if record.is_staged() {
            return self.start_text(path, site, string);
        }
        let head = self.make_head(path, site, Kind::Text, 0)?;
        // The string is no new edit. It loses no conflict, and goes with any purge that covers its record.
        let bytes = Squash { edits: Vec::new(), update: &first_update(string)? }.encode();
        let piece = Piece { oldest: record.version, bytes: &bytes, ..Piece::default() };
        self.stage_pieces(path, site, piece, (head.id(), Role::Squash), Version(0)).map(|()| head)
    }

    /// Stages a new text.
    fn start_text(&mut self, path: PathRef, site: &mut Site<'a>, text: &str) -> Result<Cell<'a>> {
        let head = self.make_head(path, site, Kind::Text, 0)?;
        self.stage_edit(path, site, head.id(), &first_update(text)?, Version(0)).map(|()| head)
    }

    fn stage_edit(
        &mut self,
        path: PathRef,
        site: &Site<'a>,
        id: Version,
        update: &[u8],
        known: Version,
    ) -> Result<()> {
        let piece = Piece { ordinal: self.edits, bytes: update, ..Piece::default() };
        self.edits = self.edits.saturating_add(1);
        self.stage_pieces(path, site, piece, (id, Role::Edit), known)
    }

    fn stage_pieces(
        &mut self,
        path: PathRef,
        site: &Site<'a>,
        whole: Piece,
        (id, role): (Version, Role),
        known: Version,
    ) -> Result<()> {
        let pieces = whole.cut(id, role).expect("an update within the limits has few enough pieces");
        pieces.into_iter().try_for_each(|piece| self.stage_part(path, site, piece, known))
    }
}

/// The update that gives a new text its string. It is the same on every machine, so two that write it get the string once.
fn first_update(string: &str) -> Result<Vec<u8>> {
    check_text_size(string.len())?;
    let client = client_from(name_of(string.as_bytes()));
    Ok(Document::new(client).splice("", &[Splice { deleted: 0..0, inserted: string }]))
}

/// An update whose client is a hash of all else in it. Two machines that undo one edit while they are apart then insert the
/// same characters, and not each its own.
fn repeatable(document: &Document, splices: &[Splice]) -> Vec<u8> {
    let string = document.string();
    let by = |client| document.copy_for(client).splice(&string, splices);
    let mut client = client_from(name_of(&by(0)));
    while document.clock_of(client) > 0 {
        client = client_from(name_of(&client.to_be_bytes()));
    }
    by(client)
}

/// A splice whose position and length count code points.
fn splice_in<'s>(string: &str, at: usize, delete: usize, inserted: &'s str) -> Result<Splice<'s>> {
    let offset =
        |rest: &str, letters: usize| rest.char_indices().map(|(at, _)| at).chain([rest.len()]).nth(letters);
    let deleted = offset(string, at).and_then(|start| Some(start..start + offset(&string[start..], delete)?));
    let past_the_end = || {
        let length = string.chars().count();
        Error::refused(format_args!(
            "the text has {length} code points, so a splice of {delete} at {at} goes past its end"
        ))
    };
    Ok(Splice { deleted: deleted.ok_or_else(past_the_end)?, inserted })
}

fn take_from_editor(folded: &mut Folded, update: &[u8]) -> Result<Vec<u8>> {
    let refuse = |flaw| Error::invalid(format_args!("the Yjs update {flaw}, so nothing was written"));
    let outline = Outline::of(update).map_err(refuse)?;
    if !folded.document().can_take(&outline) {
        return Err(Error::new(
            ErrorKind::Condition,
            "the Yjs update builds on changes that this machine lacks, so nothing was written; send all since its state vector",
        ));
    }
    let length = folded.string().len();
    let news = folded.take_news(update, &outline).map_err(refuse)?;
    if folded.string().len() > length {
        check_text_size(folded.string().len())?;
    }
    Ok(news)
}
