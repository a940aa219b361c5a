import com.fasterxml.jackson.databind.ObjectMapper;
import com.google.protobuf.DynamicMessage;
import com.google.protobuf.util.JsonFormat;
import io.pravega.client.BatchClientFactory;
import io.pravega.client.ClientConfig;
import io.pravega.client.EventStreamClientFactory;
import io.pravega.client.admin.StreamManager;
import io.pravega.client.stream.EventWriterConfig;
import io.pravega.client.stream.Serializer;
import io.pravega.client.stream.Stream;
import io.pravega.client.stream.StreamCut;
import io.pravega.client.stream.impl.ByteArraySerializer;
import io.pravega.schemaregistry.client.SchemaRegistryClientConfig;
import io.pravega.schemaregistry.serializer.shared.impl.SerializerConfig;
import io.pravega.schemaregistry.serializers.SerializerFactory;
import io.pravega.schemaregistry.serializers.WithSchema;
import java.io.PrintStream;
import java.net.URI;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.everit.json.schema.ValidationException;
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
    try {
      // The validator's own parser takes a number of over 63 bits for a string.
      typed.getJsonSchema().validate(new JSONObject(new ObjectMapper().readValue(json, Map.class)));
    } catch (ValidationException unfit) {
      throw new IllegalStateException(unfit.getAllMessages() + " in " + json);
    }
    return json;
  }

  private static List<byte[]> events(ClientConfig config, Stream stream) {
    BatchClientFactory client = BatchClientFactory.withScope(stream.getScope(), config);
    List<byte[]> events = new ArrayList<>();
    client.getSegments(stream, StreamCut.UNBOUNDED, StreamCut.UNBOUNDED).getIterator()
        .forEachRemaining(range -> client.readSegment(range, BYTES).forEachRemaining(events::add));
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
      Serializer<WithSchema<Object>> decoder = null;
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
