//! A Kafka cluster of several brokers, with the limits that managed ones have.

use tailrace_tests::Result;
use tailrace_tests::history::{self, Promise};
use tailrace_tests::pipeline::{Pipeline, mentions};
use tailrace_tests::servers::{Kafka, Mysql};

#[test]
fn the_state_topic_is_created_under_a_policy_and_replicated_up_to_three_times() -> Result<()> {
    let (kafka, mysql) = (Kafka::start_strict()?, Mysql::start(&[])?);
    mysql.execute("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY); INSERT INTO d.t VALUES (1)")?;
    Pipeline::new(&mysql)?
        .to_kafka(&kafka)
        .fails(&["transaction.timeout.ms", "transaction.max.timeout.ms"])?;
    let (mut brokers, mut first) = (Vec::new(), None);
    for (count, replicas) in [(1, 1), (2, 2), (4, 3)] {
        while brokers.len() + 1 < count {
            brokers.push(kafka.add_broker(brokers.len() as u32 + 2)?);
        }
        let pipeline = Pipeline::new(&mysql)?
            .to_kafka(&kafka)
            .with("sink.properties = { 'transaction.timeout.ms' = '20000' }");
        pipeline.exits(0, "check t.toml")?;
        pipeline.catch_up()?;
        history::check(&kafka.read(&pipeline.name)?, &mysql, Promise::Unbroken)?;
        let topic = format!("_tailrace.{}.state", pipeline.name);
        assert_eq!(kafka.replicas(&topic)?, replicas);
        assert_eq!(kafka.topic_setting(&topic, "cleanup.policy")?, "compact");
        first.get_or_insert(pipeline);
    }
    mentions(&first.unwrap().exits(0, "check t.toml")?, &["warning", "replica"])
}
