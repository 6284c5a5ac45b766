import java.time.Duration;
import java.util.Map;
import java.util.Optional;
import org.apache.hc.client5.http.config.ConnectionConfig;
import org.apache.hc.client5.http.config.RequestConfig;
import org.apache.hc.client5.http.impl.DefaultHttpRequestRetryStrategy;
import org.apache.hc.client5.http.impl.classic.CloseableHttpClient;
import org.apache.hc.client5.http.impl.classic.HttpClientBuilder;
import org.apache.hc.client5.http.impl.io.PoolingHttpClientConnectionManagerBuilder;
import org.apache.hc.core5.http.io.entity.EntityUtils;
import org.apache.hc.core5.http.io.support.ClassicRequestBuilder;
import org.apache.hc.core5.util.Timeout;
import org.apache.hc.core5.util.VersionInfo;

/** The `apache` stack: Apache HttpClient 5.2 or later, with one classic client for all hosts. */
public final class WithApache {
    public static void main(String[] arguments) throws Exception {
        Worker.setDnsCache();
        CloseableHttpClient client = newClient();
        VersionInfo version = VersionInfo.loadVersionInfo("org.apache.hc.client5", client.getClass().getClassLoader());
        Worker.serve(version == null ? Map.of() : Map.of("httpclient5", version.getRelease()), uri -> {
            ClassicRequestBuilder request = ClassicRequestBuilder.create(Worker.METHOD).setUri(uri);
            if (Worker.BODY != null) request.setEntity(Worker.BODY);
            return client.execute(request.build(), response -> Worker.successful(
                response.getCode(), response.getEntity() == null ? new byte[0] : EntityUtils.toByteArray(response.getEntity())));
        });
    }

    private static Optional<Timeout> timeout(String option) {
        return Worker.duration(option).map(Duration::toMillis).map(Timeout::ofMilliseconds);
    }

    private static CloseableHttpClient newClient() {
        ConnectionConfig.Builder connections = ConnectionConfig.custom();
        timeout("connect_timeout").or(() -> timeout("timeout")).ifPresent(connections::setConnectTimeout);
        timeout("timeout").ifPresent(connections::setSocketTimeout);
        RequestConfig.Builder requests = RequestConfig.custom();
        timeout("timeout").ifPresent(requests::setResponseTimeout);
        timeout("pool_idle").ifPresent(requests::setConnectionKeepAlive);
        HttpClientBuilder client = HttpClientBuilder.create()
            .setDefaultRequestConfig(requests.build())
            .setConnectionManager(
                PoolingHttpClientConnectionManagerBuilder.create().setDefaultConnectionConfig(connections.build()).build());
        if (Worker.retries().isPresent() || timeout("backoff").isPresent()) {
            // The library's defaults are one retry, and a second's wait after a 429 or a 503.
            client.setRetryStrategy(new DefaultHttpRequestRetryStrategy(
                Worker.retries().orElse(1), timeout("backoff").orElse(Timeout.ofSeconds(1))));
        }
        if (!Worker.POOLS) client.setConnectionReuseStrategy((request, response, context) -> false);
        return client.build();
    }
}
