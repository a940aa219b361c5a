package io.tailrace.connect;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedInputStream;
import java.io.BufferedReader;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.URISyntaxException;
import java.net.URL;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.TimeUnit;
import java.util.function.BiConsumer;
import org.apache.kafka.connect.errors.ConnectException;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The program beside this jar, as a child process. It ends with its standard input, and so with the
 * worker however that ends. The sink crate's connect/shell.rs describes the pipes.
 */
final class Engine implements AutoCloseable {
  enum Frame {
    BEGIN,
    TOPIC,
    SCHEMA,
    RECORDS,
    COMMIT,
    FAILURE,
    LEASE,
    CHECK_OFFSET
  }

  enum Answer {
    COMMITTED,
    LEASE_IS_OLD,
    OFFSET_HOLDS
  }

  private static final Logger LOG = LoggerFactory.getLogger(Engine.class);
  /** The worker gives a task five seconds to stop. */
  private static final long STOP_SECONDS = 4;

  private final Process process;
  private final DataOutputStream input;

  Engine(String action, Map<String, ?> config, Map<String, ?> debezium, Map<String, ?> own) {
    Path program = program();
    try {
      process = new ProcessBuilder(program.toString(), "connect", action).start();
      input = new DataOutputStream(process.getOutputStream());
      Thread logger = new Thread(this::log, "tailrace-log");
      logger.setDaemon(true);
      logger.start();
      for (Map<String, ?> map : List.of(config, debezium, own)) {
        write(map);
      }
      input.flush();
    } catch (IOException error) {
      throw new ConnectException(
          "cannot run " + program + "; install the plug-in for this system, and let it execute",
          error);
    }
  }

  private static Path program() {
    try {
      URL jar = Engine.class.getProtectionDomain().getCodeSource().getLocation();
      Path program = Path.of(jar.toURI()).resolveSibling("tailrace");
      // Some ways to unpack a plug-in lose its files' modes.
      if (!Files.isExecutable(program)) {
        program.toFile().setExecutable(true);
      }
      return program;
    } catch (URISyntaxException error) {
      throw new ConnectException("cannot find the plug-in's folder", error);
    }
  }

  /** Runs an action to its end, and returns its problems. */
  static List<String> ask(String action, Map<String, String> config) {
    List<String> problems = new ArrayList<>();
    try (Engine engine = new Engine(action, config, Map.of(), Map.of())) {
      engine.read((frame, bytes) -> problems.add(Values.rest(bytes)));
      String end = engine.awaitEnd();
      return problems.isEmpty() && end != null ? List.of(end) : problems;
    } catch (IOException | ConnectException error) {
      return List.of(error.toString());
    }
  }

  private void write(Map<String, ?> map) throws IOException {
    Map<String, Object> present = new HashMap<>(map);
    present.values().removeIf(Objects::isNull);
    input.writeInt(present.size());
    for (Map.Entry<String, Object> entry : present.entrySet()) {
      for (Object part : List.of(entry.getKey(), entry.getValue())) {
        byte[] bytes = part.toString().getBytes(UTF_8);
        input.writeInt(bytes.length);
        input.write(bytes);
      }
    }
  }

  private void log() {
    try (BufferedReader lines =
        new BufferedReader(new InputStreamReader(process.getErrorStream(), UTF_8))) {
      for (String line = lines.readLine(); line != null; line = lines.readLine()) {
        if (line.contains(" INFO ")) {
          LOG.info("{}", line);
        } else {
          LOG.warn("{}", line);
        }
      }
    } catch (IOException error) {
      LOG.debug("the engine's log has ended", error);
    }
  }

  /** Hands over each frame, until the engine ends. */
  void read(BiConsumer<Frame, ByteBuffer> take) throws IOException {
    DataInputStream output = new DataInputStream(new BufferedInputStream(process.getInputStream()));
    for (int frame = output.read(); frame >= 0; frame = output.read()) {
      byte[] bytes = new byte[output.readInt()];
      output.readFully(bytes);
      take.accept(Frame.values()[frame], ByteBuffer.wrap(bytes));
    }
  }

  /** Returns null if it has succeeded. */
  String awaitEnd() {
    int code = process.onExit().join().exitValue();
    return code == 0 ? null : "the engine has ended with code " + code + "; restart the task";
  }

  void answer(Answer answer) {
    try {
      input.write(answer.ordinal());
      input.flush();
    } catch (IOException error) {
      LOG.debug("the engine has ended, and finds what is committed at its next start", error);
    }
  }

  @Override
  public void close() {
    try {
      input.close();
      process.waitFor(STOP_SECONDS, TimeUnit.SECONDS);
    } catch (IOException error) {
      LOG.debug("the engine has ended already", error);
    } catch (InterruptedException error) {
      Thread.currentThread().interrupt();
    } finally {
      process.destroyForcibly();
    }
  }
}
