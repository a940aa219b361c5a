package io.tailrace.connect;

import java.nio.ByteBuffer;
import java.util.AbstractList;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.source.SourceRecord;

/**
 * The records of one of the engine's commits. They stay bytes until the worker gets to them, which
 * spares its collector. The sink crate's connect/records.rs has their form.
 */
final class Batch extends AbstractList<SourceRecord> {
  /** The worker names this member of an offset in its error, since a list can't be stored. */
  private static final String HALF_SENT = "<half a batch is sent; restart the task>";

  final Map<String, String> partition;
  /** Each record has it, since a transform may drop any of them. */
  final Map<String, Object> offset = new HashMap<>();

  /** Its offset must not be committed with only some of its records. */
  boolean isIndivisible;

  final AtomicInteger committed = new AtomicInteger();
  final List<String> topics;
  final List<Schema> schemas;
  private final List<byte[]> frames = new ArrayList<>();
  /** For each record, its frame's index, and in the lower half where it begins there. */
  private long[] places = new long[16];

  private int size;
  /** The one record whose key and value are objects, and those two. */
  private Change current;

  private final Object[] decoded = new Object[2];

  Batch(Map<String, String> partition, List<String> topics, List<Schema> schemas) {
    this.partition = partition;
    this.topics = topics;
    this.schemas = schemas;
  }

  /** Moves past a key, a value or a header's value, and returns where that begins. */
  private static int skipPart(ByteBuffer in) {
    int start = in.position();
    if (in.getInt() >= 0) {
      int length = in.getInt();
      in.position(in.position() + length);
    }
    return start;
  }

  void addFrame(ByteBuffer in) {
    while (in.hasRemaining()) {
      if (size == places.length) {
        places = Arrays.copyOf(places, 2 * size);
      }
      places[size++] = (long) frames.size() << 32 | in.position();
      in.getLong();
      skipPart(in);
      skipPart(in);
      for (int left = in.getInt(); left > 0; left--) {
        Values.text(in);
        skipPart(in);
      }
    }
    frames.add(in.array());
  }

  boolean isCommitted() {
    return committed.get() >= size;
  }

  @Override
  public int size() {
    return size;
  }

  @Override
  public SourceRecord get(int at) {
    ByteBuffer in = ByteBuffer.wrap(frames.get((int) (places[at] >> 32)));
    String topic = topics.get(in.position((int) places[at]).getInt());
    int place = in.getInt();
    Change record = new Change(this, topic, place, in, skipPart(in), skipPart(in));
    for (int left = in.getInt(); left > 0; left--) {
      String name = Values.text(in);
      int start = skipPart(in);
      record.headers().add(name, decode(in.array(), start), schema(in, start));
    }
    return record;
  }

  /**
   * The worker takes the rest of a batch when a send has failed for now. If it is stopped or paused
   * then, it commits what it has sent. So the offset is unfit until it gets to the last record.
   */
  @Override
  public List<SourceRecord> subList(int from, int to) {
    if (isIndivisible) {
      offset.put(HALF_SENT, List.of());
    }
    return new AbstractList<>() {
      @Override
      public int size() {
        return to - from;
      }

      @Override
      public SourceRecord get(int at) {
        if (isIndivisible && from + at == size - 1) {
          offset.remove(HALF_SENT);
        }
        return Batch.this.get(from + at);
      }

      @Override
      public List<SourceRecord> subList(int start, int end) {
        return Batch.this.subList(from + start, from + end);
      }
    };
  }

  /** That of the part which begins there, or null if it is absent. */
  Schema schema(ByteBuffer frame, int start) {
    int index = frame.getInt(start);
    return index < 0 ? null : schemas.get(index);
  }

  private Object decode(byte[] frame, int start) {
    ByteBuffer in = ByteBuffer.wrap(frame);
    Schema schema = schema(in, start);
    return schema == null ? null : Values.item(schema, in.position(start + 8));
  }

  /** A record's key or value. It is one object until another record is asked. */
  Object part(Change record, int which, byte[] frame, int start) {
    if (current != record) {
      current = record;
      Arrays.fill(decoded, null);
    }
    if (decoded[which] == null) {
      decoded[which] = decode(frame, start);
    }
    return decoded[which];
  }
}
