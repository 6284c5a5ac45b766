import java.net.URL;

/** Fetches a URL, with a time-out in seconds. */
public class Get {
    public static void main(String[] args) throws Exception {
        var connection = new URL(args[0]).openConnection();
        connection.setConnectTimeout(Integer.parseInt(args[1]) * 1000);
        connection.setReadTimeout(Integer.parseInt(args[1]) * 1000);
        if (connection.getInputStream().readAllBytes().length < connection.getContentLength()) {
            throw new IllegalStateException("something is missing");
        }
    }
}
