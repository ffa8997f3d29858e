package peers;

import org.apache.camel.Exchange;
import org.apache.camel.Message;
import org.apache.camel.builder.RouteBuilder;
import org.apache.camel.component.kafka.KafkaConstants;
import org.apache.camel.main.Main;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Apache Camel, with a consumer for each partition, delivering in partition order. */
public final class Camel extends RouteBuilder {
    private final Job job;

    private Camel(Job job) {
        this.job = job;
    }

    public static void main(String[] args) throws Exception {
        Main main = new Main();
        main.configure().addRoutesBuilder(new Camel(Job.of(args)));
        main.run();
    }

    @Override
    public void configure() {
        // The short heartbeat lets the consumers share out the partitions before the timed half.
        from("kafka:" + job.topic() + "?brokers=" + job.brokers() + "&groupId=" + job.group()
            + "&consumersCount=" + job.width() + "&autoOffsetReset=earliest&breakOnFirstError=true"
            + "&heartbeatIntervalMs=500&valueDeserializer=" + ByteArrayDeserializer.class.getName())
            .process(this::wrap)
            .removeHeaders("*")
            .setHeader(Exchange.CONTENT_TYPE, constant("application/json"))
            .to(job.url() + "?httpMethod=POST&connectionsPerRoute=200&copyHeaders=false&skipResponseHeaders=true");
    }

    private void wrap(Exchange exchange) {
        Message message = exchange.getMessage();
        int partition = message.getHeader(KafkaConstants.PARTITION, Integer.class);
        long offset = message.getHeader(KafkaConstants.OFFSET, Long.class);
        message.setBody(job.event(partition, offset, message.getBody(byte[].class)));
    }
}
