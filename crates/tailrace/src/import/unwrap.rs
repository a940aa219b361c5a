//! Debezium's `ExtractNewRecordState`, as flat-json.

use super::draft::Draft;
use super::keys::Keys;

const FIELDS: &str = "op ts_ms db table name connector file pos row gtid server_id source.ts_ms source.db source.table source.name \
                      source.connector source.file source.pos source.row source.gtid source.server_id";

/// With `spares_tombstones`, a predicate keeps those from it.
pub(super) fn translate(draft: &mut Draft, own: &mut Keys, prefix: &str, spares_tombstones: bool) {
    draft.set("format.envelope", "flat-json");
    let modes = ["drop", "tombstone", "rewrite", "rewrite-with-tombstone"].map(|word| (word, word));
    let mode = own.word(
        "delete.tombstone.handling.mode",
        &[&modes[..], &[("delete-to-tombstone", "tombstone")]].concat(),
    );
    let handling = own.word("delete.handling.mode", &["drop", "rewrite", "none"].map(|word| (word, word)));
    let older = match (handling, own.flag("drop.tombstones")) {
        (None, None) => None,
        (Some("rewrite"), Some(false)) => Some("rewrite-with-tombstone"),
        (Some("rewrite"), _) => Some("rewrite"),
        (Some("none"), _) | (_, Some(false)) => Some("tombstone"),
        _ => Some("drop"),
    };
    if mode.or(older).is_none() {
        draft.note("deletes become tombstones, as in Debezium 3.2 and later; if yours dropped them, set `format.deletes = \"drop\"`");
    }
    let mode = match mode.or(older).unwrap_or("tombstone") {
        "drop" if spares_tombstones => "tombstone",
        "rewrite" if spares_tombstones => "rewrite-with-tombstone",
        mode => mode,
    };
    draft.set("format.deletes", mode);
    for (from, to) in [("add.fields", "format.fields"), ("add.headers", "format.headers")] {
        let (known, others): (Vec<_>, Vec<_>) =
            own.list(from).into_iter().partition(|name| FIELDS.split(' ').any(|field| field == name));
        for name in others {
            draft.lose(&format!("{prefix}{from}"), &format!("messages will not have `{name}`"));
        }
        draft.set_list(to, known);
    }
    own.agree(&[
        ("add.fields.prefix", "__"),
        ("add.headers.prefix", "__"),
        ("replace.null.with.default", "false"),
    ]);
    if draft.remove("sink", "transaction_topic").is_some() {
        draft.lose("provide.transaction.metadata", "flat-json has no transaction topic");
    }
}
