import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;

/** Gives the user tailrace some rights, and waits until the broker knows them. */
public final class Allow {
  private Allow() {}

  /** Takes the brokers, and then a resource type, a prefix and an operation for each right. */
  public static void main(String[] arguments) throws Exception {
    List<AclBinding> rights = new ArrayList<>();
    for (int at = 1; at < arguments.length; at += 3) {
      ResourceType type = ResourceType.valueOf(arguments[at]);
      AclOperation operation = AclOperation.valueOf(arguments[at + 2]);
      PatternType match = type == ResourceType.CLUSTER ? PatternType.LITERAL : PatternType.PREFIXED;
      rights.add(
          new AclBinding(
              new ResourcePattern(type, arguments[at + 1], match),
              new AccessControlEntry("User:tailrace", "*", operation, AclPermissionType.ALLOW)));
    }
    try (Admin admin = Admin.create(Map.<String, Object>of("bootstrap.servers", arguments[0]))) {
      admin.createAcls(rights).all().get();
      for (AclBinding right : rights) {
        while (admin.describeAcls(right.toFilter()).values().get().isEmpty()) {
          Thread.onSpinWait();
        }
      }
    }
  }
}
