/* Which processes were healthy, and when. It follows from the faults that the world injects, and
 * never from the state of a node.
 *
 * Two running processes are in touch if packets pass both ways between their hosts, directly or
 * through one other running process. The healthy processes are the largest group that is in touch.
 * If no group is clearly the largest, none is healthy. */
#ifndef TESTS_SIM_HEALTH_H
#define TESTS_SIM_HEALTH_H

#include "world.h"

/* Brings the record up to now. Comes before each change to a route, a host, or a process's life. */
void sim_health_will_change(sim_t *sim);

/* The program takes no events or messages for a time. */
void sim_hold_for(sim_process_t *process, uint64_t duration_ns);
/* The same, until it is called with false. */
void sim_hold(sim_process_t *process, bool holding);
/* When the program last held anything up, or 0. */
uint64_t sim_last_held_ns(const sim_process_t *process);
/* The earliest time at which an event that the program gets now may have been raised. */
uint64_t sim_raised_since_ns(const sim_process_t *process);

/* Each of these is about the time from `since_ns` until now, and counts a fault that ended shortly
 * before it. Each implies those after it. */

/* The job may have removed the process: it was unhealthy for most of dead_after, was refused and
 * unheard, was unhealthy while its rank was claimed, claimed a held rank, or lacked memory. */
bool sim_was_removable(const sim_process_t *process, uint64_t since_ns);
/* Others may have gone on without it: it was unhealthy for about half a second, or started where it
 * could find no member. */
bool sim_was_disturbed(const sim_process_t *process, uint64_t since_ns);
/* It was unhealthy at all. */
bool sim_was_unhealthy(const sim_process_t *process, uint64_t since_ns);

/* Whether the job may have had separate views, because some process could find no member. */
bool sim_was_founded_apart(sim_t *sim, uint64_t since_ns);
/* Whether the network as a whole was lossy or slow, or changed. */
bool sim_was_rough(const sim_t *sim, uint64_t since_ns);

#endif
