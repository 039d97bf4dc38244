/*
 * Stays in the process group of `crane run` with every signal blocked, to tell it which signals
 * were sent to the whole group. Nothing in a signal itself says so.
 *
 * Each int on stdin is a signal's number. The answer, on the same socket, is the pid of the sender
 * if that signal is pending here, and otherwise -1.
 */
#include <errno.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

/*
 * systemd and Slurm signal a job's processes one by one, so ours may be a moment late. Real-time
 * signals come in bursts, which a wait for each would hold up.
 */
#define PATIENCE_NANOSECONDS 10000000

int main(void)
{
    for (int number; read(STDIN_FILENO, &number, sizeof(number)) == sizeof(number);) {
        sigset_t wanted;
        siginfo_t info;
        sigemptyset(&wanted);
        sigaddset(&wanted, number);
        struct timespec patience = {0, number < SIGRTMIN ? PATIENCE_NANOSECONDS : 0};
        int sender =
            TEMP_FAILURE_RETRY(sigtimedwait(&wanted, &info, &patience)) > 0 ? info.si_pid : -1;
        if (write(STDIN_FILENO, &sender, sizeof(sender)) < 0)
            break;
    }
    return 0;
}
