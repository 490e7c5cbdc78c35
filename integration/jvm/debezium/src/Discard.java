import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicLong;

/**
 * Runs Debezium's embedded engine, configured by the system properties, and discards its records
 * unserialised. It prints a line at the first record, and ends after as many as its argument says.
 */
final class Discard {
  private Discard() {}

  public static void main(String[] args) throws Exception {
    long wanted = Long.parseLong(args[0]);
    var seen = new AtomicLong();
    var done = new CompletableFuture<Void>();
    try (var engine =
        DebeziumEngine.create(Connect.class)
            .using(System.getProperties())
            .using((ok, message, cause) -> done.completeExceptionally(new Error(message, cause)))
            .notifying(
                (records, committer) -> {
                  if (records.isEmpty()) {
                    return;
                  }
                  if (seen.getAndAdd(records.size()) == 0) {
                    System.out.println("working");
                  }
                  committer.markProcessed(records.get(records.size() - 1));
                  committer.markBatchFinished();
                  if (seen.get() >= wanted) {
                    done.complete(null);
                  }
                })
            .build()) {
      new Thread(engine).start();
      done.get();
    }
    if (seen.get() != wanted) {
      throw new IllegalStateException(seen + " records arrived in place of " + wanted);
    }
    System.exit(0);
  }
}
