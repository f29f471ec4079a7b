//! What a listing must give, for every option.

use std::cmp::Ordering;

use fastrand::Rng;
use leaflog::{Child, ErrorKind, ListOptions, Order, Store};
use serde_json::{Map, Value};

use super::tables::PATHS;
use super::{KEYS, any_value, children, field, pick};

const FIELDS: [&str; 5] = ["n", "n", "words", "/inner/0", "absent"];
const SIGNS: [&str; 6] = ["=", "!=", "<", "<=", ">", ">="];

type Row = (String, Value);

/// The order that the manual gives.
fn compare(a: &Value, b: &Value) -> Ordering {
    let rank = |value: &Value| match value {
        Value::Number(_) => 0,
        Value::String(_) => 1,
        Value::Array(_) => 2,
        Value::Bool(false) => 3,
        Value::Null => 4,
        Value::Bool(true) => 5,
        Value::Object(_) => 6,
    };
    rank(a).cmp(&rank(b)).then_with(|| match (a, b) {
        (Value::Number(a), Value::Number(b)) => a.as_f64().partial_cmp(&b.as_f64()).unwrap(),
        (Value::String(a), Value::String(b)) => a.cmp(b),
        _ => a.to_string().cmp(&b.to_string()),
    })
}

/// Some options, as Leaflog and as the model take them.
struct Question {
    path: &'static str,
    options: ListOptions,
    filters: Vec<(&'static str, &'static str, Value)>,
    /// Each field, and whether it is sorted highest first.
    order: Vec<(&'static str, bool)>,
}

impl Question {
    fn new(rng: &mut Rng) -> Self {
        let mut some = |most: usize| rng.usize(..=most);
        let (filter_count, order_count, field_count) = (some(2), some(2), some(4).saturating_sub(2));
        let filters = Vec::from_iter(
            (0..filter_count).map(|_| (pick(rng, &FIELDS), pick(rng, &SIGNS), any_value(rng))),
        );
        let order = Vec::from_iter((0..order_count).map(|_| (pick(rng, &FIELDS), rng.bool())));
        let mut options = ListOptions::default();
        let mut key = || (rng.u8(..5) == 0).then(|| pick(rng, &KEYS).to_owned());
        (options.prefix, options.after, options.before) = (key(), key(), key());
        (options.reverse, options.values, options.limit) =
            (rng.bool(), rng.bool(), rng.bool().then(|| rng.usize(..4)));
        options.fields.extend((0..field_count).map(|_| pick(rng, &FIELDS).to_owned()));
        options.comparisons.extend(
            filters.iter().map(|(name, sign, value)| format!("{name}{sign}{value}").parse().unwrap()),
        );
        let direction = |is_down| if is_down { Order::Descending } else { Order::Ascending };
        options.order.extend(order.iter().map(|&(name, is_down)| direction(is_down)(name.into())));
        Self { path: pick(rng, &PATHS), options, filters, order }
    }

    fn compare_rows(&self, a: &Row, b: &Row) -> Ordering {
        let by_field = |&(name, is_down): &(&str, bool)| match (field(&a.1, name), field(&b.1, name)) {
            (Some(a), Some(b)) if is_down => compare(b, a),
            (Some(a), Some(b)) => compare(a, b),
            (a, b) => a.is_none().cmp(&b.is_none()),
        };
        let forward =
            self.order.iter().map(by_field).fold(Ordering::Equal, Ordering::then).then(a.0.cmp(&b.0));
        if self.options.reverse { forward.reverse() } else { forward }
    }

    fn passes(&self, (key, child): &Row) -> bool {
        let passes = |(name, sign, wanted): &(&str, &str, Value)| match field(child, name)
            .map(|found| compare(found, wanted))
        {
            None => *sign == "!=",
            Some(Ordering::Less) => ["!=", "<", "<="].contains(sign),
            Some(Ordering::Equal) => ["=", "<=", ">="].contains(sign),
            Some(Ordering::Greater) => ["!=", ">", ">="].contains(sign),
        };
        self.filters.iter().all(passes)
            && self.options.prefix.iter().all(|prefix| key.starts_with(prefix))
            && self.options.before.iter().all(|before| key < before)
            && self.options.after.iter().all(|after| key > after || !self.order.is_empty())
    }

    /// The rows that come after `last`.
    fn answer(&self, children: &Map<String, Value>, last: Option<&Row>) -> Vec<Row> {
        let mut rows = Vec::from_iter(children.clone());
        rows.retain(|row| self.passes(row) && last.is_none_or(|last| self.compare_rows(row, last).is_gt()));
        rows.sort_by(|a, b| self.compare_rows(a, b));
        rows.truncate(self.options.limit.unwrap_or(usize::MAX));
        rows
    }

    fn value_of(&self, child: &Value) -> Option<Value> {
        let fields = &self.options.fields;
        let chosen = fields.iter().filter_map(|name| Some((name.clone(), field(child, name)?.clone())));
        if fields.is_empty() {
            self.options.values.then(|| child.clone())
        } else {
            Some(Map::from_iter(chosen).into())
        }
    }

    #[track_caller]
    fn assert_lists(&self, store: &Store, expected: &[Row]) -> Vec<Child> {
        let (snapshot, mut listed) = (store.snapshot(), Vec::new());
        let mut keep = |child| {
            listed.push(child);
            Ok(())
        };
        snapshot.list(self.path, &self.options, &mut keep).unwrap();
        let value =
            |child: &Child| child.value.as_ref().map(|json| serde_json::from_str(json.get()).unwrap());
        let found = Vec::from_iter(listed.iter().map(|child| (&child.key, value(child))));
        let wanted = Vec::from_iter(expected.iter().map(|(key, child)| (key, self.value_of(child))));
        assert_eq!(found, wanted, "{} {:?}", self.path, self.options);
        assert_eq!(snapshot.count(self.path, &self.options).unwrap(), expected.len());
        listed
    }
}

pub fn check(store: &Store, rng: &mut Rng) {
    let question = Question::new(rng);
    let Some(children) = children(store, question.path) else { return };
    let Question { path, options, order, .. } = &question;
    let last = options
        .after
        .as_ref()
        .filter(|_| !order.is_empty())
        .map(|key| children.get(key).map(|child| (key.clone(), child.clone())));
    if last == Some(None) {
        return assert_eq!(store.snapshot().count(path, options).unwrap_err().kind(), ErrorKind::Refused);
    }
    question.assert_lists(store, &question.answer(&children, last.flatten().as_ref()));

    let has_prefix =
        |(key, _): &(&String, &Value)| options.prefix.iter().all(|prefix| key.starts_with(prefix));
    let candidates = Vec::from_iter(children.iter().filter(has_prefix));
    let unknown = store.snapshot().unknown_fields(path, options).unwrap();
    let named = question.filters.iter().map(|filter| filter.0).chain(order.iter().map(|order| order.0));
    for name in named.chain(options.fields.iter().map(String::as_str)) {
        let is_unknown =
            !candidates.is_empty() && candidates.iter().all(|(_, child)| field(child, name).is_none());
        assert_eq!(unknown.iter().any(|listed| listed == name), is_unknown, "{name}");
    }
}

/// Reads a listing with a cursor, one page at each call, while the rows change in between.
pub struct Pager {
    question: Question,
    /// The last row of the last page, as it was then.
    last: Option<Row>,
}

impl Pager {
    pub fn new(rng: &mut Rng) -> Self {
        let mut question = Question::new(rng);
        let options = &mut question.options;
        (options.after, options.limit, options.cursor) = (None, Some(rng.usize(1..3)), Some("start".into()));
        Self { question, last: None }
    }

    pub fn check_next_page(&mut self, store: &Store, rng: &mut Rng) {
        let Some(children) = children(store, self.question.path) else { return *self = Self::new(rng) };
        let mut expected = self.question.answer(&children, self.last.as_ref());
        match self.question.assert_lists(store, &expected).pop() {
            Some(child) => (self.question.options.cursor, self.last) = (child.cursor, expected.pop()),
            None => *self = Self::new(rng),
        }
    }
}
