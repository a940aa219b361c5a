//! Tailrace's producer against brokers that fail, or ask more of a client.

use std::time::{Duration, Instant};

use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::symm::Cipher;
use openssl::x509::X509;
use tailrace_tests::history::{self, Promise};
use tailrace_tests::pipeline::{Pipeline, stop};
use tailrace_tests::process::free_port;
use tailrace_tests::proxy::Proxy;
use tailrace_tests::servers::{Kafka, Mysql};
use tailrace_tests::sql::numbers;
use tailrace_tests::{Result, wait_until};

fn with_tables() -> Result<Mysql> {
    let mysql = Mysql::start(&[])?;
    mysql.execute(&format!(
        "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, n INT, v CHAR(200)); CREATE TABLE d.u LIKE d.t;
         INSERT INTO d.t SELECT i, 0, HEX(RANDOM_BYTES(100)) FROM {}; INSERT INTO d.u SELECT * FROM d.t",
        numbers(3)
    ))?;
    Ok(mysql)
}

/// Each changes every row.
fn updates(count: usize) -> String {
    "UPDATE d.t SET n = n + 1; UPDATE d.u SET n = n + 1;".repeat(count)
}

#[test]
fn batches_follow_their_leaders_through_a_brokers_death_with_no_restart() -> Result<()> {
    let (kafka, mysql) = (Kafka::start()?, with_tables()?);
    let pipeline = Pipeline::new(&mysql)?.to_kafka(&kafka).with("sink.partitions = 9; sink.replication = 3");
    // This puts the coordinator, which has one copy, on the broker that stays.
    Pipeline::new(&mysql)?.to_kafka(&kafka).exits(0, "check t.toml")?;
    let mut others = [kafka.add_broker(2)?, kafka.add_broker(3)?];
    let mut process = pipeline.start()?;
    for broker in &mut others {
        mysql.execute(&updates(3))?;
        broker.kill();
        mysql.execute(&updates(3))?;
        pipeline.sync(&mut process, &mysql)?;
        broker.restart()?;
    }
    assert_eq!(pipeline.status().retries, 0, "{}", process.log());
    stop(process)?;
    history::check(&kafka.read(&pipeline.name)?, &mysql, Promise::Unbroken).map(drop)
}

/// Only the broker's sequence numbers keep such a pipeline from repeating what was in flight.
#[test]
fn batches_whose_answers_are_lost_are_written_once_even_with_no_transactions() -> Result<()> {
    let (port, mysql) = (free_port(), with_tables()?);
    let proxy = Proxy::to(port)?;
    let kafka = Kafka::start_on(port, proxy.port, false)?;
    let keys = "sink.delivery = 'at-least-once'; sink.partitions = 2; sink.properties.'batch.size' = '20000'";
    let pipeline = Pipeline::new(&mysql)?.to_kafka(&kafka).with(keys);
    let process = pipeline.start()?;
    proxy.delay(Duration::from_millis(3));
    mysql.execute(&updates(10))?;
    let (head, mut cuts) = (mysql.session()?.head()?, 0);
    wait_until("the backlog's end", || {
        proxy.cut();
        cuts += 1;
        Ok(pipeline.status().checkpoint.is_some_and(|resume| resume.position >= head))
    })?;
    assert!(cuts > 10 && pipeline.status().retries == 0, "{cuts} cuts\n{}", process.log());
    stop(process)?;
    proxy.delay(Duration::ZERO);
    history::check(&kafka.read(&pipeline.name)?, &mysql, Promise::Unbroken).map(drop)
}

#[test]
fn client_certificates_in_each_form_and_logins_that_expire() -> Result<()> {
    let (kafka, mysql) = (Kafka::start_wary()?, with_tables()?);
    let (ca, both) = (kafka.certificates.ca.display(), &kafka.certificates.server);
    let pem = std::fs::read(both)?;
    let (key, certificate) = (PKey::private_key_from_pem(&pem)?, X509::from_pem(&pem)?);
    let (locked, store) = (both.with_extension("key"), both.with_extension("p12"));
    std::fs::write(&locked, key.private_key_to_pem_pkcs8_passphrase(Cipher::aes_256_cbc(), b"key-secret")?)?;
    std::fs::write(&store, Pkcs12::builder().pkey(&key).cert(&certificate).build2("key-secret")?.to_der()?)?;
    let secured = |host: &str, properties: &str| {
        let keys = format!("sink.brokers = '{host}:{}'", kafka.tls_port);
        let properties = format!("sink.properties = {{ security.protocol = 'SSL', {properties} }}");
        Pipeline::new(&mysql).map(|pipeline| pipeline.to_kafka(&kafka).with(&keys).with(&properties))
    };
    let text = |pem: Vec<u8>| format!("{:?}", String::from_utf8_lossy(&pem));
    let keystore = format!("ssl.keystore = {{ location = {store:?}, password = 'key-secret' }}");
    for (host, properties) in [
        (
            "127.0.0.1",
            format!(
                "ssl.ca.location = '{ca}', ssl.certificate.location = {both:?}, \
                 ssl.key = {{ location = {locked:?}, password = 'key-secret' }}"
            ),
        ),
        (
            "127.0.0.1",
            format!(
                "ssl.ca.pem = {}, ssl.certificate.pem = {}, ssl.key.pem = {}",
                text(std::fs::read(&kafka.certificates.ca)?),
                text(certificate.to_pem()?),
                text(key.private_key_to_pem_pkcs8()?)
            ),
        ),
        (
            "localhost",
            format!("ssl.ca.location = '{ca}', ssl.endpoint.identification.algorithm = 'none', {keystore}"),
        ),
        ("localhost", format!("enable.ssl.certificate.verification = 'false', {keystore}")),
    ] {
        let pipeline = secured(host, &properties)?;
        pipeline.catch_up()?;
        history::check(&kafka.read(&pipeline.name)?, &mysql, Promise::Unbroken)?;
    }
    secured("127.0.0.1", &format!("ssl.ca.location = '{ca}'"))?.fails(&["error[kafka-auth]"])?;
    let misnamed = secured("localhost", &format!("ssl.ca.location = '{ca}', {keystore}"))?;
    assert!(!misnamed.fails(&["error[kafka-auth]", "certificate"])?.contains("key-secret"));

    let pipeline = Pipeline::new(&mysql)?.to_kafka(&kafka).with(&kafka.login());
    let (mut process, began) = (pipeline.start()?, Instant::now());
    wait_until("three logins' time", || {
        mysql.execute("UPDATE d.t SET n = n + 1 WHERE id = 1")?;
        Ok(began.elapsed() > Duration::from_secs(6))
    })?;
    pipeline.sync(&mut process, &mysql)?;
    assert_eq!(pipeline.status().retries, 0, "{}", process.log());
    history::check(&kafka.read(&pipeline.name)?, &mysql, Promise::Unbroken).map(drop)
}
