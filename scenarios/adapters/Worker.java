import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.security.Security;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import java.util.StringJoiner;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** The worker protocol, for the Java adapters. The JDK has no JSON, and these objects are flat. */
final class Worker {
    private static final Pattern FIELD = Pattern.compile("\"(\\w+)\":\\s*(?:\"([^\"]*)\"|([^,}\\s]+))");

    /** Only what the scenario sets is here, so that everything else stays at the library's own default. */
    static final Map<String, String> OPTIONS = fields(System.getenv("FLAKELINE_OPTIONS"));
    static final String METHOD = OPTIONS.getOrDefault("method", "GET");
    static final String BODY = METHOD.startsWith("P") ? "{}" : null;
    static final boolean POOLS = !"false".equals(OPTIONS.get("pool"));
    private static final String PATH = OPTIONS.getOrDefault("path", "/");

    interface Fetch {
        /** The body of a successful response. */
        byte[] from(URI uri) throws Exception;
    }

    static Optional<Duration> duration(String option) {
        return Optional.ofNullable(OPTIONS.get(option))
            .map(seconds -> Duration.ofMillis((long) Math.ceil(Double.parseDouble(seconds) * 1000)));
    }

    static Optional<Integer> retries() {
        return Optional.ofNullable(OPTIONS.get("retries")).map(Integer::valueOf);
    }

    /** For the settings that the JDK takes in whole seconds. */
    static String wholeSeconds(Duration duration) {
        return Long.toString(duration.plusMillis(999).toSeconds());
    }

    static byte[] successful(int status, byte[] body) {
        if (status / 100 != 2) throw new IllegalStateException("HTTP " + status);
        return body;
    }

    /** It must come before the first look-up. */
    static void setDnsCache() {
        if (!OPTIONS.containsKey("dns_cache")) return;
        boolean isForever = OPTIONS.get("dns_cache").equals("null");
        Security.setProperty("networkaddress.cache.ttl", isForever ? "-1" : wholeSeconds(duration("dns_cache").get()));
    }

    /** Runs each operation on a thread until the input closes. */
    static void serve(Map<String, String> libraries, Fetch fetch) throws Exception {
        StringJoiner versions = new StringJoiner(",").add("\"java\":" + quoted(System.getProperty("java.version")));
        libraries.forEach((name, version) -> versions.add(quoted(name) + ":" + quoted(version)));
        System.out.println("{\"ready\":true,\"versions\":{" + versions + "}}");
        ExecutorService threads = Executors.newCachedThreadPool();
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8)).lines().map(Worker::fields).forEach(
            task -> threads.execute(() -> System.out.println("{\"op\":" + task.get("op") + "," + perform(task, fetch) + "}")));
        System.exit(0);
    }

    private static String perform(Map<String, String> task, Fetch fetch) {
        String scheme = OPTIONS.getOrDefault("scheme", "true".equals(System.getenv("FLAKELINE_TLS")) ? "https" : "http");
        String host = task.get("host").contains(":") ? "[" + task.get("host") + "]" : task.get("host");
        String target = PATH + (PATH.contains("?") ? "&" : "?") + "op=" + task.get("op");
        try {
            return isRight(fetch.from(new URI(scheme + "://" + host + ":" + task.get("port") + target)))
                ? "\"ok\":true"
                : "\"ok\":false,\"class\":\"wrong_response\",\"error\":\"the library accepted a body that was not sent\"";
        } catch (Exception error) {
            return "\"ok\":false,\"error\":" + quoted(describe(error));
        }
    }

    private static boolean isRight(byte[] received) {
        if (!"true".equals(System.getenv("FLAKELINE_KNOWN_BODIES")) || METHOD.equals("HEAD")) return true;
        Matcher size = Pattern.compile("/bytes/(\\d+)(\\?.*)?").matcher(PATH);
        if (!size.matches()) return Arrays.equals(received, "ok\n".getBytes(StandardCharsets.UTF_8));
        byte[] expected = new byte[Integer.parseInt(size.group(1))];
        for (int at = 0; at < expected.length; at++) expected[at] = (byte) (at % 251);
        return Arrays.equals(received, expected);
    }

    /** The error and its causes on one line, since the reason is often only in a cause. */
    private static String describe(Throwable error) {
        StringJoiner parts = new StringJoiner("; caused by ");
        for (int depth = 0; error != null && depth < 8; depth++, error = error.getCause()) {
            if (!parts.toString().contains(error.toString())) parts.add(error.toString());
        }
        return parts.toString();
    }

    private static Map<String, String> fields(String json) {
        Map<String, String> fields = new HashMap<>();
        FIELD.matcher(json).results().forEach(field -> fields.put(field.group(1), field.group(field.group(2) == null ? 3 : 2)));
        return fields;
    }

    private static String quoted(String text) {
        StringBuilder json = new StringBuilder("\"");
        for (char c : text.toCharArray()) {
            json.append(c < ' ' || c > '~' || c == '"' || c == '\\' ? String.format("\\u%04x", (int) c) : c);
        }
        return json.append('"').toString();
    }
}
