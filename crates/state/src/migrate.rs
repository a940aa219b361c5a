//! Brings a checkpoint of an earlier format up to date, as far as that takes no server.

use tailrace_model::Definition;

use crate::Checkpoint;

/// Format 1 quoted a statement that it could not follow, with any default or label in it.
fn unquote(text: &mut String) {
    if let Some(start) = text.find("cannot follow `") {
        text.replace_range(start.., "cannot follow its last DDL");
    }
}

pub(crate) fn from_format_1(checkpoint: &mut Checkpoint) {
    checkpoint.head.lacks_layouts = checkpoint.head.resume.is_some();
    // A start in the past did not count the transactions that are only in gtid_purged.
    checkpoint.head.resume.iter_mut().for_each(|resume| resume.gtids_are_partial = true);
    for definition in checkpoint.catalog.tables.values_mut() {
        if let Definition::Unknown(reason) = definition {
            unquote(reason);
        }
    }
    for aside in checkpoint.aside.values_mut() {
        aside.fault.cause.iter_mut().for_each(unquote);
    }
}
