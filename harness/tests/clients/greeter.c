/* The whole of the test image: echoes on port 7000, unless told to be `deaf` or to `fail`. */
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "echo";
    printf("greeter starts in mode %s\n", mode);
    fflush(stdout);
    if (!strcmp(mode, "fail")) return 3;
    if (!strcmp(mode, "deaf")) return sleep(600);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(7000)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 64)) return 1;
    for (;;) {
        int client = accept(listener, NULL, NULL);
        if (!fork()) {
            char buffer[4096];
            for (ssize_t length; (length = read(client, buffer, sizeof buffer)) > 0;)
                if (write(client, buffer, length) < 0) break;
            return 0;
        }
        close(client);
    }
}
