import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.Objects;
import java.util.StringJoiner;
import java.util.zip.CRC32;
import org.apache.paimon.data.InternalRow;
import org.apache.paimon.data.Timestamp;
import org.apache.paimon.fs.Path;
import org.apache.paimon.fs.local.LocalFileIO;
import org.apache.paimon.predicate.PredicateBuilder;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.FileStoreTableFactory;
import org.apache.paimon.utils.InternalRowUtils;

/** Reads the orders that Paimon wrote. As a program it prints their count and checksum. */
final class Orders {
  private final FileStoreTable table;
  private Long snapshot;

  Orders(String directory) {
    table = FileStoreTableFactory.create(LocalFileIO.create(), new Path(directory));
    snapshot = table.snapshotManager().latestSnapshotId();
  }

  /** Tells from the key bounds whether a new snapshot has this id, which is the highest. */
  boolean gained(long id) {
    Long before = snapshot;
    snapshot = table.snapshotManager().latestSnapshotId();
    if (Objects.equals(before, snapshot)) {
      return false;
    }
    var hasId = new PredicateBuilder(table.rowType()).equal(0, id);
    return !table.newReadBuilder().withFilter(hasId).newScan().plan().splits().isEmpty();
  }

  private long checksum(InternalRow row) {
    var line = new StringJoiner("|");
    for (int i = 0; i < row.getFieldCount(); i++) {
      Object value = InternalRowUtils.get(row, i, table.rowType().getTypeAt(i));
      if (value != null) {
        line.add(String.valueOf(value instanceof Timestamp time ? time.toMicros() : value));
      }
    }
    var crc = new CRC32();
    crc.update(line.toString().getBytes(StandardCharsets.UTF_8));
    return crc.getValue();
  }

  public static void main(String[] args) throws IOException {
    var orders = new Orders(args[0]);
    var read = orders.table.newReadBuilder();
    long[] sums = {0, 0};
    read.newRead()
        .createReader(read.newScan().plan())
        .forEachRemaining(
            row -> {
              sums[0]++;
              sums[1] += orders.checksum(row);
            });
    System.out.println(sums[0] + " " + sums[1]);
  }
}
