//! The call that lists children, and its options as commands and routes spell them.

use clap::{Arg, ArgAction, ArgMatches};
use serde::{Deserialize, Serialize};

use super::read::{Source, Subject, json_line};
use super::{Call, Demand, Io};
use crate::error::{Error, Result};
use crate::json::quote;
use crate::store::Store;
use crate::tree::{ListOptions, Order};

/// Which children are listed: the options of `ls`, and the query of its route.
#[derive(Clone, Default, Serialize, Deserialize, clap::Args)]
pub(crate) struct Selection {
    /// Only keys that start with this
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub prefix: Option<String>,
    /// Only keys after this one, in byte order; with --order-by, only what comes after that child
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    pub after: Option<String>,
    /// Only keys before this one, in byte order
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    pub before: Option<String>,
    /// Last first
    #[arg(long)]
    pub reverse: bool,
    /// At most this many
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Give each child a cursor (implies --json): `start` for the first page, and the last child's for the next
    #[arg(long, value_name = "CURSOR")]
    pub cursor: Option<String>,
    /// Only children whose FIELD equals JSON, or compares to it with !=, <, <=, > or >=; may be repeated
    #[arg(long = "where", value_name = "FIELD=JSON")]
    pub filters: Vec<String>,
    #[command(flatten)]
    pub order: SortFields,
    /// Add each child's value (implies --json)
    #[arg(long)]
    pub values: bool,
    /// Add only these fields as each child's value (implies --json); separate them by commas, or give a JSON array
    #[arg(long, value_name = "FIELDS", conflicts_with = "values")]
    pub fields: Vec<String>,
    /// Print only how many there are
    #[arg(long, conflicts_with_all = ["values", "fields"])]
    pub count: bool,
}

/// The fields of `--order-by` and `--order-by-desc`, in the order in which they were given.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct SortFields(pub Vec<Order>);

impl SortFields {
    /// The names of the two options, as a query spells them.
    pub const NAMES: [&str; 2] = ["order_by", "order_by_desc"];

    /// What the option with one of those names asks for.
    pub fn order(name: &str, field: String) -> Order {
        if name == Self::NAMES[0] { Order::Ascending(field) } else { Order::Descending(field) }
    }
}

impl clap::Args for SortFields {
    fn augment_args(command: clap::Command) -> clap::Command {
        let option = |name| Arg::new(name).value_name("FIELD").action(ArgAction::Append);
        let up = "Sort by this field of each child, lowest first; may be repeated, and the first counts most";
        command
            .arg(option(Self::NAMES[0]).long("order-by").help(up))
            .arg(option(Self::NAMES[1]).long("order-by-desc").help("The same, highest first"))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for SortFields {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for name in Self::NAMES {
            let fields = matches.get_many::<String>(name).into_iter().flatten();
            let orders = fields.map(|field| Self::order(name, field.clone()));
            given.extend(matches.indices_of(name).into_iter().flatten().zip(orders));
        }
        given.sort_by_key(|(position, _)| *position);
        Ok(Self(given.into_iter().map(|(_, order)| order).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}

impl Selection {
    pub fn options(self) -> Result<ListOptions> {
        let fields = self.fields.iter().map(|list| split_fields(list)).collect::<Result<Vec<_>>>()?;
        Ok(ListOptions {
            prefix: self.prefix,
            after: self.after,
            before: self.before,
            reverse: self.reverse,
            limit: self.limit,
            comparisons: self.filters.iter().map(|text| text.parse()).collect::<Result<_>>()?,
            order: self.order.0,
            values: self.values,
            fields: fields.concat(),
            cursor: self.cursor,
            ..ListOptions::default()
        })
    }
}

/// Reads `title,due`, or `["title", "due"]`.
fn split_fields(list: &str) -> Result<Vec<String>> {
    let fields = if list.starts_with('[') {
        serde_json::from_str(list).ok().filter(|fields: &Vec<String>| !fields.is_empty())
    } else {
        list.split(',').map(|field| (!field.is_empty()).then(|| field.to_owned())).collect()
    };
    fields.ok_or_else(|| {
        Error::invalid(format_args!(
            "`{list}` is no list of fields; write title,due or a JSON array of strings"
        ))
    })
}

/// The warning for a field that no child of `path` has.
pub(crate) fn unknown_field(path: &str, field: &str) -> String {
    format!("no child of {path} has the field {}", quote(field))
}

/// Writes a line for each child.
#[derive(Serialize, Deserialize)]
pub(crate) struct List {
    pub subject: Subject,
    pub source: Source,
    pub selection: Selection,
    pub json: bool,
}

impl Call for List {
    const NAME: &str = "list";
    type Reply = ();

    fn run(self, store: &Store, io: &mut Io) -> Result<()> {
        let path = &self.subject.path;
        let only_count = self.selection.count;
        let options = self.selection.options()?;
        let as_json = self.json || options.values || !options.fields.is_empty() || options.cursor.is_some();
        let mut unknown = Vec::new();
        self.source.stream_to_command(store, &self.subject, io, |snapshot, to| {
            unknown = snapshot.unknown_fields(path, &options)?;
            if only_count {
                return writeln!(to, "{}", snapshot.count(path, &options)?).map_err(Error::output);
            }
            snapshot.list(path, &options, &mut |child| {
                if as_json {
                    json_line(to, &child)
                } else if child.key.contains(char::is_control) {
                    // The key is quoted, so that it stays on one line and cannot steer a terminal.
                    json_line(to, &child.key)
                } else {
                    writeln!(to, "{}", child.key)
                }
            })
        })?;
        unknown.iter().for_each(|field| io.caller.warn(&unknown_field(path, field)));
        Ok(())
    }

    fn catches_up(&self) -> bool {
        !self.source.no_cache
    }

    fn demand(&self) -> Demand {
        self.source.demand(&self.subject.path)
    }
}
