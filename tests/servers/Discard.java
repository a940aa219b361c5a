import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.transforms.Transformation;

/** Writes each record as JSON and drops it. One in a thousand goes on, to show progress. */
public final class Discard implements Transformation<SourceRecord> {
  private final JsonConverter keys = new JsonConverter();
  private final JsonConverter values = new JsonConverter();
  private long count;

  @Override
  public void configure(Map<String, ?> settings) {
    keys.configure(Map.of("schemas.enable", false), true);
    values.configure(Map.of("schemas.enable", false), false);
  }

  @Override
  public SourceRecord apply(SourceRecord record) {
    keys.fromConnectData(record.topic(), record.keySchema(), record.key());
    values.fromConnectData(record.topic(), record.valueSchema(), record.value());
    return ++count % 1000 == 0 ? record : null;
  }

  @Override
  public ConfigDef config() {
    return new ConfigDef();
  }

  @Override
  public void close() {}
}
