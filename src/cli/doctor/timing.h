/* The time constants of rmcast doctor. */

#ifndef RMC_CLI_DOCTOR_TIMING_H
#define RMC_CLI_DOCTOR_TIMING_H

/* Other doctors. They are started by hand at about the same time, so a doctor waits this long for
 * the hosts to answer, unless --timeout is given. */
#define HOSTS_TIMEOUT_MS 3000
/* A doctor that has finished stays this long, so that the others can finish their checks of it. */
#define LINGER_MS 3000

/* Path probes. Linux sends one address only one "port unreachable" a second (icmp_ratelimit), and
 * the discovery traffic of this host's nodes uses them up. So each phase sends often, for longer
 * than a second, and large packets are tried again once a small packet has been answered. */
#define PROBE_STEP_MS 20
#define PROBE_FIRST_PHASE_MS 1200
#define PROBE_LATER_PHASE_MS 2200

/* Names. A look-up that takes this long has most likely waited for a name server that is down. */
#define SLOW_LOOKUP_MS 1000

/* Loss. A request and its answer are two packets or more each way, so this shows a loss of 2%. */
#define LOSS_REQUESTS 128
#define LOSS_STEP_MS 3
#define ANSWER_TIMEOUT_MS 2000

/* The fabric check. Longer than the library takes to say why the fabric does not reach a peer. */
#define FABRIC_DELIVERY_MS 10000
/* For the receivers of the other doctors, which have already answered over the job's network. */
#define FABRIC_JOIN_MS 3000
/* The result is known by then, so a close only has to say goodbye. */
#define FABRIC_CLOSE_MS 1000

#endif
