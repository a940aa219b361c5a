//! Each login, against real servers. No cloud's address is asked: the AWS keys are fixed.

use std::sync::atomic::Ordering::Relaxed;

use openssl::pkey::PKey;
use tailrace_runtime::Phase;
use tailrace_tests::history::{self, Promise};
use tailrace_tests::pipeline::{Pipeline, mentions, stop};
use tailrace_tests::process::{Folder, Process, free_port};
use tailrace_tests::servers::{
    Certificates, Flavor, Kafka, Kdc, Mysql, PASSWORD, Registry, TokenEndpoint, debian,
};
use tailrace_tests::{Result, ensure};

const TABLE: &str = "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY) SELECT 1 id";

fn with_tls(flavor: Flavor, certificates: &Certificates, more: &[&str]) -> Result<Mysql> {
    let files = [("ca", &certificates.ca), ("cert", &certificates.server), ("key", &certificates.server)];
    let options = files.map(|(name, path)| format!("--ssl-{name}={}", path.display()));
    let mysql =
        Mysql::start_as(flavor, free_port(), &[&options.each_ref().map(String::as_str), more].concat(), &[])?;
    mysql.execute(TABLE).map(|()| mysql)
}

fn account(mysql: &Mysql, name: &str, how: &str) -> Result<()> {
    mysql.execute(&format!(
        "SET sql_log_bin = 0; DROP USER IF EXISTS {name}; CREATE USER {name} IDENTIFIED {how};
         GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {name}"
    ))
}

/// Both of its connections must have worked: one for the snapshot, and one for the binlog.
fn flows(pipeline: &Pipeline, mysql: &Mysql) -> Result<String> {
    let log = pipeline.catch_up()?;
    mysql.execute("INSERT INTO d.t SELECT MAX(id) + 1 FROM d.t")?;
    let log = log + &pipeline.catch_up()?;
    mentions(&pipeline.exits(0, "verify t.toml")?, &["the topics equal the tables"]).map(|()| log)
}

fn with_aws_keys(mut pipeline: Pipeline, id: &str) -> Pipeline {
    let keys = [
        ("AWS_ACCESS_KEY_ID", id),
        ("AWS_SECRET_ACCESS_KEY", "secret"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ];
    pipeline.environment.extend(keys.map(|(name, value)| (name, value.to_owned())));
    pipeline
}

/// Waits until a running pipeline shows a refused login, and not an outage.
fn is_refused(pipeline: &Pipeline, process: &mut Process, code: &str) -> Result<()> {
    process.wait_until(code, |_| {
        let status = pipeline.status();
        Ok(status.phase == Phase::Retrying && status.last_error.is_some_and(|error| error.code == code))
    })
}

#[test]
fn mysql_takes_a_certificate_a_socket_and_sha256_password() -> Result<()> {
    let (own, other) = (Folder::new()?, Folder::new()?);
    let (trusted, foreign) = (Certificates::write(&own.path)?, Certificates::write(&other.path)?);
    let mysql = with_tls(Flavor::Mysql84, &trusted, &[])?;
    let login = |user: &str, rest: &str| {
        let url = format!("source.url = 'mysql://{user}:${{MYSQL_PASSWORD}}@127.0.0.1:{}{rest}'", mysql.port);
        Ok::<_, anyhow::Error>(Pipeline::new(&mysql)?.with(&url))
    };

    account(&mysql, "holder", &format!("BY '{PASSWORD}' REQUIRE X509"))?;
    login("holder", "")?.fails(&["error[mysql-auth]", "source.tls.cert"])?;
    let cert = |path: &std::path::Path| format!("source.tls.cert = '{}'", path.display());
    login("holder", "")?.with(&cert(&foreign.server)).fails(&["error[mysql-tls]", "source.tls.cert"])?;
    let key = own.path.join("key.pem");
    std::fs::write(
        &key,
        PKey::private_key_from_pem(&std::fs::read(&trusted.server)?)?.rsa()?.private_key_to_pem()?,
    )?;
    let key = format!("source.tls.key = '{}'", key.display());
    login("holder", "")?
        .with(&cert(&foreign.server))
        .with(&key)
        .fails(&["is not that of the first certificate"])?;
    flows(&login("holder", "")?.with(&cert(&trusted.server)).with(&key), &mysql)?;

    account(&mysql, "older", &format!("WITH sha256_password BY '{PASSWORD}'"))?;
    let socket = format!("?socket={}", mysql.folder.path.join("socket").display());
    for (user, rest) in [("older", ""), ("older", "?ssl-mode=disabled"), ("older", &socket), ("cdc", &socket)]
    {
        mysql.execute("FLUSH PRIVILEGES")?;
        flows(&login(user, rest)?, &mysql)?;
    }
    mentions(&login("cdc", &socket)?.exits(0, "check t.toml")?, &["/socket, with no TLS"])
}

#[test]
fn mysqls_password_is_rotated_under_a_running_pipeline() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    mysql.execute(TABLE)?;
    for key in ["source.password_file = 'cdc'", r#"source.password_command = 'cat "${TAILRACE_USER}"'"#] {
        let pipeline = Pipeline::new(&mysql)?.with(key);
        let set = |password: &str| std::fs::write(pipeline.folder.path.join("cdc"), format!("{password}\n"));
        set("hunter1")?;
        pipeline.fails(&["error[mysql-auth]"])?;
        mysql.execute("ALTER USER cdc IDENTIFIED BY 'hunter1'")?;
        let mut process = pipeline.start()?;

        let mut session = mysql.session()?;
        session
            .execute("ALTER USER cdc IDENTIFIED BY 'hunter2'; INSERT INTO d.t SELECT MAX(id) + 1 FROM d.t")?;
        for id in session.texts("SELECT id FROM information_schema.PROCESSLIST WHERE user = 'cdc'")?.concat()
        {
            drop(session.execute(&format!("KILL {id}")));
        }
        is_refused(&pipeline, &mut process, "mysql-auth")?;
        set("hunter2")?;
        session.execute("INSERT INTO d.t SELECT MAX(id) + 1 FROM d.t")?;
        pipeline.sync(&mut process, &mysql)?;
        let shown = stop(process)?
            + &pipeline.exits(0, "status t.toml --json")?
            + &pipeline.exits(0, "state export t.toml")?;
        ensure!(!shown.contains("hunter"), "{shown}");
        history::check(&pipeline.records()?, &mysql, Promise::Unbroken)?;
    }
    Ok(())
}

/// MySQL's own builds have no plugin that asks for clear text, and MariaDB's tests do.
#[test]
fn a_token_goes_in_clear_text_only_to_a_verified_server() -> Result<()> {
    let folder = Folder::new()?;
    let certificates = Certificates::write(&folder.path)?;
    let plugins =
        format!("--plugin-dir={}", debian("mariadb-test", None)?.join("lib/mysql/plugin").display());
    let options = [&plugins, "--plugin-load-add=auth_test_plugin", "--plugin-maturity=unknown"];
    let mysql = with_tls(Flavor::MariaDb, &certificates, &options)?;
    let (address, ca) =
        (format!("127.0.0.1:{}", mysql.port), format!("source.tls.ca = '{}'", certificates.ca.display()));
    let pipeline = || {
        Ok::<_, anyhow::Error>(
            Pipeline::new(&mysql)?.with(&format!("source.url = 'mysql://bearer@{address}'")),
        )
    };

    account(&mysql, "bearer", &format!("WITH cleartext_plugin_server AS '{}'", "x".repeat(900)))?;
    let command = format!("source.password_command = ['echo', '{}']", "x".repeat(900));
    pipeline()?
        .with(&command)
        .with("source.tls.mode = 'required'")
        .fails(&["error[mysql-tls]", "clear text"])?;
    flows(&pipeline()?.with(&command).with(&ca), &mysql)?;

    let iam = |id| {
        Ok::<_, anyhow::Error>(with_aws_keys(pipeline()?.with("source.aws_iam.region = 'us-east-1'"), id))
    };
    iam("akid")?.fails(&["error[mysql-tls]", "certificate"])?;
    iam("other")?.with(&ca).fails(&["error[mysql-auth]"])?;
    // The plugin compares text, and a token's changes with the minute.
    let token =
        || tailrace_login::aws::rds_token_of(&address, "bearer", "us-east-1", ["akid", "secret"]).unwrap();
    loop {
        let expected = token();
        account(&mysql, "bearer", &format!("WITH cleartext_plugin_server AS '{}'", expected.expose()))?;
        let outcome = iam("akid")?.with(&ca).exits(0, "check t.toml");
        if token() == expected {
            return mentions(&outcome?, &["logged in to"]);
        }
    }
}

#[test]
fn kafka_takes_oidc_msks_tokens_kerberos_and_a_rotated_password() -> Result<()> {
    let (kdc, mysql) = (Kdc::start()?, Mysql::start(&[])?);
    let (kafka, endpoint) = (Kafka::start_with_logins(&kdc)?, TokenEndpoint::start("hunter1", 4)?);
    mysql.execute(TABLE)?;
    let login = |sasl: &str| {
        let keys = format!(
            "sink.brokers = '127.0.0.1:{}'; sink.properties = {{ security.protocol = 'SASL_SSL', ssl.ca.location = '{}', sasl = {{ {sasl} }} }}",
            kafka.sasl_port,
            kafka.certificates.ca.display()
        );
        Ok::<_, anyhow::Error>(Pipeline::new(&mysql)?.to_kafka(&kafka).with(&keys))
    };

    let msk = || login("mechanism = 'AWS_MSK_IAM', aws.region = 'us-east-1'");
    with_aws_keys(msk()?, "other").fails(&["error[kafka-auth]", "invalid_token"])?;
    flows(&with_aws_keys(msk()?, "akid"), &mysql)?;

    for (keytab, is_right) in [("kafka", false), ("tailrace", true)] {
        let keys = format!(
            "mechanism = 'GSSAPI', kerberos = {{ principal = 'tailrace', keytab = '{}' }}",
            kdc.file(keytab).display()
        );
        let mut pipeline = login(&keys)?;
        let files =
            [("KRB5_CONFIG", kdc.file("krb5.conf")), ("KRB5CCNAME", pipeline.folder.path.join("tickets"))];
        pipeline.environment.extend(files.map(|(name, path)| (name, path.display().to_string())));
        if is_right { flows(&pipeline, &mysql) } else { pipeline.fails(&["error[kafka-auth]", "kinit"]) }?;
    }

    let oidc = |url: &str| {
        format!(
            "mechanism = 'OAUTHBEARER', oauthbearer = {{ token.endpoint.url = '{url}', client.id = 'client', client.secret.location = 'secret' }}"
        )
    };
    let away = login(&oidc(&format!("http://127.0.0.1:{}", free_port())))?;
    std::fs::write(away.folder.path.join("secret"), "hunter1")?;
    mentions(&away.exits(1, "check t.toml")?, &["kafka-connection", "token endpoint"])?;

    let plain = "mechanism = 'PLAIN', username = 'tailrace', password.location = 'secret'".to_owned();
    for (keys, secret) in [(oidc(&endpoint.url), "hunter1"), (plain, "kafka-secret")] {
        let pipeline = login(&keys)?;
        let set = |secret: &str| std::fs::write(pipeline.folder.path.join("secret"), secret);
        set("hunter0")?;
        let mut log = pipeline.fails(&["error[kafka-auth]"])?;
        set(secret)?;
        let mut process = pipeline.spawn(&["--group", &pipeline.name], None)?;
        let change = || mysql.execute("INSERT INTO d.t SELECT MAX(id) + 1 FROM d.t");
        // Tokens expire meanwhile, and each is renewed in time.
        let enough = endpoint.issued.load(Relaxed) + if secret == "hunter1" { 12 } else { 0 };
        process.wait_until("new tokens", |_| {
            Ok(change().is_ok() && pipeline.status().rows > 9 && endpoint.issued.load(Relaxed) >= enough)
        })?;
        ensure!(pipeline.status().retries == 0, "{}", process.log());

        set("hunter0")?;
        process.wait_until("a refusal", |process| {
            change().map(|()| process.log().contains("cannot log in to Kafka"))
        })?;
        set(secret)?;
        change()?;
        pipeline.sync(&mut process, &mysql)?;
        log += &stop(process)?;
        ensure!(
            !["hunter", "kafka-secret", TokenEndpoint::START].iter().any(|secret| log.contains(secret)),
            "{log}"
        );
        history::check(&kafka.read(&pipeline.name)?, &mysql, Promise::Unbroken)?;
    }
    Ok(())
}

#[test]
fn the_registry_takes_oauth_tokens_and_keys_in_each_form() -> Result<()> {
    let (mysql, endpoint) = (Mysql::start(&[])?, TokenEndpoint::start("hunter1", 60)?);
    mysql.execute(TABLE)?;
    let certificates = Certificates::write(&mysql.folder.path)?;
    let port = Registry::shared().guard(&certificates, &format!("Bearer {}", TokenEndpoint::START))?;
    let pipeline = |keys: &str| {
        let own = format!(
            "registry.url = 'https://127.0.0.1:{port}{}'; registry.ca = '{}'",
            Registry::PATH,
            certificates.ca.display()
        );
        Ok::<_, anyhow::Error>(
            Pipeline::new(&mysql)?.with("format.envelope = 'avro'; format.values =").with(&own).with(keys),
        )
    };
    let oauth = |secret| {
        format!(
            "registry.oauth = {{ token_url = '{}', client_id = 'client', client_secret = '{secret}' }}",
            endpoint.url
        )
    };
    let log = pipeline(&oauth("hunter0"))?.fails(&["error[registry-auth]", "invalid_client"])?;
    assert!(!log.contains("Basic"), "{log}");
    flows(&pipeline(&oauth("hunter1"))?, &mysql)?;

    let whole = std::fs::read_to_string(&certificates.server)?;
    let (key, certificate) =
        (PKey::private_key_from_pem(whole.as_bytes())?, &whole[whole.find("-----BEGIN CERT").unwrap_or(0)..]);
    let identity = mysql.folder.path.join("identity.pem");
    for key in [key.rsa()?.private_key_to_pem()?, key.private_key_to_pem_pkcs8()?] {
        std::fs::write(
            &identity,
            format!("\u{feff}{certificate}{}", String::from_utf8(key)?).replace('\n', "\r\n"),
        )?;
        pipeline(&format!("registry.identity = '{}'", identity.display()))?.catch_up()?;
    }
    Ok(())
}

#[test]
fn its_own_http_has_tls_and_takes_a_new_certificate_and_token() -> Result<()> {
    let mysql = Mysql::start(&[])?;
    mysql.execute(TABLE)?;
    let (pipeline, port) = (Pipeline::new(&mysql)?, free_port().to_string());
    let folder = &pipeline.folder.path;
    let get = |path: &str, ca: &str, token: &str| {
        let url = format!("https://127.0.0.1:{port}{path}");
        let agent = tailrace_login::agent(Some(&folder.join(ca)), None).ok()?;
        Some(agent.get(url).header("Authorization", format!("Bearer {token}")).call().ok()?.status().as_u16())
    };
    let (tables, tokens) = (
        format!("/api/v1/pipelines/{}/tables", pipeline.name),
        ["the-first-token-in-use", "the-second-token-in-use"],
    );
    Certificates::write(folder)?;
    std::fs::write(folder.join("token"), tokens[0])?;
    let mut process =
        pipeline.spawn(&["--listen", &port, "--tls-cert", "server.pem", "--token-file", "token"], None)?;
    process.wait_until("readiness", |_| Ok(get("/readyz", "ca.pem", "") == Some(200)))?;
    assert_eq!(tokens.map(|token| get(&tables, "ca.pem", token)), [Some(200), Some(401)]);
    pipeline.exits(0, &format!("health {port} --tls"))?;
    pipeline.exits(1, &format!("health {port}"))?;

    std::fs::copy(folder.join("ca.pem"), folder.join("old.pem"))?;
    Certificates::write(folder)?;
    std::fs::write(folder.join("token"), tokens[1])?;
    assert_eq!(tokens.map(|token| get(&tables, "ca.pem", token)), [Some(401), Some(200)]);
    assert_eq!((get("/metrics", "old.pem", ""), get("/metrics", "ca.pem", "")), (None, Some(200)));
    stop(process).map(drop)
}
