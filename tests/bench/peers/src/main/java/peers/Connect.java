package peers;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;
import java.net.URL;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.cli.ConnectStandalone;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;

/** A standalone Kafka Connect worker, with a task for each partition and the least that an HTTP sink can do. */
public final class Connect extends SinkConnector {
    private static Job job;

    private Map<String, String> settings;

    public static void main(String[] args) throws IOException {
        job = Job.of(args);
        System.setProperty("http.maxConnections", "256");
        Path files = Files.createTempDirectory("connect");
        // The short heartbeat lets the tasks share out the partitions before the timed half.
        Path worker = Files.write(files.resolve("worker.properties"), List.of(
            "bootstrap.servers=" + job.brokers(),
            "listeners=http://127.0.0.1:0",
            "plugin.discovery=only_scan",
            "offset.storage.file.filename=" + files.resolve("offsets"),
            "key.converter=org.apache.kafka.connect.converters.ByteArrayConverter",
            "value.converter=org.apache.kafka.connect.converters.ByteArrayConverter",
            "consumer.heartbeat.interval.ms=500"));
        Path sink = Files.write(files.resolve("sink.properties"), List.of(
            "name=" + job.group(),
            "connector.class=" + Connect.class.getName(),
            "topics=" + job.topic(),
            "tasks.max=" + job.width()));
        ConnectStandalone.main(new String[] {worker.toString(), sink.toString()});
    }

    @Override
    public String version() {
        return "1";
    }

    @Override
    public ConfigDef config() {
        return new ConfigDef();
    }

    @Override
    public Class<Task> taskClass() {
        return Task.class;
    }

    @Override
    public List<Map<String, String>> taskConfigs(int tasks) {
        return Collections.nCopies(tasks, settings);
    }

    @Override
    public void start(Map<String, String> given) {
        settings = given;
    }

    @Override
    public void stop() {
    }

    /** Sends its records one at a time. */
    public static final class Task extends SinkTask {
        private URL url;

        @Override
        public String version() {
            return "1";
        }

        @Override
        public void start(Map<String, String> given) {
            try {
                url = URI.create(job.url()).toURL();
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }

        @Override
        public void put(Collection<SinkRecord> records) {
            for (SinkRecord record : records) {
                Job.post(url, job.event(record.kafkaPartition(), record.kafkaOffset(), (byte[]) record.value()));
            }
        }

        @Override
        public void stop() {
        }
    }
}
