//! Tokens for a part of the tree, which their user gives to apps. They belong to one machine, and never enter the folder.

mod confine;

use std::sync::Arc;

use leaflog_format::NodePath;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::batch::parse_read_path;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::home::random_hex;
use crate::host::if_present;
use crate::json::quote;
use crate::settings::Setup;
use crate::store::Store;

/// The file in the state that lists them.
const FILE: &str = "tokens.json";
const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_NAME_BYTES: usize = 100;

/// What a token allows.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub name: String,
    /// It reaches what is at and beneath this path.
    pub path: String,
    pub read_only: bool,
    /// When it was made, in RFC 3339.
    pub created: String,
}

/// A token as the file has it. The secret itself is kept nowhere.
#[derive(Clone, Serialize, Deserialize)]
struct Saved {
    #[serde(flatten)]
    grant: Grant,
    /// The BLAKE3 hash of the secret, in hexadecimal.
    hash: String,
}

/// A token of an open store.
pub(crate) struct Token {
    grant: Grant,
    part: NodePath,
    hash: blake3::Hash,
    is_revoked: watch::Sender<bool>,
}

/// The tokens of an open store, by name. They are `None` until the file has been read.
type Tokens = Mutex<Option<Vec<Arc<Token>>>>;

impl Token {
    fn new(grant: Grant, hash: blake3::Hash) -> Result<Arc<Self>> {
        let part = parse_read_path(&grant.path)?;
        let grant = Grant { path: part.to_string(), ..grant };
        Ok(Arc::new(Self { grant, part, hash, is_revoked: watch::Sender::new(false) }))
    }

    /// Ends once it has been revoked.
    pub async fn revoked(&self) {
        // It fails only without a sender, and `self` has one.
        let _ = self.is_revoked.subscribe().wait_for(|is_revoked| *is_revoked).await;
    }
}

fn load(setup: &Setup) -> Result<Vec<Arc<Token>>> {
    let file = setup.state.join(FILE);
    let Some(bytes) = if_present(setup.host.fs.read(&file, MAX_FILE_BYTES)).at("read", &file)? else {
        return Ok(Vec::new());
    };
    let parse = || -> Result<_> {
        let saved: Vec<Saved> = serde_json::from_slice(&bytes).map_err(Error::invalid)?;
        let token = |Saved { grant, hash }| Token::new(grant, hash.parse().map_err(Error::invalid)?);
        saved.into_iter().map(token).collect()
    };
    parse().map_err(|error| {
        let message = format!("{} is damaged ({error}); delete it, and add the tokens again", file.display());
        Error::new(ErrorKind::Damaged, message)
    })
}

impl Store {
    fn with_tokens<T>(&self, work: impl FnOnce(&mut Vec<Arc<Token>>) -> Result<T>) -> Result<T> {
        let tokens = self.feature_state::<Tokens>();
        let mut tokens = tokens.lock();
        match &mut *tokens {
            Some(tokens) => work(tokens),
            None => work(tokens.insert(load(&self.setup())?)),
        }
    }

    /// Saves `new`, and only then puts it in the place of `tokens`.
    fn replace_tokens(&self, tokens: &mut Vec<Arc<Token>>, new: Vec<Arc<Token>>) -> Result<()> {
        let saved =
            new.iter().map(|token| Saved { grant: token.grant.clone(), hash: token.hash.to_string() });
        let bytes = serde_json::to_vec_pretty(&Vec::from_iter(saved)).map_err(Error::invalid)?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(Error::new(ErrorKind::TooLarge, "this machine has too many tokens; revoke some"));
        }
        let setup = self.setup();
        let file = setup.state.join(FILE);
        setup.host.fs.replace(&file, &bytes).at("write", &file)?;
        *tokens = new;
        Ok(())
    }

    /// Makes a token, and returns its secret.
    pub(crate) fn add_token(&self, name: &str, path: &str, read_only: bool) -> Result<String> {
        if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            return Err(Error::invalid(format_args!(
                "a token's name has 1 to {MAX_NAME_BYTES} bytes, and no control character"
            )));
        }
        let secret = random_hex::<32>()?;
        let created = self.setup().host.clock.now().to_string();
        let grant = Grant { name: name.into(), path: path.into(), read_only, created };
        let token = Token::new(grant, blake3::hash(secret.as_bytes()))?;
        self.with_tokens(|tokens| {
            if tokens.iter().any(|other| other.grant.name == name) {
                return Err(Error::refused(format_args!(
                    "there is a token called {} already; revoke it first, or choose another name",
                    quote(name)
                )));
            }
            let mut new = [tokens.as_slice(), &[token]].concat();
            new.sort_by(|a, b| a.grant.name.cmp(&b.grant.name));
            self.replace_tokens(tokens, new).map(|()| secret)
        })
    }

    pub(crate) fn grants(&self) -> Result<Vec<Grant>> {
        self.with_tokens(|tokens| Ok(tokens.iter().map(|token| token.grant.clone()).collect()))
    }

    pub(crate) fn revoke_token(&self, name: &str) -> Result<()> {
        self.with_tokens(|tokens| {
            let mut kept = tokens.clone();
            let Some(revoked) = kept.extract_if(.., |token| token.grant.name == name).next() else {
                let message =
                    format!("this machine has no token {}; `agent token list` shows them", quote(name));
                return Err(Error::new(ErrorKind::NotFound, message));
            };
            self.replace_tokens(tokens, kept)?;
            revoked.is_revoked.send_replace(true);
            Ok(())
        })
    }

    /// The token that has this secret.
    pub(crate) fn find_token(&self, secret: &str) -> Result<Option<Arc<Token>>> {
        // Hashes compare in constant time.
        let hash = blake3::hash(secret.as_bytes());
        self.with_tokens(|tokens| Ok(tokens.iter().find(|token| token.hash == hash).cloned()))
    }
}
