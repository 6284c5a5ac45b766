import java.net.InetAddress;
import java.net.UnknownHostException;
import java.security.Security;

/** LookUp NAME TIMES: looks the name up that often, uncached, and prints + for each success and - for each failure. */
public class LookUp {
    public static void main(String[] arguments) {
        Security.setProperty("networkaddress.cache.ttl", "0");
        Security.setProperty("networkaddress.cache.negative.ttl", "0");
        for (int left = Integer.parseInt(arguments[1]); left > 0; left--) {
            try {
                InetAddress.getAllByName(arguments[0]);
                System.out.print('+');
            } catch (UnknownHostException failure) {
                System.out.print('-');
            }
        }
        System.out.flush();
    }
}
