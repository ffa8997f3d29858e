package peers;

import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelConsumerOptions.ProcessingOrder;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.io.IOException;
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
            Job.post(url, job.event(record.partition(), record.offset(), record.value()));
        });
    }
}
