// With LD_PRELOAD, it moves the time of day that Hexwake sees by SKEW_S seconds.
// It leaves the calls alone from which C libraries make their deadlines, since those go by the kernel's clock.
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    int failed = (int)syscall(SYS_clock_gettime, clock, now);
    const char *skew = getenv("SKEW_S");
    if (!failed && skew && clock == CLOCK_REALTIME) now->tv_sec += atoi(skew);
    return failed;
}
