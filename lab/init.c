/* Process 1 of a lab host.
 *
 * It runs its arguments (sshd -i) for each connection to the listening socket on standard
 * output. That socket was opened outside, so it works in a host that has no network of its own.
 * Standard input is a pipe from the test process: at its end, this process and the host end.
 */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct pollfd watched[] = {{0, POLLIN, 0}, {1, POLLIN, 0}};
    if (argc < 2) return 2;
    signal(SIGCHLD, SIG_IGN); /* reaps orphans */
    fputs("lab host is up\n", stderr);
    for (;;) {
        if (poll(watched, 2, -1) < 0) continue;
        if (watched[0].revents) return 0;
        int connection = accept(1, NULL, NULL);
        if (connection < 0) continue;
        if (fork() == 0) {
            signal(SIGCHLD, SIG_DFL);
            dup2(connection, 0);
            dup2(connection, 1);
            close(connection);
            execv(argv[1], argv + 1);
            perror(argv[1]);
            _exit(127);
        }
        close(connection);
    }
}
