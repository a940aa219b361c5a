package io.tailrace.connect;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.apache.kafka.common.config.Config;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.config.ConfigDef.Importance;
import org.apache.kafka.common.config.ConfigDef.Type;
import org.apache.kafka.common.config.ConfigValue;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.errors.ConnectException;
import org.apache.kafka.connect.source.ConnectorTransactionBoundaries;
import org.apache.kafka.connect.source.ExactlyOnceSupport;
import org.apache.kafka.connect.source.SourceConnector;

/** MySQL change data capture. The engine reads and judges the config. */
public final class TailraceConnector extends SourceConnector {
  private Map<String, String> config;

  /** Kafka Connect calls this. */
  public TailraceConnector() {}

  static String ownVersion() {
    return TailraceConnector.class.getPackage().getImplementationVersion();
  }

  @Override
  public String version() {
    return ownVersion();
  }

  @Override
  public void start(Map<String, String> config) {
    this.config = config;
  }

  @Override
  public void stop() {}

  @Override
  public Class<? extends Task> taskClass() {
    return TailraceTask.class;
  }

  /** A binlog has one order, and so one task. */
  @Override
  public List<Map<String, String>> taskConfigs(int maxTasks) {
    return List.of(config);
  }

  @Override
  public ConfigDef config() {
    return new ConfigDef()
        .define("source.url", Type.PASSWORD, null, Importance.HIGH, "mysql://user:password@host")
        .define("source.tables", Type.STRING, null, Importance.HIGH, "Globs on db.table.")
        .define("sink.brokers", Type.STRING, null, Importance.HIGH, "Where the checkpoint is kept.")
        .define("database.hostname", Type.STRING, null, Importance.LOW, "With Debezium's keys.")
        .define("database.password", Type.PASSWORD, null, Importance.LOW, "With Debezium's keys.");
  }

  /** Tests the config, MySQL and Kafka. Each problem is shown at the key that names the server. */
  @Override
  public Config validate(Map<String, String> config) {
    List<String> problems = new ArrayList<>(Engine.ask("validate", config));
    if ("interval".equalsIgnoreCase(config.get("transaction.boundary"))) {
      problems.add("Each batch is committed before the next: remove `transaction.boundary`.");
    }
    String key = config.containsKey("database.hostname") ? "database.hostname" : "source.url";
    Config found = super.validate(config);
    for (ConfigValue value : found.configValues()) {
      if (value.name().equals(key)) {
        problems.forEach(value::addErrorMessage);
      }
    }
    return found;
  }

  @Override
  public ExactlyOnceSupport exactlyOnceSupport(Map<String, String> config) {
    return ExactlyOnceSupport.SUPPORTED;
  }

  @Override
  public ConnectorTransactionBoundaries canDefineTransactionBoundaries(Map<String, String> config) {
    return ConnectorTransactionBoundaries.SUPPORTED;
  }

  /** An offset only names a checkpoint, so all of them can be removed, and none can be edited. */
  @Override
  public boolean alterOffsets(
      Map<String, String> config, Map<Map<String, ?>, Map<String, ?>> offsets) {
    if (offsets.values().stream().anyMatch(Objects::nonNull)) {
      throw new ConnectException("DELETE the offsets, and give `source.startup` a position.");
    }
    // Debezium's old offset can be removed alone.
    if (!offsets.isEmpty()
        && offsets.keySet().stream().noneMatch(own -> own != null && own.containsKey("tailrace"))) {
      return true;
    }
    List<String> problems = Engine.ask("reset", config);
    if (!problems.isEmpty()) {
      throw new ConnectException(String.join("\n", problems));
    }
    return true;
  }
}
