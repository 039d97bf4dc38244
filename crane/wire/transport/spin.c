#include "crane/wire/transport/spin.h"

#include <sched.h>
#include <stdio.h>
#include <sys/resource.h>

#include "crane/base/system.h"

/* Two wake-ups in a slow virtual machine. A wait that is longer gains little from saving one. */
#define SPIN_TIME (120 * MICROSECOND)
/* A shorter absence is the kernel's own housekeeping. A hypervisor's is no preemption at all. */
#define PREEMPTION_GAP (250 * MICROSECOND)
#define REVIEW_INTERVAL (20 * MILLISECOND)
#define CONTENTION_REST (500 * MILLISECOND)

static void allow(struct ring *in, struct ring *out, bool is_allowed)
{
    in->header->may_spin = out->header->may_spin = is_allowed;
}

/* Threads that run on CPUs which are not ours count too, so this errs towards sleeping. */
static bool has_cores_for_both(void)
{
    cpu_set_t cpus;
    unsigned runnable;
    FILE *load = fopen("/proc/loadavg", "re");
    bool is_known = load && fscanf(load, "%*s %*s %*s %u", &runnable) == 1; /* NOLINT */
    if (load)
        fclose(load);
    return is_known && !sched_getaffinity(0, sizeof(cpus), &cpus) &&
           (unsigned)CPU_COUNT(&cpus) >= MAX(runnable, 2);
}

void spin_review(struct spin_policy *policy, struct ring *in, struct ring *out)
{
    int64_t time = now();
    if (time < policy->review_at)
        return;
    bool was_contended = policy->is_allowed && !in->header->may_spin;
    policy->review_at = time + (was_contended ? CONTENTION_REST : REVIEW_INTERVAL);
    policy->is_allowed = !was_contended && has_cores_for_both();
    allow(in, out, policy->is_allowed);
}

static long preemptions(void)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
}

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

bool spin_on(struct ring *in, struct ring *out, uint32_t doorbell)
{
    struct ring_header *header = in->header;
    if (!header->may_spin)
        return false;
    /* The other end would be waiting for this very core. */
    uint32_t state = header->reader_state, cpu = header->reader_cpu = (uint32_t)sched_getcpu() + 1;
    if (cpu == out->header->reader_cpu || state == READER_AWAKE || state == READER_SPINNING ||
        !atomic_compare_exchange_strong(&header->reader_state, &state, READER_SPINNING))
        return false;
    long before = preemptions();
    for (int64_t began = now(), last = began; ring_doorbell(in) == doorbell;) {
        relax();
        int64_t time = now();
        if (time - last > PREEMPTION_GAP && preemptions() != before)
            allow(in, out, false);
        if ((last = time) - began > SPIN_TIME)
            break;
    }
    /* A writer that has seen the spin makes no system call, so this must not go on to sleep. */
    return !atomic_compare_exchange_strong(&header->reader_state, &(uint32_t){READER_SPINNING},
                                           state) ||
           ring_doorbell(in) != doorbell;
}
