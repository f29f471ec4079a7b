//! The three things that people copy or type: the recovery key, a store code and a machine code.
//!
//! Each is written in Crockford's base 32, in groups of four, and ends in check bytes that depend on its kind. So a slip of the
//! hand, and a code of the wrong kind, are both told apart from a code that belongs to another store.

use std::fmt;
use std::sync::LazyLock;

use data_encoding::{Encoding, Specification};
use zeroize::Zeroizing;

use super::derive;

/// It reads either case, takes `O` for zero and `I` or `L` for one, and skips dashes and white space.
static BASE32: LazyLock<Encoding> = LazyLock::new(|| {
    let mut rules = Specification::new();
    rules.symbols.push_str("0123456789ABCDEFGHJKMNPQRSTVWXYZ");
    rules.translate.from.push_str("abcdefghjkmnpqrstvwxyzOoIiLl");
    rules.translate.to.push_str("ABCDEFGHJKMNPQRSTVWXYZ001111");
    rules.ignore.push_str("- \t\r\n");
    rules.encoding().expect("the rules are consistent")
});

const GROUP: usize = 4;

/// What a text stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeKind {
    /// The secret from which a store's id and its first keys follow.
    RecoveryKey,
    /// Lets a newcomer recognise the store.
    StoreCode,
    /// Lets a member recognise the newcomer.
    MachineCode,
}

/// Why a text is not a code of the kind that was asked for. It never repeats the text, which may be a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CodeError {
    /// It is a well-formed code of the second kind.
    #[error("this is a {1}, and not a {0}")]
    OtherKind(CodeKind, CodeKind),
    /// It has too few or too many characters, or one that no code has.
    #[error("the {0} is mistyped: it should be {groups} groups of four letters and digits", groups = .0.groups())]
    Shape(CodeKind),
    /// Its check bytes do not match.
    #[error("the {0} is mistyped: one of its characters is wrong")]
    Check(CodeKind),
}

impl CodeKind {
    const ALL: [Self; 3] = [Self::RecoveryKey, Self::StoreCode, Self::MachineCode];

    /// How many bytes it stands for, and how many check bytes follow those.
    fn lengths(self) -> (usize, usize) {
        if self == Self::RecoveryKey { (20, 5) } else { (16, 4) }
    }

    fn groups(self) -> usize {
        let (payload, check) = self.lengths();
        BASE32.encode_len(payload + check) / GROUP
    }

    fn with_check(self, payload: &[u8]) -> Zeroizing<Vec<u8>> {
        let check: [u8; 5] = derive("check", &[self.to_string().as_bytes(), payload]);
        Zeroizing::new([payload, &check[..self.lengths().1]].concat())
    }

    fn fits(self, bytes: &[u8]) -> bool {
        bytes.get(..self.lengths().0).is_some_and(|payload| *self.with_check(payload) == bytes)
    }

    pub(super) fn write(self, payload: &[u8]) -> Zeroizing<String> {
        let letters = Zeroizing::new(BASE32.encode(&self.with_check(payload)));
        let groups: Vec<_> = (0..letters.len()).step_by(GROUP).map(|at| &letters[at..at + GROUP]).collect();
        Zeroizing::new(groups.join("-"))
    }

    pub(super) fn read<const N: usize>(self, text: &str) -> Result<[u8; N], CodeError> {
        let bytes = Zeroizing::new(BASE32.decode(text.as_bytes()).map_err(|_| CodeError::Shape(self))?);
        match Self::ALL.into_iter().find(|kind| kind.fits(&bytes)) {
            Some(kind) if kind == self => bytes.first_chunk().copied().ok_or(CodeError::Shape(self)),
            Some(other) => Err(CodeError::OtherKind(self, other)),
            None if bytes.len() == self.lengths().0 + self.lengths().1 => Err(CodeError::Check(self)),
            None => Err(CodeError::Shape(self)),
        }
    }
}

impl fmt::Display for CodeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::RecoveryKey => "recovery key",
            Self::StoreCode => "store code",
            Self::MachineCode => "machine code",
        })
    }
}

/// A store code or a machine code. Neither is a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code {
    pub(super) kind: CodeKind,
    pub(super) bytes: [u8; 16],
}

impl Code {
    /// Reads a store code.
    pub fn of_store(text: &str) -> Result<Self, CodeError> {
        Self::parse(CodeKind::StoreCode, text)
    }

    /// Reads a machine code.
    pub fn of_machine(text: &str) -> Result<Self, CodeError> {
        Self::parse(CodeKind::MachineCode, text)
    }

    fn parse(kind: CodeKind, text: &str) -> Result<Self, CodeError> {
        Ok(Self { kind, bytes: kind.read(text)? })
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind.write(&self.bytes))
    }
}
