//! The topics that the rows of one outbox choose.

use std::collections::HashMap;

use tailrace_format::Outbox;
use tailrace_model::{Code, Draft, Error, Result, TableName};

use super::batcher::{Batcher, Destination};
use crate::context::Context;

/// A column with more values than this is not the one that was meant, and each value would leave a topic behind.
const MOST_TOPICS: usize = 1000;
const LONGEST_NAME: usize = 249;

/// By the text of their routes.
#[derive(Default)]
pub(super) struct EventTopics(HashMap<String, Destination>);

fn topic_name(context: &Context, table: &TableName, route: &str) -> Result<String, String> {
    let settings = &context.settings;
    let parts = context.topic_pattern(table).split(Outbox::ROUTE).map(|part| settings.fill(part, table));
    let name = settings.rename(settings.legal_topic(&Vec::from_iter(parts).join(route))).0;
    if name.starts_with("__") || name.starts_with("_tailrace") {
        Err("its route gives a name that Kafka or Tailrace keeps for itself".to_owned())
    } else if name.len() > LONGEST_NAME || name.bytes().all(|byte| byte == b'.') {
        Err("its route gives a name that is empty or too long".to_owned())
    } else {
        Ok(name)
    }
}

impl EventTopics {
    /// Returns whether the event itself was sent, and not a dead letter.
    pub fn send(
        &mut self,
        context: &Context,
        table: &TableName,
        route: Option<&str>,
        event: Draft<'_>,
        batcher: &mut Batcher,
    ) -> Result<bool> {
        let refusal = |cause: String| {
            let key = context.settings.format.key_of(event.message());
            Error::new(Code::BadEvent, format!("a row of the outbox `{table}` has no topic"))
                .cause(format_args!("{cause}; its key is {key}"))
                .fix("check the rule's `outbox.route_by`; a `where` in the rule leaves such rows out")
                .private()
                .of_table(table)
        };
        let route = route.ok_or_else(|| refusal("its route is NULL".to_owned()))?;
        if !self.0.contains_key(route) {
            if self.0.len() == MOST_TOPICS {
                return Err(refusal(format!("the table has had {MOST_TOPICS} other routes")));
            }
            let name = topic_name(context, table, route).map_err(refusal)?;
            self.0.insert(route.to_owned(), batcher.open(&name, false)?);
        }
        let destination = &self.0[route];
        let is_taken = destination.takes(&event);
        batcher.send(destination, table, event).map(|()| is_taken)
    }

    pub fn take_bytes(&self) -> u64 {
        self.0.values().map(|destination| destination.bytes.take()).sum()
    }
}
