//! What the account may read. A server hides the very existence of tables and columns that it may not.

use tailrace_model::{Code, Error, Result, TableName, quote_name};

use crate::Connection;

/// A name that no table has. The server looks at the grants first, so its refusal tells whether they are wide.
const NO_SUCH_NAME: &str = "tailrace: no such name";

/// False for a table of which the account may read only some columns, or none. True for one that does not
/// exist, if it could be read.
pub fn may_read(connection: &mut Connection, name: &TableName) -> Result<bool> {
    match connection.query(&format!("SELECT * FROM {} LIMIT 0", name.quoted())) {
        Err(error) if !connection.is_usable() => Err(error),
        Err(error) => Ok(error.code() != Code::MysqlGrant),
        Ok(_) => Ok(true),
    }
}

/// Whether it may read every table that this database has or will have; with `None`, every database.
pub fn may_read_all(connection: &mut Connection, db: Option<&str>) -> Result<bool> {
    may_read(connection, &TableName::new(db.unwrap_or(NO_SUCH_NAME), NO_SUCH_NAME))
}

/// The account as GRANT takes it.
pub(crate) fn account(connection: &mut Connection) -> Result<String> {
    let account = connection.first("SELECT CURRENT_USER()")?.text(0);
    let (user, from) = account.rsplit_once('@').unwrap_or((&account, "%"));
    Ok(format!("{}@{}", quote_name(user), quote_name(from)))
}

/// The error for a captured table that the account may not read.
pub fn unreadable(connection: &mut Connection, name: &TableName) -> Result<Error> {
    let fix = format!(
        "run: GRANT SELECT ON {} TO {}; or leave the table out with `source.exclude_tables`",
        name.quoted(),
        account(connection)?
    );
    Ok(Error::new(Code::MysqlGrant, format!("the account may not read `{name}`"))
        .cause("it needs SELECT on the whole table, since the binlog has every column; a rule can then hide some")
        .fix(fix)
        .of_table(name))
}

/// The lines of SHOW GRANTS.
pub(crate) struct Grants(Vec<String>);

impl Grants {
    pub fn read(connection: &mut Connection) -> Result<Self> {
        Ok(Self(connection.query("SHOW GRANTS")?.iter().map(|row| row.text(0)).collect()))
    }

    /// What the lines that begin with `verb` name for a privilege: `*.*`, a database's tables, or a table.
    fn objects<'a>(&'a self, verb: &'a str, privilege: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter_map(move |line| {
            let (privileges, rest) = line.strip_prefix(verb)?.split_once(" ON ")?;
            let is_named = privileges.contains(privilege) || privileges.contains("ALL PRIVILEGES");
            is_named.then(|| rest.split_once(" TO ").map_or(rest, |(object, _)| object))
        })
    }

    pub fn has_anywhere(&self, privilege: &str) -> bool {
        self.objects("GRANT ", privilege).next().is_some()
    }

    pub fn has_globally(&self, privilege: &str) -> bool {
        self.objects("GRANT ", privilege).any(|object| object == "*.*")
    }

    pub fn has_on(&self, privilege: &str, name: &TableName) -> bool {
        let covering = ["*.*".to_owned(), format!("{}.*", quote_name(&name.db)), name.quoted()];
        self.objects("REVOKE ", privilege).next().is_none()
            && self.objects("GRANT ", privilege).any(|object| covering.contains(&object.replace('\\', "")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_privileges_on_a_database_are_not_global() {
        let grants = Grants(vec![r"GRANT ALL PRIVILEGES ON `my\_db`.* TO `a`@`%`".to_owned()]);
        assert!(grants.has_anywhere("SELECT") && !grants.has_globally("REPLICATION SLAVE"));
        assert_eq!(
            ["my_db", "other"].map(|db| grants.has_on("TRIGGER", &TableName::new(db, "t"))),
            [true, false]
        );
    }
}
