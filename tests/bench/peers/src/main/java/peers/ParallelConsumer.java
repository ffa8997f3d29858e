package peers;

import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelConsumerOptions.ProcessingOrder;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.net.HttpURLConnection;
import java.net.URI;
import java.net.URL;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Confluent's Parallel Consumer, delivering in key order. */
public final class ParallelConsumer {
    private ParallelConsumer() {
    }

    public static void main(String[] args) throws IOException {
        Job job = Job.of(args);
        URL url = URI.create(job.url()).toURL();
        System.setProperty("http.maxConnections", "256");
        Map<String, Object> properties = Map.of(
            "bootstrap.servers", job.brokers(),
            "group.id", job.group(),
            "auto.offset.reset", "earliest",
            "enable.auto.commit", "false");
        var options = ParallelConsumerOptions.<String, byte[]>builder()
            .consumer(new KafkaConsumer<>(properties, new StringDeserializer(), new ByteArrayDeserializer()))
            .ordering(ProcessingOrder.KEY)
            .maxConcurrency(job.width())
            .build();
        var processor = ParallelStreamProcessor.createEosStreamProcessor(options);
        processor.subscribe(List.of(job.topic()));
        processor.poll(context -> {
            var record = context.getSingleConsumerRecord();
            post(url, job.event(record.partition(), record.offset(), record.value()));
        });
    }

    private static void post(URL url, byte[] body) {
        try {
            HttpURLConnection connection = (HttpURLConnection) url.openConnection();
            connection.setDoOutput(true);
            connection.setRequestProperty("Content-Type", "application/json");
            // Not in streaming mode, which probes a kept connection for a millisecond before each POST.
            try (OutputStream request = connection.getOutputStream()) {
                request.write(body);
            }
            // This throws on a 4xx or 5xx, and reading to the end keeps the connection.
            try (InputStream answer = connection.getInputStream()) {
                answer.readAllBytes();
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
