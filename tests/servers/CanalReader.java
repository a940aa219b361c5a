import com.alibaba.fastjson2.JSON;
import com.alibaba.fastjson2.JSONWriter;
import com.alibaba.otter.canal.common.AbstractCanalLifeCycle;
import com.alibaba.otter.canal.connector.core.producer.MQMessageUtils;
import com.alibaba.otter.canal.meta.FileMixedMetaManager;
import com.alibaba.otter.canal.parse.inbound.mysql.MysqlEventParser;
import com.alibaba.otter.canal.parse.index.MemoryLogPositionManager;
import com.alibaba.otter.canal.parse.support.AuthenticationInfo;
import com.alibaba.otter.canal.protocol.CanalEntry.Entry;
import com.alibaba.otter.canal.protocol.CanalEntry.EntryType;
import com.alibaba.otter.canal.protocol.ClientIdentity;
import com.alibaba.otter.canal.protocol.FlatMessage;
import com.alibaba.otter.canal.protocol.Message;
import com.alibaba.otter.canal.protocol.position.EntryPosition;
import com.alibaba.otter.canal.protocol.position.LogIdentity;
import com.alibaba.otter.canal.sink.CanalEventSink;
import com.alibaba.otter.canal.store.helper.CanalEventUtils;
import com.alibaba.otter.canal.store.model.Event;
import java.io.PrintStream;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadPoolExecutor;

/** Follows a binlog with Canal's parser, prints its flat messages, and keeps peer/meta.dat. */
public final class CanalReader extends AbstractCanalLifeCycle
    implements CanalEventSink<List<Entry>> {
  private final PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
  private final ThreadPoolExecutor pool = (ThreadPoolExecutor) Executors.newFixedThreadPool(1);
  private final FileMixedMetaManager cursors = new FileMixedMetaManager();
  private final ClientIdentity client = new ClientIdentity("peer", (short) 1001);
  private boolean isFinished;

  private CanalReader() {
    cursors.setDataDir(".");
    cursors.setPeriod(50);
    cursors.start();
    cursors.subscribe(client);
  }

  @Override
  public synchronized boolean sink(List<Entry> entries, InetSocketAddress address, String name) {
    // Canal's own sink drops the heartbeats of an idle parser too.
    if (isFinished || entries.get(0).getEntryType() == EntryType.HEARTBEAT) {
      return true;
    }
    MQMessageUtils.EntryRowData[] rows =
        MQMessageUtils.buildMessageData(new Message(1, entries), pool);
    for (FlatMessage message : MQMessageUtils.messageConverter(rows, 1)) {
      out.println(JSON.toJSONString(message, JSONWriter.Feature.WriteNulls));
    }
    Event last = new Event(new LogIdentity(address, -1L), entries.get(entries.size() - 1));
    if (last.getPosition() > 0) {
      cursors.updateCursor(client, CanalEventUtils.createPosition(last));
    }
    return true;
  }

  /** Stores the cursor of the last message, as a clean stop does. */
  private synchronized void finish() {
    isFinished = true;
    cursors.stop();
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
    CanalReader reader = new CanalReader();
    Runtime.getRuntime().addShutdownHook(new Thread(reader::finish));
    parser.setEventSink(reader);
    parser.setParallel(false);
    parser.start();
    Thread.currentThread().join();
  }
}
