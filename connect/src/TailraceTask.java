package io.tailrace.connect;

import java.io.IOException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingDeque;
import java.util.concurrent.LinkedBlockingDeque;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.connect.errors.ConnectException;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** Hands each of the engine's commits to the worker as one batch, and says when that is durable. */
public final class TailraceTask extends SourceTask {
  private static final long POLL_MILLIS = 200;

  /** No group gives a task to another worker so soon after its owner has been at work. */
  private static final long LEASE_MILLIS = 3000;

  /** The engine bounds these. The worker has yet to get the first, and to commit the second. */
  private final BlockingDeque<Batch> ready = new LinkedBlockingDeque<>();

  private final Deque<Batch> handed = new ArrayDeque<>();
  private Map<String, String> config;
  private Map<String, Object> firstOffset;
  private volatile Thread poller;
  private volatile boolean isExact;
  private volatile Engine engine;
  private volatile String failure;
  private volatile long lease;

  /** Kafka Connect calls this. */
  public TailraceTask() {}

  @Override
  public String version() {
    return TailraceConnector.ownVersion();
  }

  @Override
  public void start(Map<String, String> config) {
    this.config = config;
    isExact =
        context.transactionContext() != null
            || "required".equalsIgnoreCase(config.get("exactly.once.support"));
  }

  /**
   * No API says whether the worker is exactly once. Only such a one commits after each batch, on
   * the thread that polls, so the first batch is an empty one.
   */
  @Override
  public void commit() {
    if (engine == null && Thread.currentThread() == poller) {
      isExact = true;
    }
  }

  @Override
  public List<SourceRecord> poll() throws InterruptedException {
    if (poller == null) {
      poller = Thread.currentThread();
      return List.of();
    }
    if (engine == null) {
      launch();
    }
    if (failure != null) {
      throw new ConnectException(failure);
    }
    Batch batch = ready.poll(POLL_MILLIS, TimeUnit.MILLISECONDS);
    if (batch == null) {
      return null;
    } else if (!isExact && System.currentTimeMillis() - lease > LEASE_MILLIS) {
      // Nothing fences this worker. After a freeze, this batch would land behind its successor's.
      ready.addFirst(batch);
      engine.answer(Engine.Answer.LEASE_IS_OLD);
      Thread.sleep(POLL_MILLIS);
      return null;
    }
    synchronized (handed) {
      handed.add(batch);
    }
    if (context.transactionContext() != null) {
      context.transactionContext().commitTransaction();
    }
    return batch;
  }

  private Map<String, Object> offset(Map<String, String> partition) {
    Map<String, Object> stored = context.offsetStorageReader().offset(partition);
    return stored == null ? new HashMap<>() : new HashMap<>(stored);
  }

  private void launch() {
    String older = config.getOrDefault("database.server.name", config.get("name"));
    String prefix = config.getOrDefault("topic.prefix", older);
    Map<String, String> partition = Map.of("tailrace", prefix);
    Map<String, Object> own = offset(partition);
    firstOffset = new HashMap<>(own);
    if (isExact) {
      own.put("exact", true);
    }
    engine = new Engine("run", config, offset(Map.of("server", prefix)), own);
    Thread reader = new Thread(() -> failure = follow(partition), "tailrace-" + config.get("name"));
    reader.setDaemon(true);
    reader.start();
  }

  /** Returns why the engine has ended, or null if it had nothing more to do. */
  private String follow(Map<String, String> partition) {
    Decoder decoder = new Decoder(partition, isExact);
    List<String> problems = new ArrayList<>();
    try {
      engine.read(
          (frame, bytes) -> {
            if (frame == Engine.Frame.FAILURE) {
              problems.add(Values.rest(bytes));
            } else if (frame == Engine.Frame.LEASE) {
              lease = bytes.getLong();
            } else if (frame == Engine.Frame.CHECK_OFFSET) {
              if (!offset(partition).equals(firstOffset)) {
                engine.close();
                throw new ConnectException("another task has run this connector meanwhile");
              }
              engine.answer(Engine.Answer.OFFSET_HOLDS);
            } else if (frame == Engine.Frame.COMMIT) {
              ready.add(decoder.finish(Values.rest(bytes)));
            } else {
              decoder.take(frame, bytes);
            }
          });
      return problems.isEmpty() ? engine.awaitEnd() : String.join("\n", problems);
    } catch (IOException | RuntimeException | OutOfMemoryError error) {
      return "cannot take the engine's records: " + error + "; restart the task";
    }
  }

  /** It comes once a record is durable, or has been dropped by a transform. */
  @Override
  public void commitRecord(SourceRecord record, RecordMetadata metadata) {
    Batch batch = ((Change) record).batch;
    if (batch.committed.incrementAndGet() == batch.size()) {
      synchronized (handed) {
        while (!handed.isEmpty() && handed.peek().isCommitted()) {
          handed.remove();
          engine.answer(Engine.Answer.COMMITTED);
        }
      }
    }
  }

  @Override
  public void stop() {
    if (engine != null) {
      engine.close();
    }
  }
}
