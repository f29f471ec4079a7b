//! The table of commands, in the order of `agent --help`.

use super::{
    Session, doctor, encrypt, files, history, init, machines, manuals, pack, past, purge, read, repo, serve,
    space, status, stores, tables, text, tokens, transfer, undo, upgrade, upkeep, write,
};
use crate::calls::read::RequireComplete;
use crate::error::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Create a store in a synced folder, or join the one that is there
    Init(init::InitCommand),
    /// Show what has arrived, what is pending, and who holds this machine's writes
    Status(status::StatusCommand),

    /// Print the JSON at a path
    Get(read::GetCommand),
    /// List the children of a path
    Ls(read::LsCommand),
    /// Make a path equal to some JSON
    Put(write::PutCommand),
    /// Change only the fields that a JSON Merge Patch names
    Patch(write::PatchCommand),
    /// Delete a path and all beneath it; final for an entry
    Rm(write::RmCommand),
    /// Write or edit a text, in which edits from several machines all survive
    #[command(subcommand)]
    Text(text::TextCommand),
    /// Add to a counter, in which increments from several machines all count
    Incr(write::IncrCommand),
    /// Add an entry under a generated name, and print its path
    Add(write::AddCommand),
    /// Make a path point at an entry
    Link(write::LinkCommand),
    /// List the links that point at an entry, and the entries that it owns
    Refs(read::RefsCommand),
    /// Apply JSON Lines of operations, all or none
    Batch(write::BatchCommand),
    /// Print a key that sorts between two others, for an ordered list
    SortKey(write::SortKeyCommand),
    /// Print a path's value and then each change to it, as JSON Lines
    Watch(read::WatchCommand),
    /// Add, list or remove the tables that SQL reads
    #[command(subcommand)]
    Table(tables::TableCommand),
    /// Run a query on the tables
    Sql(tables::SqlCommand),
    /// Store or read files and directories, of any size
    #[command(subcommand)]
    File(files::FileCommand),
    /// List, verify, recompact or remove git repositories
    #[command(subcommand)]
    Repo(repo::RepoCommand),

    /// Read a file of JSON or JSON Lines, of any size
    Import(transfer::ImportCommand),
    /// Write everything to a directory, as JSON Lines, files and git bundles
    Export(transfer::ExportCommand),
    /// Read an export into this store
    Load(transfer::LoadCommand),
    /// Copy this store into a new one that is encrypted
    Encrypt(encrypt::EncryptCommand),

    /// Show the earlier values of a path, with machine and time
    History(history::HistoryCommand),
    /// Show writes that lost to a concurrent one
    Conflicts(past::ConflictsCommand),
    /// Settle a conflict, by accepting the winner or with a merged value
    Resolve(past::ResolveCommand),
    /// Bring back an earlier state, as a new write
    Restore(past::RestoreCommand),
    /// Reverse one write, and leave later changes alone
    Undo(undo::UndoCommand),
    /// Remove a path, and have every machine forget its past
    Purge(purge::PurgeCommand),

    /// Read what has arrived, and tell the other machines
    Sync(upkeep::SyncCommand),
    /// Wait until this machine is complete, or until others hold its writes
    Wait(upkeep::WaitCommand),
    /// Seal the open day now
    Seal(upkeep::SealCommand),
    /// Show what takes the folder's space, and how to free it
    Space(space::SpaceCommand),
    /// Give back the space of deleted and replaced data
    Compact(upkeep::CompactCommand),
    /// Check the files in the folder
    Verify(upkeep::VerifyCommand),
    /// Find and explain trouble, and on request repair it
    Doctor(doctor::DoctorCommand),
    /// Move the store to the newest format
    Upgrade(upgrade::UpgradeCommand),
    /// Build, check or tidy the packs that hold the bytes of files
    #[command(subcommand)]
    Pack(pack::PackCommand),
    /// List, rename, approve, remove, retire, take over or forget machines
    #[command(subcommand)]
    Machine(machines::MachineCommand),
    /// List the stores of this home, choose the default, or forget one
    #[command(subcommand)]
    Store(stores::StoreCommand),

    /// Run the service in the foreground
    Run(serve::RunCommand),
    /// Start the service at login, or stop doing so
    #[command(subcommand)]
    Service(serve::ServiceCommand),
    /// Open the dashboard in a browser
    Dashboard(serve::DashboardCommand),
    /// Print the token of the HTTP API, or manage tokens for parts of the tree
    Token(tokens::TokenCommand),
    /// Print a shell's completion script
    Completions(manuals::CompletionsCommand),
    /// Write a manual page for each command
    Manuals(manuals::ManualsCommand),
}

impl Command {
    /// Whether `--require-complete` is checked before the command runs. Reads are not listed, since each checks the
    /// very state that it reads.
    fn needs_check_of_completeness(&self) -> bool {
        matches!(
            self,
            Self::Status(_)
                | Self::Put(_)
                | Self::Patch(_)
                | Self::Rm(_)
                | Self::Text(_)
                | Self::Incr(_)
                | Self::Add(_)
                | Self::Link(_)
                | Self::Batch(_)
                | Self::File(files::FileCommand::Put(_))
                | Self::Import(_)
                | Self::Load(_)
                | Self::Resolve(_)
                | Self::Restore(_)
                | Self::Undo(_)
        )
    }

    pub fn run(self, session: &Session) -> Result<()> {
        if session.options.require_complete && self.needs_check_of_completeness() {
            session.call(RequireComplete)?;
        }
        match self {
            Self::Init(command) => command.run(session),
            Self::Status(command) => command.run(session),
            Self::Get(command) => command.run(session),
            Self::Ls(command) => command.run(session),
            Self::Put(command) => command.run(session),
            Self::Patch(command) => command.run(session),
            Self::Rm(command) => command.run(session),
            Self::Text(command) => command.run(session),
            Self::Incr(command) => command.run(session),
            Self::Add(command) => command.run(session),
            Self::Link(command) => command.run(session),
            Self::Refs(command) => command.run(session),
            Self::Batch(command) => command.run(session),
            Self::SortKey(command) => command.run(),
            Self::Watch(command) => command.run(session),
            Self::Table(command) => command.run(session),
            Self::Sql(command) => command.run(session),
            Self::File(command) => command.run(session),
            Self::Repo(command) => command.run(session),
            Self::Import(command) => command.run(session),
            Self::Export(command) => command.run(session),
            Self::Load(command) => command.run(session),
            Self::Encrypt(command) => command.run(session),
            Self::History(command) => command.run(session),
            Self::Conflicts(command) => command.run(session),
            Self::Resolve(command) => command.run(session),
            Self::Restore(command) => command.run(session),
            Self::Undo(command) => command.run(session),
            Self::Purge(command) => command.run(session),
            Self::Space(command) => command.run(session),
            Self::Sync(command) => command.run(session),
            Self::Wait(command) => command.run(session),
            Self::Seal(command) => command.run(session),
            Self::Compact(command) => command.run(session),
            Self::Verify(command) => command.run(session),
            Self::Doctor(command) => command.run(session),
            Self::Upgrade(command) => command.run(session),
            Self::Pack(command) => command.run(session),
            Self::Machine(command) => command.run(session),
            Self::Store(command) => command.run(session),
            Self::Run(command) => command.run(session),
            Self::Service(command) => command.run(session),
            Self::Dashboard(command) => command.run(session),
            Self::Token(command) => command.run(session),
            Self::Completions(command) => command.run(session),
            Self::Manuals(command) => command.run(session),
        }
    }
}
