package io.aiven.kafka.connect.http;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.errors.ConnectException;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;

/**
 * A stand-in for Aiven's HTTP sink, which is not on Maven Central. It has that sink's class name and its keys for the
 * URL and the headers, so that one config serves both the worker and `import connect`. It posts each value as JSON,
 * one at a time, and hands a record that is not accepted to the worker's dead-letter reporter.
 */
public final class HttpSinkConnector extends SinkConnector {
    private Map<String, String> settings;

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

    public static final class Task extends SinkTask {
        private static final ObjectMapper JSON = new ObjectMapper();
        private static final HttpClient CLIENT = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

        private HttpRequest.Builder request;

        @Override
        public String version() {
            return "1";
        }

        @Override
        public void start(Map<String, String> given) {
            request = HttpRequest.newBuilder(URI.create(given.get("http.url")))
                .header("Content-Type", given.get("http.headers.content.type"));
            if ("static".equals(given.get("http.authorization.type"))) {
                request.header("Authorization", given.get("http.headers.authorization"));
            }
        }

        @Override
        public void put(Collection<SinkRecord> records) {
            for (SinkRecord record : records) {
                int status = post(record.value());
                if (status >= 400) {
                    context.errantRecordReporter().report(record, new ConnectException("the status is " + status));
                }
            }
        }

        private int post(Object value) {
            try {
                request.POST(HttpRequest.BodyPublishers.ofByteArray(JSON.writeValueAsBytes(value)));
                return CLIENT.send(request.build(), HttpResponse.BodyHandlers.discarding()).statusCode();
            } catch (IOException | InterruptedException error) {
                throw new ConnectException(error);
            }
        }

        @Override
        public void stop() {
        }
    }
}
