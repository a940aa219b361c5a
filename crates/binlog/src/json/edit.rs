//! The edits that `binlog_row_value_options=PARTIAL_JSON` logs in place of a new document.

use std::borrow::Cow;

use super::stored::{BAD, MAX_DEPTH, Stored};
use crate::reader::{Malformed, Parsed, Reader, utf8};

const NO_PLACE: Malformed = Malformed("it edits a JSON path that its document lacks");
const REPLACE: u8 = 0;
const INSERT: u8 = 1;
const REMOVE: u8 = 2;

/// An array's members have empty keys.
type Members<'a> = Vec<(Cow<'a, [u8]>, Tree<'a>)>;

/// A document that is unpacked only along the paths that were edited.
pub(super) enum Tree<'a> {
    Stored(Stored<'a>),
    Open { is_object: bool, members: Members<'a> },
}

enum Step {
    Key(String),
    Index(usize),
    FromLast(usize),
}

pub(super) fn apply<'a>(document: Stored<'a>, edits: &'a [u8]) -> Parsed<Tree<'a>> {
    // Each member takes three stored bytes at least, so no sound document unpacks to more than this.
    let mut budget = document.data.len() + edits.len();
    let mut tree = Tree::Stored(document);
    let mut edits = Reader(edits);
    while !edits.is_empty() {
        let operation = edits.u8()?;
        let mut path = parse_path(utf8(edits.packed_bytes()?)?).ok_or(NO_PLACE)?;
        let value = if operation == REMOVE { &[][..] } else { edits.packed_bytes()? };
        let value = Tree::Stored(Stored::document(value));
        let Some(last) = path.pop() else {
            tree = value;
            continue;
        };
        let mut parent = &mut tree;
        for step in &path {
            let (members, place) = parent.find(step, &mut budget)?;
            parent = &mut members[place.map_err(|_| NO_PLACE)?].1;
        }
        let (members, place) = parent.find(&last, &mut budget)?;
        match (operation, place, last) {
            (REMOVE, Ok(at), _) => drop(members.remove(at)),
            (REPLACE, Ok(at), _) | (INSERT, Ok(at), Step::Key(_)) => members[at].1 = value,
            (INSERT, Err(at), Step::Key(key)) => members.insert(at, (key.into_bytes().into(), value)),
            (INSERT, Ok(at) | Err(at), _) => members.insert(at, (Cow::default(), value)),
            _ => return Err(NO_PLACE),
        }
    }
    Ok(tree)
}

impl<'a> Tree<'a> {
    /// The members, and where the step's member is or would go.
    fn find(&mut self, step: &Step, budget: &mut usize) -> Parsed<(&mut Members<'a>, Result<usize, usize>)> {
        if let Self::Stored(value) = self {
            let mut container = value.container()?.ok_or(NO_PLACE)?;
            let count = container.count;
            *budget = budget.checked_sub(count).ok_or(BAD)?;
            let member = |_| {
                let key = if container.is_object { container.next_key()?.bytes() } else { &[] };
                Ok((Cow::Borrowed(key), Self::Stored(container.next_value()?)))
            };
            let members = (0..count).map(member).collect::<Parsed<_>>()?;
            *self = Self::Open { is_object: container.is_object, members };
        }
        let Self::Open { is_object, members } = self else { return Err(NO_PLACE) };
        let place = match (step, *is_object) {
            // Keys are stored by length, then by their bytes.
            (Step::Key(key), true) => members
                .binary_search_by(|member| (member.0.len(), &*member.0).cmp(&(key.len(), key.as_bytes()))),
            (Step::Index(at), false) => Some(*at).filter(|at| *at < members.len()).ok_or(members.len()),
            (Step::FromLast(back), false) => members.len().checked_sub(back.saturating_add(1)).ok_or(0),
            _ => return Err(NO_PLACE),
        };
        Ok((members, place))
    }
}

fn parse_path(text: &str) -> Option<Vec<Step>> {
    let mut rest = text.strip_prefix('$')?;
    let mut path = Vec::new();
    while !rest.is_empty() {
        (path.len() < MAX_DEPTH).then_some(())?;
        if let Some(inside) = rest.strip_prefix('[') {
            let (index, after) = inside.split_once(']')?;
            path.push(match index.strip_prefix("last") {
                Some("") => Step::FromLast(0),
                Some(back) => Step::FromLast(back.strip_prefix('-')?.parse().ok()?),
                None => Step::Index(index.parse().ok()?),
            });
            rest = after;
        } else if rest.starts_with(".\"") {
            let mut strings = serde_json::Deserializer::from_str(&rest[1..]).into_iter::<String>();
            path.push(Step::Key(strings.next()?.ok()?));
            rest = &rest[1 + strings.byte_offset()..];
        } else {
            let name = rest.strip_prefix('.')?;
            let (key, after) = name.split_at(name.find(['.', '[']).unwrap_or(name.len()));
            path.push(Step::Key(key.to_owned()));
            rest = after;
        }
    }
    Some(path)
}
