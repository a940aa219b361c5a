import com.google.protobuf.DynamicMessage;
import com.google.protobuf.util.JsonFormat;
import io.pravega.client.ClientConfig;
import io.pravega.client.EventStreamClientFactory;
import io.pravega.client.admin.ReaderGroupManager;
import io.pravega.client.admin.StreamManager;
import io.pravega.client.stream.EventRead;
import io.pravega.client.stream.EventStreamReader;
import io.pravega.client.stream.EventWriterConfig;
import io.pravega.client.stream.ReaderConfig;
import io.pravega.client.stream.ReaderGroupConfig;
import io.pravega.client.stream.Stream;
import io.pravega.client.stream.StreamCut;
import io.pravega.client.stream.impl.ByteArraySerializer;
import io.pravega.schemaregistry.client.SchemaRegistryClientConfig;
import io.pravega.schemaregistry.serializer.json.schemas.JSONSchema;
import io.pravega.schemaregistry.serializer.shared.impl.SerializerConfig;
import io.pravega.schemaregistry.serializers.SerializerFactory;
import io.pravega.schemaregistry.serializers.WithSchema;
import java.io.PrintStream;
import java.net.URI;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import org.everit.json.schema.loader.SchemaLoader;
import org.json.JSONObject;

/** Reads a scope with Pravega's own client and deserializers, or aborts a transaction. */
public final class PravegaReader {
  private static final ByteArraySerializer BYTES = new ByteArraySerializer();

  private PravegaReader() {}

  /** An event as JSON. One in JSON must fit the schema that its header names. */
  private static String text(Object decoded, byte[] event) throws Exception {
    WithSchema<?> typed = (WithSchema<?>) decoded;
    if (typed.hasProtobufSchema()) {
      return JsonFormat.printer()
          .preservingProtoFieldNames()
          .omittingInsignificantWhitespace()
          .print((DynamicMessage) typed.getObject());
    } else if (typed.hasAvroSchema()) {
      return typed.getObject().toString();
    }
    String json = new String(event, 5, event.length - 5, StandardCharsets.UTF_8);
    JSONSchema<?> schema = typed.getJsonSchema();
    SchemaLoader.load(new JSONObject(schema.getSchemaString())).validate(new JSONObject(json));
    return json;
  }

  private static List<byte[]> events(ClientConfig config, Stream stream) {
    String scope = stream.getScope();
    StreamCut end = StreamManager.create(config).fetchStreamInfo(scope, stream.getStreamName())
        .join().getTailStreamCut();
    String group = UUID.randomUUID().toString();
    ReaderGroupManager.withScope(scope, config).createReaderGroup(group,
        ReaderGroupConfig.builder().disableAutomaticCheckpoints()
            .stream(stream, StreamCut.UNBOUNDED, end).build());
    EventStreamReader<byte[]> reader = EventStreamClientFactory.withScope(scope, config)
        .createReader("reader", group, BYTES, ReaderConfig.builder().build());
    List<byte[]> events = new ArrayList<>();
    EventRead<byte[]> next;
    while (!(next = reader.readNextEvent(200)).isReadCompleted()) {
      if (next.getEvent() != null) {
        events.add(next.getEvent());
      }
    }
    return events;
  }

  private static void print(ClientConfig config, String registry, String scope) throws Exception {
    PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    List<Stream> streams = new ArrayList<>();
    StreamManager.create(config).listStreams(scope).forEachRemaining(streams::add);
    streams.removeIf(stream -> stream.getStreamName().startsWith("_"));
    for (Stream stream : streams) {
      SerializerConfig settings = SerializerConfig.builder().namespace(scope)
          .groupId(stream.getStreamName()).registryConfig(
              SchemaRegistryClientConfig.builder().schemaRegistryUri(URI.create(registry)).build())
          .build();
      io.pravega.client.stream.Serializer<WithSchema<Object>> decoder = null;
      for (byte[] event : events(config, stream)) {
        if (event[0] == 1 && decoder == null) {
          decoder = SerializerFactory.deserializerWithSchema(settings);
        }
        String json = event[0] == 1 ? text(decoder.deserialize(ByteBuffer.wrap(event)), event)
            : new String(event, StandardCharsets.UTF_8);
        out.printf("{\"topic\":\"%s/%s\",\"value\":%s}%n", scope, stream.getStreamName(), json);
      }
    }
  }

  /** Takes the controller, then a registry and scopes, or "abort", a scope, a stream and an id. */
  public static void main(String[] arguments) {
    ClientConfig config = ClientConfig.builder().controllerURI(URI.create(arguments[0])).build();
    try {
      if (arguments[1].equals("abort")) {
        EventStreamClientFactory.withScope(arguments[2], config)
            .createTransactionalEventWriter(
                arguments[3], BYTES, EventWriterConfig.builder().build())
            .getTxn(UUID.fromString(arguments[4])).abort();
      } else {
        for (int at = 2; at < arguments.length; at++) {
          print(config, arguments[1], arguments[at]);
        }
      }
    } catch (Exception failure) {
      // The client's threads would keep the process alive.
      failure.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }
}
