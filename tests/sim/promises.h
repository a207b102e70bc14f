/* The library's promises, checked against what the world knows to have happened. Each breach is a
 * sim_fail. */
#ifndef TESTS_SIM_PROMISES_H
#define TESTS_SIM_PROMISES_H

#include "app.h"
#include "health.h"

/* promises_members.c: who is told what about whom, and which faults excuse it. */

/* The process with this incarnation, or NULL. */
sim_process_t *sim_process_named(const sim_t *sim, const rmc_name_t *name);
/* Whether the job may have removed one of the two, from `since_ns` on. */
bool sim_either_was_removable(const sim_process_t *a, const sim_process_t *b, uint64_t since_ns);
/* Whether the two had every chance to find each other in time, and have both stayed in the job. */
bool sim_stayed_together(const sim_process_t *a, const sim_process_t *b, uint64_t since_ns);
/* Whether the process is the younger of two live holders of a rank, or an older one that the job
 * may have gone on without. */
bool sim_may_lose_rank(const sim_process_t *process);

/* `stream` and `subscriber` are those of the event's channel, or NULL. */
void sim_judge_event(sim_process_t *process, const rmc_event_t *event, sim_stream_t *stream,
                     sim_subscriber_t *subscriber);
/* A call may fail only for lack of memory, or a lost rank. Returns whether it succeeded. */
bool sim_judge_call(sim_process_t *process, const char *call, int rc);

/* promises_views.c: healthy nodes see the same changes, under the same numbers. */

void sim_judge_view(const sim_process_t *process, const sim_process_t *peer,
                    const rmc_event_t *event);
/* The number of a change that the process is owed and has not been told of, or 0. */
uint64_t sim_skipped_view(const sim_process_t *process);

/* promises_timing.c: other hosts' faults hold a healthy node up only briefly. Each check has its
 * own field in sim_opts_t. */

void sim_judge_delay(const sim_subscriber_t *subscriber, const sim_stream_t *stream, uint64_t seq);
/* For a channel that has just become ready. */
void sim_judge_readiness(const sim_process_t *process, uint64_t opened_ns);
void sim_judge_stall(const sim_stream_t *stream, const rmc_event_t *event);

/* promises_delivery.c: once, in order, whole, and no silent loss. */

void sim_judge_message(sim_subscriber_t *subscriber, const rmc_message_t *message);
void sim_judge_loss(sim_subscriber_t *subscriber, const rmc_event_t *event);

bool sim_was_delivered(const sim_subscriber_t *subscriber, const sim_stream_t *stream,
                       uint64_t seq);
/* When the message was sent, or `latest_ns` if that is earlier or it has yet to be sent. */
uint64_t sim_sent_by_ns(const sim_stream_t *stream, uint64_t seq, uint64_t latest_ns);
/* Whether the stream's messages are meant for the subscriber at all. */
bool sim_is_addressed(const sim_subscriber_t *subscriber, const sim_stream_t *stream);
/* The first message that the subscriber is owed and has neither had nor been told of, or the
 * stream's count if there is none. */
uint64_t sim_first_unaccounted(const sim_subscriber_t *subscriber, const sim_stream_t *stream);

/* promises_completions.c: a sender is told the truth. */

void sim_judge_completion(sim_stream_t *stream, const rmc_completion_t *completion);
/* With `timed`, a partial result may only mean that time ran out. */
void sim_judge_drain(sim_stream_t *stream, const rmc_completion_t *result, bool timed);
void sim_judge_close(sim_stream_t *stream, int result);
void sim_judge_undelivered(sim_stream_t *stream, const rmc_event_t *event);

/* settle.c: what must hold in the end. */

/* Runs until everyone knows everyone, every stream has sent its backlog and had its completions,
 * and every subscriber has accounted for all that it is owed. Fails if that takes too long. */
void sim_settle(sim_t *sim, uint64_t within_ns);
/* Runs until idle streams must have given their pages back, and checks that they have. */
void sim_idle(sim_t *sim);
/* Closes every node. */
void sim_finish(sim_t *sim);

#endif
