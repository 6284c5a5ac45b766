import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse;
import java.util.Map;

/** The `java` stack: the JDK's HttpClient, with one client for all hosts. */
public final class WithJdk {
    public static void main(String[] arguments) throws Exception {
        Worker.setDnsCache();
        Worker.duration("pool_idle").map(Worker::wholeSeconds)
            .ifPresent(seconds -> System.setProperty("jdk.httpclient.keepalive.timeout", seconds));
        // This also loads the library, so that the first operation does not pay for it.
        HttpClient shared = newClient();
        Worker.serve(Map.of(), uri -> {
            for (int left = Worker.retries().orElse(0); ; left--) {
                try {
                    return fetch(Worker.POOLS ? shared : newClient(), uri);
                } catch (IOException | IllegalStateException error) {
                    if (left == 0) throw error;
                }
            }
        });
    }

    private static HttpClient newClient() {
        HttpClient.Builder client = HttpClient.newBuilder();
        Worker.duration("connect_timeout").ifPresent(client::connectTimeout);
        if ("1.1".equals(Worker.OPTIONS.get("http"))) client.version(HttpClient.Version.HTTP_1_1);
        return client.build();
    }

    private static byte[] fetch(HttpClient client, URI uri) throws IOException, InterruptedException {
        HttpRequest.Builder request = HttpRequest.newBuilder(uri)
            .method(Worker.METHOD, Worker.BODY == null ? BodyPublishers.noBody() : BodyPublishers.ofString(Worker.BODY));
        Worker.duration("timeout").ifPresent(request::timeout);
        HttpResponse<byte[]> response = client.send(request.build(), HttpResponse.BodyHandlers.ofByteArray());
        if ("2".equals(Worker.OPTIONS.get("http")) && response.version() != HttpClient.Version.HTTP_2) {
            throw new UnsupportedOperationException("the host did not agree to HTTP/2, which needs https here");
        }
        return Worker.successful(response.statusCode(), response.body());
    }
}
