import java.io.File;
import java.util.Map;
import org.apache.kafka.clients.producer.Partitioner;
import org.apache.kafka.common.Cluster;
import org.apache.kafka.connect.errors.RetriableException;

/** Has the worker put a row off while there is a file that is named as its key. */
public final class Stall implements Partitioner {
  @Override
  public int partition(
      String topic, Object key, byte[] keyBytes, Object value, byte[] valueBytes, Cluster cluster) {
    String name = new String(keyBytes);
    if (new File(name).exists()) {
      throw new RetriableException("stalled at " + name);
    }
    return 0;
  }

  @Override
  public void configure(Map<String, ?> settings) {}

  @Override
  public void close() {}
}
