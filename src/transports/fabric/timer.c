#include "transports/fabric/timer.h"

#include "transports/fabric/timing.h"
#include "transports/os.h"

#include <sys/timerfd.h>

void rmc_fabric_set_timer(rmc_fabric_t *fabric, uint64_t at_ns)
{
    struct itimerspec setting = {.it_value =
                                     rmc_ns_timespec(at_ns == RMC_NEVER ? 0 : rmc_max(at_ns, 1))};

    timerfd_settime(fabric->timer.fd, TFD_TIMER_ABSTIME, &setting, NULL);
    fabric->timer_ns = at_ns;
}

void rmc_fabric_wake_at(rmc_fabric_t *fabric, uint64_t at_ns)
{
    if (at_ns < fabric->timer_ns)
        rmc_fabric_set_timer(fabric, at_ns);
}

void rmc_fabric_schedule_check(rmc_fabric_t *fabric)
{
    if (fabric->check_ns == RMC_NEVER)
        fabric->check_ns = rmc_clock_ns(CLOCK_MONOTONIC) + RMC_CHECK_INTERVAL_NS;
    rmc_fabric_wake_at(fabric, fabric->check_ns);
}
