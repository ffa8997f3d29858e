import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URI;
import java.net.URLDecoder;
import java.net.URLEncoder;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.time.ZonedDateTime;
import java.time.format.DateTimeFormatter;
import java.util.Base64;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Collectors;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/**
 * Stands in for MSK inside a real broker: verifies the signature of an IAM token, and prints the token.
 * A key's id is USER.EXPIRY, in epoch milliseconds, and its secret and session token follow from that.
 */
public final class IamValidator implements AuthenticateCallbackHandler {
    private static final String REGION = "eu-west-1";

    private record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
            implements OAuthBearerToken { }

    @Override
    public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> entries) { }

    @Override
    public void close() { }

    @Override
    public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
        if (!(callbacks[0] instanceof OAuthBearerValidatorCallback callback)) {
            throw new UnsupportedCallbackException(callbacks[0]);
        }
        try {
            Token token = verify(callback.tokenValue());
            System.out.println("IAM token of " + token.principalName() + ": " + token.value());
            callback.token(token);
        } catch (GeneralSecurityException refusal) {
            callback.error("invalid_token", null, null);
        }
    }

    private static Token verify(String value) throws GeneralSecurityException {
        Map<String, String> query = new TreeMap<>();
        for (String pair : URI.create(new String(Base64.getUrlDecoder().decode(value), UTF_8)).getRawQuery()
                .split("&")) {
            query.put(pair.split("=")[0], URLDecoder.decode(pair.split("=")[1], UTF_8));
        }
        query.remove("User-Agent");
        String signature = query.remove("X-Amz-Signature");
        String id = query.get("X-Amz-Credential").split("/")[0];
        String time = query.get("X-Amz-Date");
        String scope = time.substring(0, 8) + "/" + REGION + "/kafka-cluster/aws4_request";
        String pairs = query.entrySet().stream()
                .map(pair -> pair.getKey() + "=" + URLEncoder.encode(pair.getValue(), UTF_8))
                .collect(Collectors.joining("&"));
        String request = "GET\n/\n" + pairs + "\nhost:kafka." + REGION + ".amazonaws.com\n\nhost\n" + sha256("");
        byte[] key = ("AWS4hush/+secret-" + id).getBytes(UTF_8);
        for (String part : scope.split("/")) {
            key = hmac(key, part);
        }
        byte[] expected = hmac(key, "AWS4-HMAC-SHA256\n" + time + "\n" + scope + "\n" + sha256(request));
        long signed = ZonedDateTime.parse(time, DateTimeFormatter.ofPattern("yyyyMMdd'T'HHmmssX")).toEpochSecond();
        long expiry = Math.min(Long.parseLong(id.split("\\.")[1]),
                1000 * (signed + Long.parseLong(query.get("X-Amz-Expires"))));
        String session = id.startsWith("AKIA") ? null : "hush/+session=" + id;
        if (!HexFormat.of().formatHex(expected).equals(signature)
                || !String.valueOf(session).equals(String.valueOf(query.get("X-Amz-Security-Token")))
                || !"kafka-cluster:Connect".equals(query.get("Action"))
                || expiry <= System.currentTimeMillis()) {
            throw new GeneralSecurityException();
        }
        return new Token(value, Set.of(), expiry, id.split("\\.")[0], 1000 * signed);
    }

    private static String sha256(String text) throws GeneralSecurityException {
        return HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(text.getBytes(UTF_8)));
    }

    private static byte[] hmac(byte[] key, String text) throws GeneralSecurityException {
        Mac mac = Mac.getInstance("HmacSHA256");
        mac.init(new SecretKeySpec(key, "HmacSHA256"));
        return mac.doFinal(text.getBytes(UTF_8));
    }
}
