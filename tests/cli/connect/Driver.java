import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.common.utils.Time;
import org.apache.kafka.common.utils.Utils;
import org.apache.kafka.connect.data.SchemaAndValue;
import org.apache.kafka.connect.header.ConnectHeaders;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.runtime.ConnectMetrics;
import org.apache.kafka.connect.runtime.ConnectorConfig;
import org.apache.kafka.connect.runtime.TransformationStage;
import org.apache.kafka.connect.runtime.isolation.Plugins;
import org.apache.kafka.connect.runtime.standalone.StandaloneConfig;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.storage.Converter;
import org.apache.kafka.connect.util.ConnectorTaskId;

/**
 * Runs records through Kafka Connect's own converters, transforms and predicates.
 *
 * <p>Standard input is a JSON list of cases, each with a sink's config and records as kcat prints them. Each case
 * gives a line, with a list of what became of its records. The value is written as JSON without its schema, as an HTTP
 * sink writes it.
 */
public final class Driver {
    private static final ObjectMapper JSON = new ObjectMapper();

    public static void main(String[] arguments) throws Exception {
        Map<String, String> worker = Map.of(
            "bootstrap.servers", "unused.invalid:9092",
            "plugin.discovery", "service_load",
            "metric.reporters", "",
            "offset.storage.file.filename", "unused",
            "key.converter", JsonConverter.class.getName(),
            "value.converter", JsonConverter.class.getName());
        Plugins plugins = new Plugins(worker);
        ConnectMetrics metrics = new ConnectMetrics("worker", new StandaloneConfig(worker), Time.SYSTEM, "cluster");
        JsonConverter writer = new JsonConverter();
        writer.configure(Map.of("schemas.enable", "false"), false);

        int task = 0;
        for (JsonNode given : JSON.readTree(System.in)) {
            Map<String, String> config = new HashMap<>();
            given.get("config").properties().forEach(it -> config.put(it.getKey(), it.getValue().asText()));
            List<TransformationStage<SinkRecord>> stages = new ConnectorConfig(plugins, config)
                .transformationStages(plugins, new ConnectorTaskId("sink", task++), metrics);
            Converter keys = converter(config, "key");
            Converter values = converter(config, "value");

            ArrayNode results = JSON.createArrayNode();
            for (JsonNode line : given.get("records")) {
                ObjectNode result = results.addObject();
                try {
                    SinkRecord record = read(line, keys, values);
                    for (TransformationStage<SinkRecord> stage : stages) {
                        record = record == null ? null : stage.apply(record);
                    }
                    if (record == null) {
                        result.put("outcome", "filtered");
                        continue;
                    }
                    byte[] body = record.value() == null
                        ? bytes("null")
                        : writer.fromConnectData(record.topic(), record.valueSchema(), record.value());
                    result.put("outcome", "deliver").put("name", record.topic()).set("data", JSON.readTree(body));
                } catch (RuntimeException error) {
                    result.put("outcome", "poison").put("reason", error.toString());
                }
            }
            System.out.writeBytes(bytes(results + "\n"));
        }
        System.out.flush();
    }

    private static Converter converter(Map<String, String> config, String side) throws ClassNotFoundException {
        Converter converter = Utils.newInstance(config.get(side + ".converter"), Converter.class);
        converter.configure(Utils.entriesWithPrefix(config, side + ".converter."), side.equals("key"));
        return converter;
    }

    private static SinkRecord read(JsonNode line, Converter keys, Converter values) {
        String topic = line.get("topic").asText();
        SchemaAndValue key = keys.toConnectData(topic, bytes(line.get("key").textValue()));
        SchemaAndValue value = values.toConnectData(topic, bytes(line.get("payload").textValue()));
        ConnectHeaders headers = new ConnectHeaders();
        line.get("headers").properties().forEach(it -> headers.addString(it.getKey(), it.getValue().textValue()));
        long timestamp = line.get("ts").asLong();
        return new SinkRecord(
            topic, line.get("partition").asInt(), key.schema(), key.value(), value.schema(), value.value(),
            line.get("offset").asLong(), timestamp < 0 ? null : timestamp, TimestampType.CREATE_TIME, headers);
    }

    private static byte[] bytes(String text) {
        return text == null ? null : text.getBytes(StandardCharsets.UTF_8);
    }
}
