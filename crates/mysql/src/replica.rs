//! The `replicate-*` options, by which a replica passes over some tables' changes and still counts their transactions.

use tailrace_model::{Code, Error, Result, TableName, pattern};

use crate::{Connection, Server};

/// In the order of the columns of SHOW REPLICA STATUS, from [`FIRST_COLUMN`] on.
const OPTIONS: [&str; 6] =
    ["do_db", "ignore_db", "do_table", "ignore_table", "wild_do_table", "wild_ignore_table"];
const FIRST_COLUMN: usize = 12;

/// The lists of each channel, each with commas between its names.
#[derive(Debug)]
pub struct ReplicationFilter(Vec<[String; 6]>);

/// Whether a list has a name. Each entry may be a pattern of LIKE.
fn has(list: &str, name: &str, is_wild: bool) -> bool {
    let glob =
        |entry: &str| entry.replace(r"\_", "\0").replace('_', "?").replace('\0', "_").replace('%', "*");
    list.split(',').any(|entry| {
        if is_wild { pattern::matches(&glob(entry), name, true) } else { entry.eq_ignore_ascii_case(name) }
    })
}

impl ReplicationFilter {
    pub fn read(server: &Server, connection: &mut Connection) -> Result<Self> {
        let (sql, first) = match server.dialect.version {
            _ if server.dialect.mariadb => {
                (format!("SELECT {}", OPTIONS.map(|option| format!("@@replicate_{option}")).join(", ")), 0)
            }
            80022.. => ("SHOW REPLICA STATUS".to_owned(), FIRST_COLUMN),
            _ => ("SHOW SLAVE STATUS".to_owned(), FIRST_COLUMN),
        };
        Ok(Self(
            connection
                .query(&sql)?
                .iter()
                .map(|row| std::array::from_fn(|at| row.text(first + at)))
                .collect(),
        ))
    }

    /// The error for a table whose changes the replica may not apply.
    pub fn refusal(&self, name: &TableName) -> Option<Error> {
        let full = name.to_string();
        let leaves_out = |[do_db, ignore_db, do_table, ignore_table, wild_do, wild_ignore]: &[String; 6]| {
            let is_listed = has(do_table, &full, false) || has(wild_do, &full, true);
            !do_db.is_empty() && !has(do_db, &name.db, false)
                || has(ignore_db, &name.db, false)
                || has(ignore_table, &full, false)
                || has(wild_ignore, &full, true)
                || !is_listed && do_table.len() + wild_do.len() > 0
        };
        self.0.iter().any(leaves_out).then(|| {
            Error::new(Code::Config, format!("the replica in `snapshot.url` does not follow `{name}`"))
                .cause("its replicate-* options leave that table out")
                .fix("name a replica that has it, or remove `snapshot.url`")
                .of_table(name)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_option_can_leave_a_table_out() {
        let refuses = |at: usize, list: &str| {
            let lists =
                std::array::from_fn(|other| if other == at { list.to_owned() } else { String::new() });
            ReplicationFilter(vec![lists]).refusal(&TableName::new("d", "a_b")).is_some()
        };
        let cases = [
            ("e", "e,d"),
            ("d", "e"),
            ("d.c", "d.a_b"),
            ("d.a_b", "mysql.rds_history"),
            ("e.%", r"d.a\_%"),
            ("_.%", r"d.\_%"),
        ];
        for (at, (refusing, harmless)) in cases.into_iter().enumerate() {
            assert!(refuses(at, refusing) && !refuses(at, harmless), "{}", OPTIONS[at]);
        }
    }
}
