//! `binlog-do-db` and `binlog-ignore-db`, which keep whole databases out of the binlog.

use tailrace_model::{Code, Error, Result};

use crate::{Connection, Server};

#[derive(Debug, Default)]
pub struct BinlogFilter {
    only: Vec<String>,
    ignored: Vec<String>,
}

impl BinlogFilter {
    pub fn read(server: &Server, connection: &mut Connection) -> Result<Self> {
        let status = server.binlog_status(connection)?;
        let names = |at| {
            let list = status.text(at);
            list.split(',').filter(|name| !name.is_empty()).map(|name| server.dialect.fold(name)).collect()
        };
        Ok(Self { only: names(2), ignored: names(3) })
    }

    /// The option that is in force, if one is.
    pub fn option(&self) -> Option<&'static str> {
        match (self.only.is_empty(), self.ignored.is_empty()) {
            (false, _) => Some("binlog-do-db"),
            (true, false) => Some("binlog-ignore-db"),
            (true, true) => None,
        }
    }

    /// The server looks at the ignored databases only if it has no list of wanted ones.
    pub fn leaves_out(&self, db: &str) -> bool {
        let has = |names: &[String]| names.iter().any(|name| name == db);
        if self.only.is_empty() { has(&self.ignored) } else { !has(&self.only) }
    }

    pub(crate) fn refusal(&self, server: &Server, db: &str) -> Error {
        let option = self.option().unwrap_or_default();
        Error::new(
            Code::BinlogSettings,
            format!("{} logs no changes of the captured database `{db}`", server.host),
        )
        .cause(format_args!("its {option} leaves that database out"))
        .fix(format!(
            "take {option} out of my.cnf and restart the server, then run `tailrace verify --repair` if the \
                 pipeline has run; or leave the database out of `source.databases`"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_wanted_databases_outranks_the_ignored_ones() {
        let left_out = |only: &[&str], ignored: &[&str]| {
            let list = |names: &[&str]| names.iter().map(ToString::to_string).collect();
            let filter = BinlogFilter { only: list(only), ignored: list(ignored) };
            ["a", "b"].map(|db| filter.leaves_out(db))
        };
        assert_eq!(left_out(&[], &[]), [false, false]);
        assert_eq!(left_out(&[], &["a"]), [true, false]);
        assert_eq!(left_out(&["a"], &["a"]), [false, true]);
    }
}
