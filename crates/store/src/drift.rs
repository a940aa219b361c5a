//! Holds a store's tables against what the printed INSERTs write to them.

use tailrace_consumer::sql::Drift;
use tailrace_consumer::sql::flink::View;
use tailrace_model::Result;

use crate::copy::written;
use crate::store::{Store, StoredTable};

fn differences(store: &dyn Store, view: &View, stored: &StoredTable) -> Vec<String> {
    let (columns, key) = store.row_of(stored);
    let mut found = Vec::new();
    for (own, written) in view.columns.iter().zip(written(store, view)) {
        let (name, ty) = (&own.name, &written.ty);
        let Some(column) = columns.iter().find(|column| store.is_same(&column.name, name)) else {
            found.extend((!stored.is_open).then(|| format!("it lacks the column `{name}` {ty}")));
            continue;
        };
        if !store.takes(column, ty) {
            found.push(format!("`{name}` is {}, and must hold {ty}", column.native));
        } else if let Some((room, need)) =
            column.length.zip(own.length).filter(|(room, need)| *room < u64::from(*need))
        {
            found.push(format!("`{name}` has a size of {room}, and must have {need}"));
        } else if let (Some(room), Some(need)) = (&column.range, &own.range)
            && !(room.contains(need.start()) && room.contains(need.end()))
        {
            found.push(format!(
                "`{name}` is {}, and must hold {} to {}",
                column.native,
                need.start(),
                need.end()
            ));
        }
        if column.is_required && own.is_nullable && !view.key.contains(name) {
            found.push(format!("`{name}` must take NULL"));
        }
    }
    for column in
        columns.iter().filter(|column| !view.columns.iter().any(|own| store.is_same(&column.name, &own.name)))
    {
        found.push(format!("the messages have no column `{}`", column.name));
    }
    let is_in_key = |name: &String| view.key.iter().any(|own| store.is_same(name, own));
    if let Some(key) = key.filter(|key| key.len() != view.key.len() || !key.iter().all(is_in_key)) {
        found.push(format!("its key is ({}), and must be ({})", key.join(", "), view.key.join(", ")));
    }
    found
}

pub fn drift(store: &dyn Store, views: &[View]) -> Result<Drift> {
    let mut drift = Drift { compared: views.len(), ..Drift::default() };
    for view in views {
        let table = store.copy_of(&view.name);
        let found = match store.look_up(&table)? {
            Some(stored) => differences(store, view, &stored),
            None => vec![format!("{} has no such table", store.name())],
        };
        drift.findings.extend(found.into_iter().map(|what| format!("`{table}`: {what}")));
    }
    Ok(drift)
}
