/* The time constants of the command, apart from those of rmcast doctor. */

#ifndef RMC_CLI_COMMON_TIMING_H
#define RMC_CLI_COMMON_TIMING_H

/* Interrupts. A signal does not end a waiting call, so a call waits this long at a time. */
#define WAIT_SLICE_MS 100
/* timeout(1) and others signal a process and then its group. Signals this close together are one
 * request. */
#define INTERRUPT_REPEAT_MS 250
/* After an interrupt, receivers get this long to consume what was sent. */
#define INTERRUPT_DRAIN_MS 3000
/* Then the process ends whatever it is doing. This is well above the drain and LEAVE_MS. */
#define INTERRUPT_LIMIT_S 10

/* A wait for receivers says who is missing after this long, and then no more often. Nodes that
 * start together meet well within it. */
#define WAIT_NOTICE_MS 5000

/* How long sub waits for the pubs to consume a complaint. One that is stopped takes for ever. */
#define COMPLAINT_PATIENCE_MS 5000

/* Leaving. Time for peers to confirm that they have seen this node leave. */
#define LEAVE_MS 2000
/* rmcast run: the time that ranks have between SIGTERM and SIGKILL. It covers the drain and the
 * leave of a rank that is itself this command. */
#define KILL_GRACE_MS 5000

/* Remote hosts. One is given up if it has not answered, or its node has not joined, by this long
 * after the last one that did. A login takes a few seconds at worst. */
#define HOST_START_PATIENCE_MS 20000
/* An agent shows this often that its host is up, since ssh alone takes hours to notice. */
#define AGENT_PING_MS 2000
#define AGENT_SILENCE_MS 30000
/* A rank's filter, such as tee, may outlive the rank. Its output counts until it is silent for this
 * long. */
#define AGENT_LINGER_MS 2000
/* When the connection has ended, ranks have this long between SIGTERM and SIGKILL. */
#define AGENT_GRACE_MS 1000
/* How long an agent has to end its ranks and exit. */
#define AGENT_EXIT_MS (AGENT_GRACE_MS + 1000)

/* ls, top and stats. A stopped member never answers, so a poll ends after this long unless
 * --timeout is given. */
#define POLL_TIMEOUT_MS 2000
/* The default of --interval, as the help says. */
#define TOP_INTERVAL_MS 1000

/* rmcast bench. The default of --duration, as the help says. */
#define BENCH_DURATION_MS 1000
/* The figures have been printed by then, so the last message does not wait long for the log. */
#define BENCH_END_TIMEOUT_MS 1000

/* rmcast dss. A writer that is silent for this long may have finished an item. A person does not
 * notice the delay. */
#define INPUT_PAUSE_MS 50

#endif
