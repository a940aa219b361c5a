import com.alibaba.fastjson2.JSON;
import com.alibaba.fastjson2.JSONWriter;
import com.alibaba.otter.canal.common.AbstractCanalLifeCycle;
import com.alibaba.otter.canal.connector.core.producer.MQMessageUtils;
import com.alibaba.otter.canal.parse.inbound.mysql.MysqlEventParser;
import com.alibaba.otter.canal.parse.index.MemoryLogPositionManager;
import com.alibaba.otter.canal.parse.support.AuthenticationInfo;
import com.alibaba.otter.canal.protocol.CanalEntry.Entry;
import com.alibaba.otter.canal.protocol.FlatMessage;
import com.alibaba.otter.canal.protocol.Message;
import com.alibaba.otter.canal.protocol.position.EntryPosition;
import com.alibaba.otter.canal.sink.CanalEventSink;
import java.io.PrintStream;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadPoolExecutor;

/** Follows a binlog with Canal's parser, and prints its flat messages. */
public final class CanalReader extends AbstractCanalLifeCycle
    implements CanalEventSink<List<Entry>> {
  private final PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
  private final ThreadPoolExecutor pool = (ThreadPoolExecutor) Executors.newFixedThreadPool(1);

  @Override
  public boolean sink(List<Entry> entries, InetSocketAddress address, String destination) {
    MQMessageUtils.EntryRowData[] rows =
        MQMessageUtils.buildMessageData(new Message(1, entries), pool);
    for (FlatMessage message : MQMessageUtils.messageConverter(rows, 1)) {
      out.println(JSON.toJSONString(message, JSONWriter.Feature.WriteNulls));
    }
    return true;
  }

  @Override
  public void interrupt() {}

  /** Takes the port on loopback, a user, its password, and the file and offset to begin at. */
  @SuppressWarnings("unchecked") // The parser extends a raw type.
  public static void main(String[] arguments) throws InterruptedException {
    InetSocketAddress server = new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0]));
    MysqlEventParser parser = new MysqlEventParser();
    parser.setDestination("peer");
    parser.setSlaveId(77);
    parser.setMasterInfo(new AuthenticationInfo(server, arguments[1], arguments[2]));
    parser.setMasterPosition(new EntryPosition(arguments[3], Long.parseLong(arguments[4])));
    MemoryLogPositionManager positions = new MemoryLogPositionManager();
    positions.start();
    parser.setLogPositionManager(positions);
    parser.setEventSink(new CanalReader());
    parser.setParallel(false);
    parser.start();
    Thread.currentThread().join();
  }
}
