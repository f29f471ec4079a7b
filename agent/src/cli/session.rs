//! How a command reaches its store: through the service if one runs, and otherwise by opening it.
//!
//! Without a service, a command has the store to itself, and others wait. So it never holds the store
//! while it waits for another program: input is read first, and output is printed afterwards.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use clap::Parser;

use super::progress::ProgressDisplay;
use super::{Program, output};
use crate::calls::client::Client;
use crate::calls::read::Subject;
use crate::calls::upkeep::GetStatus;
use crate::calls::{Call, Caller, Io, RunningService};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::files::Packing;
use crate::home::{Home, JoinedStore};
use crate::host::Host;
use crate::service::descriptors;
use crate::service::syncthing::Rescanner;
use crate::store::Store;

/// A command that has waited this long for its turn says so.
const LONG_WAIT: Duration = Duration::from_secs(2);
/// Output beyond this waits in a file rather than in memory.
const SPOOL_BYTES: usize = 1 << 20;

#[derive(Clone, Parser)]
#[command(next_help_heading = "Options of every command", about = None)]
pub(super) struct GlobalOptions {
    /// This machine's private directory: state, cache and config.toml
    #[arg(long, global = true, env = "LEAFLOG_HOME", value_name = "DIR", hide_env_values = true)]
    pub home: Option<PathBuf>,
    /// Use the store in this folder [env: LEAFLOG_FOLDER]
    #[arg(long, global = true, value_name = "DIR", conflicts_with = "store")]
    pub folder: Option<PathBuf>,
    /// Use the store with this alias [env: LEAFLOG_STORE]
    #[arg(long, global = true, value_name = "ALIAS")]
    pub store: Option<String>,
    /// Make a read or a write exit 4 while files are on their way
    #[arg(long, global = true)]
    pub require_complete: bool,
    /// Whether `folder` and `store` come from the environment, and not from options.
    #[arg(skip)]
    pub is_inherited: bool,
}

/// One run of a program.
pub(super) struct Session {
    pub program: Program,
    pub options: GlobalOptions,
    pub home: Home,
    place: OnceLock<JoinedStore>,
    progress: ProgressDisplay,
}

/// The store, for several calls. Drop it before waiting for anything else.
pub(super) struct Connection<'a> {
    session: &'a Session,
    access: Access,
}

enum Access {
    /// The service has the store, and runs the calls.
    Served(Client),
    /// This process has the store, and runs the calls itself.
    Direct {
        store: Store,
        caught_up: bool,
        /// This is dropped after the store, so that it hears of the head that the store publishes as it closes.
        rescanner: Option<Rescanner>,
    },
}

impl Session {
    pub fn new(host: Host, program: Program, mut options: GlobalOptions) -> Result<Self> {
        descriptors::raise_limit();
        // Either option overrules both variables.
        if options.folder.is_none() && options.store.is_none() {
            options.is_inherited = true;
            let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
            options.folder = variable("LEAFLOG_FOLDER").map(PathBuf::from);
            options.store = variable("LEAFLOG_STORE").map(|alias| alias.to_string_lossy().into_owned());
        }
        let home = match &options.home {
            Some(dir) => Home::at(host, dir)?,
            None => Home::of_user(host)?,
        };
        Ok(Self { program, options, home, place: OnceLock::new(), progress: ProgressDisplay::default() })
    }

    /// A session for a program that has no options of its own. `alias` overrules the environment.
    pub fn from_env(alias: Option<&str>) -> Result<Self> {
        let mut options = GlobalOptions::try_parse_from(["agent"]).map_err(Error::invalid)?;
        options.store = alias.map(str::to_owned);
        Self::new(Host::real(), Program::of_process(), options)
    }

    /// A session in the same home, for the store with this alias.
    pub fn with_store(&self, alias: &str) -> Self {
        let options = GlobalOptions { store: Some(alias.to_owned()), folder: None, ..self.options.clone() };
        Self {
            program: self.program.clone(),
            options,
            home: self.home.clone(),
            place: OnceLock::new(),
            progress: ProgressDisplay::default(),
        }
    }

    /// The store that the options choose.
    pub fn place(&self) -> Result<&JoinedStore> {
        if let Some(place) = self.place.get() {
            return Ok(place);
        }
        let place = self.home.choose(self.options.folder.as_deref(), self.options.store.as_deref())?;
        if let (Some(folder), Some(alias)) = (&self.options.folder, &self.options.store)
            && self.home.choose(Some(folder), None)?.alias != *alias
        {
            let settings = if self.options.is_inherited {
                "LEAFLOG_STORE and LEAFLOG_FOLDER"
            } else {
                "--store and --folder"
            };
            return Err(Error::refused(format_args!("{settings} name different stores; keep one of them")));
        }
        Ok(self.place.get_or_init(|| place))
    }

    /// Refuses an option that names another store than the one in `dir`, which the command has as its argument.
    /// `new_alias` is what the command would call a store that it joins.
    pub fn check_agrees_with(&self, dir: &Path, new_alias: Option<&str>) -> Result<()> {
        if self.options.is_inherited {
            return Ok(());
        }
        let resolved =
            |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).at("find", path);
        if let Some(folder) = &self.options.folder
            && resolved(folder)? != resolved(dir)?
        {
            return Err(Error::refused(format_args!(
                "--folder names another folder than {}; keep one of them",
                dir.display()
            )));
        }
        let Some(alias) = self.options.store.as_deref() else { return Ok(()) };
        let agrees = match (self.home.choose(Some(dir), None), new_alias) {
            (_, Some(new_alias)) => new_alias == alias,
            (Ok(joined), None) => joined.alias == alias,
            (Err(_), None) => resolved(dir)?.ends_with(alias),
        };
        if !agrees {
            return Err(Error::refused(format_args!(
                "--store {alias} does not name the store in {}; leave it out, \
                 or give a new store that name with `agent init DIR --alias {alias}`",
                dir.display()
            )));
        }
        Ok(())
    }

    /// What a read of `path` asks for.
    pub fn subject(&self, path: String) -> Subject {
        Subject { path, require_complete: self.options.require_complete }
    }

    /// Waits for this command's turn, or for a service that is starting.
    pub fn connect(&self) -> Result<Connection<'_>> {
        self.connect_until(None)
    }

    /// Fails with [`ErrorKind::Busy`] at the deadline.
    pub fn connect_until(&self, deadline: Option<Instant>) -> Result<Connection<'_>> {
        let place = self.place()?;
        let started = Instant::now();
        let mut has_told_user = false;
        let rescanner = Rescanner::start(place, |outcome| outcome.unwrap_or_else(output::warn));
        let on_write = Rescanner::listener(rescanner.as_ref());
        loop {
            // The store's lock is tried first. If nobody holds it, any `service.json` is from a service that has died.
            let busy = match place.open(on_write.clone()) {
                Ok(store) => {
                    let access = Access::Direct { store, caught_up: false, rescanner };
                    return Ok(Connection { session: self, access });
                }
                Err(error) if error.kind() == ErrorKind::Busy => error,
                Err(error) => return Err(error),
            };
            if let Some(client) = Client::connect(&place.setup.state)? {
                return Ok(Connection { session: self, access: Access::Served(client) });
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Err(busy);
            }
            if started.elapsed() > LONG_WAIT && !has_told_user {
                has_told_user = true;
                output::note("waiting for its turn: another command, an app or a busy service has the store");
            }
            std::thread::sleep(
                (started.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(25)),
            );
        }
    }

    pub fn call<C: Call>(&self, call: C) -> Result<C::Reply> {
        self.connect()?.call(call)
    }

    /// Makes a call whose output is for a reader that may be slow, or may itself be running commands.
    pub fn call_and_print<C: Call>(&self, call: C, to: &mut dyn Write) -> Result<C::Reply> {
        let mut connection = self.connect()?;
        if connection.is_served() {
            return connection.stream(call, &mut io::empty(), to);
        }
        let spool = tempfile::spooled_tempfile_in(SPOOL_BYTES, &self.place()?.setup.state);
        let mut spool = io::BufWriter::with_capacity(64 << 10, spool);
        let reply = connection.stream(call, &mut io::empty(), &mut spool)?;
        drop(connection);
        let mut spool = spool.into_inner().map_err(|error| Error::output(error.into_error()))?;
        spool.rewind().map_err(Error::output)?;
        io::copy(&mut spool, to).map_err(Error::output)?;
        to.flush().map_err(Error::output)?;
        Ok(reply)
    }

    pub fn stream<C: Call>(&self, call: C, input: &mut dyn Read, output: &mut dyn Write) -> Result<C::Reply> {
        self.connect()?.stream(call, input, output)
    }

    /// Opens an input that can be read without waiting for another program. Stdin, which is named `-`, and other
    /// pipes are first copied to a temporary file.
    pub fn input_as_file(&self, path: &Path) -> Result<File> {
        let state = &self.place()?.setup.state;
        let mut source = open_input(path)?;
        if path.is_file() && path != Path::new("-") {
            return File::open(path).at("read", path);
        }
        let mut copy = tempfile::tempfile_in(state).at("create a file in", state)?;
        io::copy(&mut source, &mut copy).and_then(|_| copy.rewind()).at("copy", path)?;
        Ok(copy)
    }
}

/// Opens a file, or stdin for `-`.
pub(super) fn open_input(path: &Path) -> Result<Box<dyn Read>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path).at("read", path)?))
}

impl Caller for Session {
    fn progress(&self, label: &str, done: u64, total: Option<u64>) {
        self.progress.show(label, done, total);
    }

    fn warn(&self, message: &str) {
        self.progress.suspend(|| output::warn(message));
    }

    fn note(&self, message: &str) {
        output::note(message);
    }

    fn check(&self) -> Result<()> {
        output::check_reader().map_err(Error::output)
    }

    fn service(&self) -> Option<&RunningService> {
        None
    }
}

impl Connection<'_> {
    pub fn is_served(&self) -> bool {
        matches!(self.access, Access::Served(_))
    }

    pub fn call<C: Call>(&mut self, call: C) -> Result<C::Reply> {
        self.stream(call, &mut io::empty(), &mut io::sink())
    }

    pub fn stream<C: Call>(
        &mut self,
        call: C,
        input: &mut dyn Read,
        output: &mut dyn Write,
    ) -> Result<C::Reply> {
        let session = self.session;
        let mut io = Io { input, output, caller: session };
        let reply = match &mut self.access {
            Access::Served(client) => client.call(&call, &mut io),
            Access::Direct { store, caught_up, rescanner } => {
                if call.catches_up() && !*caught_up {
                    *caught_up = true;
                    session.progress("Reading the folder", 0, None);
                    let outcome = store.catch_up_if_there_is_room();
                    session.progress.clear();
                    outcome?.iter().for_each(output::warn);
                }
                // A service would know already whether Syncthing takes its requests.
                if let Some(rescanner) = rescanner.as_ref().filter(|_| C::NAME == GetStatus::NAME) {
                    rescanner.probe_for(store);
                }
                let reply = call.run(store, &mut io);
                // A service would do this in its upkeep.
                if let Err(error) = Packing::new(store).remove_strays() {
                    output::warn(format_args!("{error}; `agent compact` frees what the command has left"));
                }
                reply
            }
        };
        session.progress.clear();
        let reply = reply?;
        output.flush().map_err(Error::output)?;
        Ok(reply)
    }
}
