package peers;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.net.HttpURLConnection;
import java.net.URL;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;

/** What the driver asks of a peer. The width is its number of consumers, or of requests in flight. */
record Job(String brokers, String group, String topic, String url, int width) {
    static Job of(String[] args) {
        return new Job(args[0], args[1], args[2], args[3], Integer.parseInt(args[4]));
    }

    /** The body that the connector sends. Unlike the connector, it trusts the value to be JSON. */
    byte[] event(int partition, long offset, byte[] value) {
        byte[] head = ("{\"name\":\"" + topic + "\",\"data\":").getBytes(StandardCharsets.UTF_8);
        byte[] tail = (",\"dedupeId\":\"" + topic + ":" + partition + ":" + offset + "\"}")
            .getBytes(StandardCharsets.UTF_8);
        return ByteBuffer.allocate(head.length + value.length + tail.length).put(head).put(value).put(tail).array();
    }

    static void post(URL url, byte[] body) {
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
