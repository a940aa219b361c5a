import io.pravega.local.LocalPravegaEmulator;
import io.pravega.shared.security.crypto.StrongPasswordProcessor;
import java.lang.reflect.Field;
import java.net.InetAddress;
import java.nio.file.Files;
import java.nio.file.Path;

/** Pravega's standalone server, on loopback. It needs Java 11, with only IPv4. */
public final class PravegaServer {
  private PravegaServer() {}

  /** The controller has no setting for its address, so this changes what "any address" means. */
  public static void main(String[] arguments) throws Exception {
    String hash = StrongPasswordProcessor.builder().build().encryptPassword("hunter2");
    Files.writeString(Path.of("accounts"), "admin:" + hash + ":prn::*,READ_UPDATE;\n");
    Field holder = InetAddress.class.getDeclaredField("impl");
    holder.setAccessible(true);
    Object addresses = holder.get(null);
    Field any = addresses.getClass().getDeclaredField("anyLocalAddress");
    any.setAccessible(true);
    any.set(addresses, InetAddress.getLoopbackAddress());
    LocalPravegaEmulator.main(arguments);
  }
}
