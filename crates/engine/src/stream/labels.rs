//! Finds the true text of an ENUM's or SET's label that the server has printed with `?`.

use tailrace_model::{Code, ColumnType, Error, Position, Result, Table, Warning, WarningKind};

use super::Stream;

impl Stream<'_> {
    /// Afterwards the tracked definition is sure of the label.
    pub(super) fn settle_label(
        &mut self,
        table: &Table,
        column: usize,
        label: usize,
        at: &Position,
    ) -> Result<()> {
        let (name, own) = (&table.name, &table.columns[column]);
        let found = tailrace_mysql::stored_label(&mut self.source.charsets(), name, own, label);
        self.look_ahead(at)?;
        let is_redefined = self.carried.ahead.is_redefined_after(name, &own.name, at);
        let text = if is_redefined { None } else { found? };
        if text.is_none() {
            let obstacle =
                if is_redefined { "later DDL has changed the column" } else { "no row has it any more" };
            let doubt =
                format!("the server prints a label with `?`, which may stand for an emoji, and {obstacle}");
            if !self.settings.trusts_printed_labels {
                let what = format!("the text of label {} of `{name}`.`{}` is not known", label + 1, own.name);
                return Err(Error::new(Code::SchemaUnknown, what).cause(doubt).fix(
                    "if it is a question mark, set `source.trust_printed_labels = true`; or else store a row with that \
                     label, and start again. binlog_row_metadata=FULL prevents this",
                ));
            }
            self.options.monitor.warn(Warning::column(WarningKind::UnsureLabel, name, &own.name, doubt));
        }
        let mut table = table.clone();
        if let ColumnType::Enum(labels) | ColumnType::Set(labels) = &mut table.columns[column].ty {
            labels.unsure.retain(|&other| other != label);
            text.into_iter().for_each(|text| labels.names[label] = text);
        }
        self.define(table);
        Ok(())
    }
}
