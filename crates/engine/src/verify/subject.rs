//! A table under comparison. Its rows go through the pipeline's own encoder and are read back like any message,
//! so that both sides have one form.

use std::sync::Arc;

use tailrace_format::imprint::{self, Imprint, Imprinter, Sighting};
use tailrace_format::{Encoder, Place, TablePlan};
use tailrace_model::{Change, Code, Error, Message, Origin, Result, Row, Table, Zone};

use crate::Settings;
use crate::publish::plans;
use crate::source::Source;

pub(crate) struct Subject {
    pub table: Arc<Table>,
    pub plan: TablePlan,
    pub imprinter: Imprinter,
}

pub(crate) struct Press<'a> {
    settings: &'a Settings,
    encoder: Encoder,
    imprint: Imprint,
    /// The table that the encoder has begun.
    begun: Option<Arc<Table>>,
}

impl<'a> Press<'a> {
    pub fn new(settings: &'a Settings, zone: Zone) -> Self {
        let encoder = Encoder::new(&settings.name, settings.format.clone(), zone);
        Self { settings, encoder, imprint: Imprint::default(), begun: None }
    }

    pub fn subject(&self, source: &mut Source, table: &Arc<Table>) -> Result<Subject> {
        let shape = plans::shape(self.settings, source, table)?;
        let imprinter = Imprinter::new(&shape);
        Ok(Subject {
            table: table.clone(),
            imprinter,
            plan: plans::plan(self.settings, &self.encoder, &table.name, shape, "")?,
        })
    }

    /// A row's imprint, if that can be had without its message.
    pub fn imprint(&mut self, subject: &Subject, row: Row<'_>) -> Result<Option<&Imprint>> {
        self.encoder.warnings.clear();
        let is_whole = subject.imprinter.of_row(&mut self.encoder, &subject.plan, row, &mut self.imprint)?;
        Ok(is_whole.then_some(&self.imprint))
    }

    /// Hands over a row's imprint, with the message that would insert it.
    pub fn row(
        &mut self,
        subject: &Subject,
        row: Row<'_>,
        take: &mut dyn FnMut(&Imprint, Message<'_>) -> Result<()>,
    ) -> Result<()> {
        if self.begun.as_ref().is_none_or(|table| !Arc::ptr_eq(table, &subject.table)) {
            self.encoder.begin(&subject.plan, &Origin::default(), 0);
            self.begun = Some(subject.table.clone());
        }
        self.encoder.warnings.clear();
        let mut emit = |message: Message<'_>| {
            let read =
                imprint::read(&self.settings.format, message.key, message.value, &mut |_, sighting| {
                    if let Sighting::Change { after: Some(row), .. } = sighting {
                        subject.imprinter.imprint(&row, message.key, &mut self.imprint);
                    }
                });
            read.map_err(|error| {
                Error::new(Code::Internal, "a row's own message cannot be read").cause(error)
            })?;
            take(&self.imprint, message)
        };
        self.encoder.change(&subject.plan, Change::Insert(row), Place::default(), &mut emit).map(drop)
    }
}
