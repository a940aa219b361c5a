package io.tailrace.connect;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.kafka.connect.data.Schema;

/** Makes batches of the engine's frames. */
final class Decoder {
  private final Map<String, String> partition;
  private final boolean isExact;
  private Batch batch;

  Decoder(Map<String, String> partition, boolean isExact) {
    this.isExact = isExact;
    this.partition = partition;
  }

  void take(Engine.Frame frame, ByteBuffer in) {
    if (frame == Engine.Frame.BEGIN) {
      List<Schema> plain = List.of(Schema.STRING_SCHEMA, Schema.BYTES_SCHEMA);
      batch = new Batch(partition, new CopyOnWriteArrayList<>(), new CopyOnWriteArrayList<>(plain));
    } else if (frame == Engine.Frame.TOPIC) {
      batch.topics.add(Values.rest(in));
    } else if (frame == Engine.Frame.SCHEMA) {
      batch.schemas.add(Values.schema(in));
    } else {
      batch.addFrame(in);
    }
  }

  /** Returns the records since the last commit, with this one as their offset. */
  Batch finish(String commit) {
    Batch whole = batch;
    batch = new Batch(partition, whole.topics, whole.schemas);
    whole.offset.put("commit", commit);
    whole.isIndivisible = isExact;
    return whole;
  }
}
