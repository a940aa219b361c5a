import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.TypeHint;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.cdc.connectors.mysql.source.MySqlSource;
import org.apache.flink.cdc.connectors.mysql.table.StartupOptions;
import org.apache.flink.cdc.connectors.shaded.org.apache.kafka.connect.json.JsonConverter;
import org.apache.flink.cdc.connectors.shaded.org.apache.kafka.connect.source.SourceRecord;
import org.apache.flink.cdc.debezium.DebeziumDeserializationSchema;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.producer.ProducerRecord;

/** Copies the changes of the database b to Kafka with Flink CDC, exactly once. */
public final class FlinkCdc {
  private FlinkCdc() {}

  /** Takes MySQL's port, password, binlog file and offset, the brokers, and a topic prefix. */
  public static void main(String[] arguments) throws Exception {
    String prefix = arguments[5];
    MySqlSource<Tuple3<String, byte[], byte[]>> source =
        MySqlSource.<Tuple3<String, byte[], byte[]>>builder()
            .hostname("127.0.0.1")
            .port(Integer.parseInt(arguments[0]))
            .username("cdc")
            .password(arguments[1])
            .databaseList("b")
            .tableList("b\\..*")
            .serverTimeZone("GMT+08:00")
            .startupOptions(
                StartupOptions.specificOffset(arguments[2], Long.parseLong(arguments[3])))
            .deserializer(new Json(prefix))
            .build();
    KafkaSink<Tuple3<String, byte[], byte[]>> sink =
        KafkaSink.<Tuple3<String, byte[], byte[]>>builder()
            .setBootstrapServers(arguments[4])
            .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
            .setTransactionalIdPrefix(prefix)
            .setProperty("transaction.timeout.ms", "600000")
            .setProperty("compression.type", "lz4")
            .setProperty("batch.size", "32768")
            .setProperty("buffer.memory", "134217728")
            .setProperty("linger.ms", "500")
            .setRecordSerializer((it, context, time) -> new ProducerRecord<>(it.f0, it.f1, it.f2))
            .build();
    Configuration settings =
        Configuration.fromMap(
            Map.of(
                "rest.bind-address", "127.0.0.1",
                "jobmanager.bind-host", "127.0.0.1",
                "taskmanager.bind-host", "127.0.0.1",
                "restart-strategy.type", "none",
                "pipeline.object-reuse", "true",
                "execution.checkpointing.interval", "2s"));
    StreamExecutionEnvironment flink =
        StreamExecutionEnvironment.createLocalEnvironment(1, settings);
    flink.fromSource(source, WatermarkStrategy.noWatermarks(), "mysql").sinkTo(sink);
    flink.execute();
  }

  /** Makes a change's topic, key and value, in Debezium's JSON with no schemas. */
  private static final class Json
      implements DebeziumDeserializationSchema<Tuple3<String, byte[], byte[]>> {
    private static final long serialVersionUID = 1L;
    private final String prefix;
    private transient JsonConverter converter;

    Json(String prefix) {
      this.prefix = prefix;
    }

    @Override
    public void deserialize(SourceRecord change, Collector<Tuple3<String, byte[], byte[]>> out) {
      if (converter == null) {
        converter = new JsonConverter();
        converter.configure(Map.of("schemas.enable", "false"), false);
      }
      String topic = prefix + change.topic().substring(change.topic().indexOf('.'));
      out.collect(
          Tuple3.of(
              topic,
              converter.fromConnectData(topic, change.keySchema(), change.key()),
              converter.fromConnectData(topic, change.valueSchema(), change.value())));
    }

    @Override
    public TypeInformation<Tuple3<String, byte[], byte[]>> getProducedType() {
      return TypeInformation.of(new TypeHint<>() {});
    }
  }
}
