import java.util.Arrays;
import org.apache.flink.api.common.JobStatus;
import org.apache.flink.configuration.ConfigurationUtils;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.paimon.flink.action.ActionBase;
import org.apache.paimon.flink.action.ActionFactory;

/**
 * Runs a Paimon action on a Flink cluster in this process, configured by the system properties. It
 * prints a line once the job runs, and ends once a snapshot has the last order.
 *
 * <p>The arguments are the table's directory, the id of the last order, and the action's own.
 */
final class Sync {
  private Sync() {}

  public static void main(String[] args) throws Exception {
    var flink =
        StreamExecutionEnvironment.createLocalEnvironment(
            ConfigurationUtils.createConfiguration(System.getProperties()));
    var action = ActionFactory.createAction(Arrays.copyOfRange(args, 2, args.length)).orElseThrow();
    ((ActionBase) action).withStreamExecutionEnvironment(flink).build();
    var job = flink.executeAsync();
    var result = job.getJobExecutionResult();
    while (job.getJobStatus().get() != JobStatus.RUNNING) {
      Thread.sleep(20);
    }
    System.out.println("working");

    long last = Long.parseLong(args[1]);
    if (last == 0) { // a bounded job ends by itself
      result.get();
    } else {
      for (var orders = new Orders(args[0]); !orders.gained(last); Thread.sleep(50)) {
        result.getNow(null); // throws if the job has failed
      }
    }
    Runtime.getRuntime().halt(0); // the rows are committed, so winding down is not timed
  }
}
