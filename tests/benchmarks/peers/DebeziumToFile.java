import com.fasterxml.jackson.databind.ObjectMapper;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.FileReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicLong;

/**
 * Writes each change as a line. Arguments: properties, output, lines to stop after (-1: never).
 * With the property write.keys, a line is a JSON array of the key's text and the value's text.
 */
public class DebeziumToFile {
    public static void main(String[] arguments) throws Exception {
        var properties = new Properties();
        properties.load(new FileReader(arguments[0]));
        var output = Files.newBufferedWriter(Path.of(arguments[1]));
        var remaining = new AtomicLong(Long.parseLong(arguments[2]));
        var pairs = properties.containsKey("write.keys") ? new ObjectMapper() : null;

        DebeziumEngine.create(Json.class)
            .using(properties)
            .using((success, message, error) -> {
                System.err.println(message);
                Runtime.getRuntime().halt(1);
            })
            .notifying((changes, committer) -> {
                try {
                    for (var change : changes) {
                        output.write(pairs == null
                            ? change.value()
                            : pairs.writeValueAsString(new String[] {change.key(), change.value()}));
                        output.write('\n');
                        committer.markProcessed(change);
                    }
                    // Debezium is spared the fsync of each batch, and the time that it takes to stop.
                    output.flush();
                } catch (java.io.IOException error) {
                    throw new java.io.UncheckedIOException(error);
                }
                committer.markBatchFinished();
                if (remaining.addAndGet(-changes.size()) == 0) {
                    Runtime.getRuntime().halt(0);
                }
            })
            .build()
            .run();
    }
}
