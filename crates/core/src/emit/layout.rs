//! Compares the form of a table's messages with the form that its topic has had so far.

use std::sync::Arc;

use tailrace_format::Projection;
use tailrace_model::{Code, Error, Result, Table, TableName, Zone};
use tailrace_state::Layout;

use super::plans;
use crate::context::Context;
use crate::source::Source;

pub(crate) fn of_projection(
    context: &Context,
    name: &TableName,
    projection: &Projection,
    zone: Zone,
) -> Layout {
    Layout {
        topic: context.topic_of(name),
        settings: projection.settings(&context.settings.format, zone),
        filter: context.rules().filter_digest(name),
        is_outbox: projection.is_outbox(),
        key: projection.key_names(),
        always_hashed: projection.hashed_names(),
        ..Layout::default()
    }
}

/// What the config gives a table today.
pub(crate) fn of_table(source: &mut dyn Source, table: &Arc<Table>, zone: Zone) -> Result<Layout> {
    let projection = plans::projection(source, table)?;
    Ok(of_projection(source.context(), &table.name, &projection, zone))
}

/// An edit of the config after which old and new messages would not be one history.
#[derive(Debug, PartialEq)]
pub(crate) struct Edit {
    setting: String,
    old: String,
    new: String,
}

impl Edit {
    /// DDL adds and removes settings, so only those that both have can show an edit.
    pub fn between(old: &Layout, new: &Layout) -> Option<Self> {
        let edit = |setting: &str, old: &String, new: &String| {
            (old != new).then(|| Self { setting: setting.to_owned(), old: old.clone(), new: new.clone() })
        };
        // A rule may come to name the key that the table has anyway.
        let counts = |name: &String| name != "key_columns" || old.key != new.key;
        let mut settings = old.settings.iter().filter(|(name, _)| counts(name));
        edit("topic", &old.topic, &new.topic)
            .or_else(|| settings.find_map(|(name, value)| edit(name, value, new.settings.get(name)?)))
    }

    pub fn moves_topic(&self) -> bool {
        self.setting == "topic"
    }

    pub fn refusal(&self, name: &TableName, topic: &str) -> Error {
        let Self { setting, old, new } = self;
        let (what, remedy) = match self.moves_topic() {
            true => (
                format!("the config would split the history of `{name}` between two topics"),
                "fill the new topic",
            ),
            false => (
                format!("the config would mix two forms of `{name}` in the topic `{topic}`"),
                "take every old key back by a tombstone, and send the rows in the new form",
            ),
        };
        Error::new(Code::TopicConflict, what)
            .cause(format_args!("its `{setting}` was `{old}`, and is now `{new}`"))
            .fix(format!("undo that edit; or, if you mean it, run `tailrace state adopt CONFIG`, and the next start will {remedy}"))
    }
}

/// The layout to store once messages in the `new` one follow those in the `old`.
pub(crate) fn continued(old: &Layout, mut new: Layout) -> Layout {
    new.always_hashed.retain(|name| old.always_hashed.contains(name));
    Layout {
        starts: old.starts.clone(),
        is_trimmed: old.is_trimmed,
        difference: old.difference.clone(),
        ..new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ddl_is_no_edit_and_nor_is_a_rule_that_names_the_same_key() {
        let layout = |key: &str, settings: &[(&str, &str)]| Layout {
            key: vec![key.to_owned()],
            settings: settings.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
            ..Layout::default()
        };
        let old = layout("id", &[("key_columns", "unset"), ("format.decimal", "string")]);
        let edited = |new| Edit::between(&old, &new).map(|edit| edit.setting);
        assert_eq!(edited(layout("code", &[("key_columns", "unset"), ("format.date", "text")])), None);
        assert_eq!(edited(layout("id", &[("key_columns", "id")])), None);
        assert_eq!(edited(layout("code", &[("key_columns", "code")])).as_deref(), Some("key_columns"));
        assert_eq!(edited(layout("id", &[("format.decimal", "double")])).as_deref(), Some("format.decimal"));
        assert!(
            Edit::between(&old, &Layout { topic: "new".to_owned(), ..old.clone() }).unwrap().moves_topic()
        );
    }
}
