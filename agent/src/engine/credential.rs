//! What a machine shows in order to create or join an encrypted store, and which store that leads to.

use std::path::Path;

use leaflog_format::MachineId;
use leaflog_format::encryption::{Code, RecoverySecret, Roster, Statement, StoreId, StoreRoot};

use crate::error::{Error, ErrorKind, Result};
use crate::folder::Folder;
use crate::host::Host;

const WAIT_ADVICE: &str = "wait until the sync tool has brought more, and try again";

/// A way into an encrypted store.
#[derive(Clone)]
pub enum Credential {
    /// Creates the store that has this recovery key.
    Create(RecoverySecret),
    /// Joins the store that has this recovery key, at once.
    RecoveryKey(RecoverySecret),
    /// Asks to join the store that has this code. A member has to approve.
    StoreCode(Code),
}

/// The store that a credential leads to.
pub(crate) struct Destination {
    pub root: StoreRoot,
    /// The statements with which a store code was matched. They must be kept, since the folder could hide them from a second look.
    pub statements: Vec<Statement>,
}

impl From<StoreRoot> for Destination {
    fn from(root: StoreRoot) -> Self {
        Self { root, statements: Vec::new() }
    }
}

impl Credential {
    pub(crate) fn recovery_key(&self) -> Option<&RecoverySecret> {
        match self {
            Self::Create(key) | Self::RecoveryKey(key) => Some(key),
            Self::StoreCode(_) => None,
        }
    }

    /// The store in `folder` that it leads to, or that it would create there. It writes nothing.
    pub(crate) fn store_in(&self, folder: &Folder) -> Result<Destination> {
        let layout = folder.layout()?;
        let shown = folder.root().display();
        let stores = &layout.encrypted_stores;
        match self {
            Self::Create(key) if stores.contains(&key.root().id()) => Ok(key.root().into()),
            Self::Create(key) => must_be_vacant(folder).map(|()| key.root().into()),
            _ if stores.is_empty() && layout.has_plain_store => Err(Error::refused(format_args!(
                "the store in {shown} is not encrypted, so no key or code joins it; if it should be, the folder is the \
                 wrong one or has been swapped"
            ))),
            _ if stores.is_empty() => Err(Error::new(
                ErrorKind::Pending,
                format_args!("{shown} holds no encrypted store; check the path, or {WAIT_ADVICE}"),
            )),
            Self::RecoveryKey(key) => store_of_key(folder, stores, key.root()).map(Destination::from),
            Self::StoreCode(code) => store_of_code(folder, stores, code),
        }
    }
}

/// Fails if the folder shows any store. Plaintext that a cloud has held cannot be taken back, so none is encrypted in place.
pub(crate) fn must_hold_no_store(host: &Host, root: &Path) -> Result<()> {
    must_be_vacant(&Folder::new(host.fs.clone(), root, MachineId::default()))
}

fn must_be_vacant(folder: &Folder) -> Result<()> {
    let shown = folder.root().display();
    if !folder.layout()?.encrypted_stores.is_empty() {
        Err(Error::refused(format_args!(
            "{shown} already holds an encrypted store; join it with `agent init DIR --join`"
        )))
    } else if folder.layout()?.has_plain_store {
        Err(Error::refused(format_args!(
            "{shown} already holds a store that is not encrypted; `agent encrypt NEW-DIR` copies it into one that is"
        )))
    } else {
        Ok(())
    }
}

fn store_of_key(folder: &Folder, stores: &[StoreId], root: StoreRoot) -> Result<StoreRoot> {
    let (store, shown) = (root.id(), folder.root().display());
    if !stores.contains(&store) {
        return Err(Error::refused(format_args!(
            "this recovery key belongs to another store than the one in {shown}; check the key and the folder"
        )));
    }
    // A machine that knew of no other would call itself complete.
    let files = folder.within_store(store).key_files(store);
    let mut roster = Roster::of_checked(&root, []);
    files.iter().for_each(|(_, file)| roster.take_signed_by_members(&file.statements));
    if roster.members().is_empty() && !roster.removed().is_empty() {
        return Err(Error::refused(format_args!(
            "every machine of the store in {shown} has been removed, so nothing there can be trusted; run `agent export` on \
             one that is yours, and load that into a new store"
        )));
    }
    if roster.members().is_empty() {
        let what = format_args!("no key file of the store in {shown} has arrived");
        return Err(Error::new(ErrorKind::Pending, format_args!("{what}; {WAIT_ADVICE}")));
    }
    Ok(root)
}

/// The store whose key files have all the removals that the code stands for. Whoever shows a code has written a key file
/// with just those.
fn store_of_code(folder: &Folder, stores: &[StoreId], code: &Code) -> Result<Destination> {
    for &store in stores {
        for (_, file) in folder.within_store(store).key_files(store) {
            // Anyone can write a key file, so a removal counts only with the signature of the recovery key.
            let mut roster = Roster::of_checked(&file.root, []);
            roster.take_signed_by_members(&file.statements);
            if !roster.members().is_empty() && file.root.code(&roster.removed()) == *code {
                return Ok(Destination {
                    root: file.root,
                    statements: roster.statements().iter().cloned().collect(),
                });
            }
        }
    }
    Err(Error::new(
        ErrorKind::Pending,
        format_args!(
            "nothing in {} matches this store code: it is another store's, or some of this store's key files have not \
             arrived; check the code and the folder, or {WAIT_ADVICE}",
            folder.root().display()
        ),
    ))
}
