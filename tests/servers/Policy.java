import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses a topic that sets segment.bytes, as managed clusters do. */
public final class Policy implements CreateTopicPolicy {
  /** The broker calls it by reflection. */
  public Policy() {}

  @Override
  public void configure(Map<String, ?> settings) {}

  @Override
  public void validate(RequestMetadata request) {
    boolean isInternal = request.topic().startsWith("__");
    if (!isInternal && request.configs().containsKey("segment.bytes")) {
      throw new PolicyViolationException("segment.bytes cannot be set here");
    }
  }

  @Override
  public void close() {}
}
