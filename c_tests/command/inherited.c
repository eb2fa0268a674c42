// Prints what a program inherits and could notice: ignored and blocked signals, open descriptors, children and libraries.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

int main(void) {
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        sigaction(number, NULL, &action);
        if (action.sa_handler == SIG_IGN) printf("ignores %d\n", number);
        if (sigismember(&blocked, number)) printf("blocks %d\n", number);
    }
    for (int descriptor = 0; descriptor < 64; descriptor++) {
        if (fcntl(descriptor, F_GETFD) != -1) printf("has %d open\n", descriptor);
    }
    if (waitpid(-1, NULL, WNOHANG) != -1) puts("has a child");
    if (dlopen("libgcc_s.so.1", RTLD_LAZY | RTLD_NOLOAD)) puts("has libgcc_s");
}
