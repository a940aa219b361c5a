import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import org.apache.flink.api.common.functions.util.ListCollector;
import org.apache.flink.api.common.serialization.DeserializationSchema;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.conversion.DataStructureConverter;
import org.apache.flink.table.data.conversion.DataStructureConverters;
import org.apache.flink.table.factories.DeserializationFormatFactory;
import org.apache.flink.table.factories.FactoryUtil;
import org.apache.flink.table.runtime.connector.source.ScanRuntimeProviderContext;
import org.apache.flink.table.types.DataType;
import org.apache.flink.table.types.logical.utils.LogicalTypeParser;
import org.apache.flink.table.types.utils.TypeConversions;

/** Prints the rows that one of Flink's formats makes of the lines on standard input. */
public final class FlinkReader {
  private FlinkReader() {}

  /** Takes the format's name and the row type. */
  public static void main(String[] arguments) throws Exception {
    ClassLoader loader = FlinkReader.class.getClassLoader();
    DataType type =
        TypeConversions.fromLogicalToDataType(LogicalTypeParser.parse(arguments[1], loader));
    DeserializationSchema<RowData> format =
        FactoryUtil.discoverFactory(loader, DeserializationFormatFactory.class, arguments[0])
            .createDecodingFormat(null, new Configuration())
            .createRuntimeDecoder(ScanRuntimeProviderContext.INSTANCE, type);
    format.open(null);
    DataStructureConverter<Object, Object> converter = DataStructureConverters.getConverter(type);
    converter.open(loader);
    PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    BufferedReader in =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = in.readLine(); line != null; line = in.readLine()) {
      List<RowData> rows = new ArrayList<>();
      format.deserialize(line.getBytes(StandardCharsets.UTF_8), new ListCollector<>(rows));
      rows.forEach(row -> out.println(converter.toExternal(row)));
    }
  }
}
