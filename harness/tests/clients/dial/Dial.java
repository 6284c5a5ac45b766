import java.io.IOException;
import java.net.Socket;
import java.security.Security;
import java.util.Scanner;

/** A worker that sends one request on a new connection, and reports the system's own error. */
public class Dial {
    public static void main(String[] arguments) {
        Security.setProperty("networkaddress.cache.ttl", "0");
        Security.setProperty("networkaddress.cache.negative.ttl", "0");
        for (Scanner tasks = new Scanner(System.in); tasks.hasNextLine(); ) {
            String task = tasks.nextLine(), result = "true";
            try (Socket socket = new Socket(field(task, "host"), Integer.parseInt(field(task, "port")))) {
                socket.getOutputStream().write("GET / HTTP/1.0\r\n\r\n".getBytes());
                if (socket.getInputStream().read() < 0) throw new IOException("no answer");
            } catch (IOException failure) {
                result = "false, \"error\": \"" + failure + "\"";
            }
            System.out.println("{\"op\": " + field(task, "op") + ", \"ok\": " + result + "}");
        }
    }

    static String field(String task, String name) {
        return task.replaceAll(".*\"" + name + "\": ?\"?([^\",}]*).*", "$1");
    }
}
