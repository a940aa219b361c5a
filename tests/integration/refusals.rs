//! What stops at once, and what it says.

use tailrace_model::Code;
use tailrace_tests::pipeline::{Pipeline, mentions, stop};
use tailrace_tests::process::Folder;
use tailrace_tests::servers::{Certificates, Flavor, Mysql};
use tailrace_tests::{Result, project};

use crate::{outline, with_table};

fn as_user(mysql: &Mysql, login: &str, host: &str) -> Result<Pipeline> {
    Ok(Pipeline::new(mysql)?.with(&format!("source.url = 'mysql://{login}@{host}:{}'", mysql.port)))
}

#[test]
fn a_wrong_password_or_a_missing_grant() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    assert!(!as_user(&mysql, "cdc:hunter2", "127.0.0.1")?.fails(&["error[mysql-auth]"])?.contains("hunter2"));
    for (user, grants) in [
        ("a", "REPLICATION SLAVE, REPLICATION CLIENT ON *.*"),
        ("b", "SELECT, REPLICATION CLIENT ON *.*"),
        ("c", "SELECT, REPLICATION SLAVE ON *.*"),
        ("d", "REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO d; GRANT SELECT (id) ON d.t"),
    ] {
        mysql.execute(&format!("CREATE USER {user} IDENTIFIED BY 'pw'; GRANT {grants} TO {user}"))?;
        let pipeline = as_user(&mysql, &format!("{user}:pw"), "127.0.0.1")?;
        pipeline.fails(&[
            "error[mysql-grant]",
            if user == "d" { "GRANT SELECT ON `d`.`t`" } else { "GRANT SELECT, REPLICATION SLAVE" },
        ])?;
        assert_eq!(outline(&pipeline.records()?), "");
    }
    Ok(())
}

#[test]
fn a_binlog_that_is_off_or_lacks_whole_rows() -> Result<()> {
    let mysql = Mysql::start(&["--skip-log-bin", "--skip-log-slave-updates"])?;
    Pipeline::new(&mysql)?.fails(&["error[binlog-settings]", "log_bin"])?;
    let mysql = Mysql::start(&["--binlog-format=MIXED", "--binlog-row-image=MINIMAL"])?;
    let pipeline = Pipeline::new(&mysql)?;
    pipeline.fails(&["binlog_format=MIXED", "SET GLOBAL binlog_format = 'ROW'"])?;
    let checked = pipeline.output(&["check", "t.toml"])?;
    assert_eq!(checked.status.code(), Some(1));
    mentions(&String::from_utf8(checked.stdout)?, &["binlog_format=MIXED", "binlog_row_image=MINIMAL"])
}

#[test]
fn a_bad_config_and_a_second_process() -> Result<()> {
    let mysql = with_table(&[], 1)?;
    let pipeline = Pipeline::new(&mysql)?;
    let process = pipeline.start()?;
    pipeline.fails(&["error[state-locked]"])?;
    stop(process)?;
    let output = pipeline.with("source.tabels = []").output(&["run", "t.toml"])?;
    assert_eq!(output.status.code(), Some(2));
    mentions(&String::from_utf8(output.stderr)?, &["t.toml, line ", "did you mean `tables`?"])
}

#[test]
fn tls_is_verified() -> Result<()> {
    let (folder, elsewhere) = (Folder::new()?, Folder::new()?);
    let (own, other) = (Certificates::write(&folder.path)?, Certificates::write(&elsewhere.path)?);
    let options = ["cert", "key"].map(|option| format!("--ssl-{option}={}", own.server.display()));
    let mysql = with_table(&[&options[0], &options[1]], 1)?;
    let trusting = |host: &str, of: &Certificates| {
        as_user(&mysql, "cdc:cdc-secret", host)
            .map(|pipeline| pipeline.with(&format!("source.tls.ca = '{}'", of.ca.display())))
    };
    // With no TLS, a first login takes the password under the server's RSA key.
    let plain = Pipeline::new(&mysql)?.with("source.tls.mode = 'disabled'");
    plain.catch_up()?;
    mysql.execute("ALTER USER cdc REQUIRE SSL")?;
    plain.fails(&["error[mysql-auth]"])?;
    for pipeline in
        [trusting("127.0.0.1", &own)?, trusting("localhost", &own)?.with("source.tls.mode = 'verify-ca'")]
    {
        pipeline.catch_up()?;
        assert_eq!(outline(&pipeline.records()?), "r0");
    }
    trusting("127.0.0.1", &other)?.fails(&["error[mysql-tls]", "certificate"])?;
    trusting("localhost", &own)?.fails(&["error[mysql-tls]", "verify-ca"]).map(drop)
}

#[test]
fn a_server_that_cannot_encrypt_is_used_only_if_that_is_allowed() -> Result<()> {
    let off = if Flavor::chosen() >= Flavor::Mysql80 { "--tls-version=" } else { "--skip-ssl" };
    let bare = Mysql::start(&[off])?;
    Pipeline::new(&bare)?.with("source.tls.mode = 'required'").fails(&["does not offer TLS"])?;
    Pipeline::new(&bare)?.catch_up().map(drop)
}

#[test]
fn every_error_code_has_a_remedy_in_the_docs() -> Result<()> {
    let page = std::fs::read_to_string(project("docs/errors.md"))?;
    let kinds = tailrace_model::WarningKind::ALL.iter().map(|kind| kind.as_str());
    Code::ALL
        .iter()
        .map(|code| code.as_str())
        .chain(kinds)
        .try_for_each(|name| mentions(&page, &[&format!("| `{name}` |")]))
}
