/* Which agreed channels exist. A record outlasts its voters, and any loss of the view: each node
 * keeps what it has learnt, and asks the root to number whatever the view lacks. So a side of a
 * partition knows of a channel if any of its nodes ever did. */
#ifndef RMC_CORE_MEMBERSHIP_CHANNEL_RECORDS_H
#define RMC_CORE_MEMBERSHIP_CHANNEL_RECORDS_H

#include "core/membership/membership.h"

/* The record after `record`, or the first for NULL. Publishing may free any other record. */
const rmc_channel_record_t *rmc_channel_records_next(const rmc_membership_t *membership,
                                                     const rmc_channel_record_t *record);

/* The same, among the records of one channel. */
const rmc_channel_record_t *rmc_channel_records_next_of(const rmc_membership_t *membership,
                                                        uint64_t channel,
                                                        const rmc_channel_record_t *record);

/* Merges the record with what this node knows. The view gets whatever is new in it. */
int rmc_channel_records_publish(rmc_membership_t *membership, const rmc_channel_record_t *record);

/* For a record that rmc_channel_records_next gave: a view that has all of it, or 0. */
uint64_t rmc_channel_record_view(const rmc_channel_record_t *record);

/* Whether so many of its voters are gone for good that no majority of them can meet. */
bool rmc_channel_record_is_dead(const rmc_channel_record_t *record);

/* How a record lists the node with this id. */
rmc_recorded_voter_t rmc_channel_record_voter(const rmc_membership_t *membership, uint64_t id,
                                              uint32_t join_id);

/* Whether every node of this side has that view, and the view has every record of theirs. The
 * overlay is told that this node is waiting, until a call with another number. */
bool rmc_membership_await_stable(rmc_membership_t *membership, uint64_t view);

/* How many ranks, without the retired, are sure to be on this node's side of any partition. */
uint32_t rmc_membership_ranks_in_touch(const rmc_membership_t *membership);

/* Whether no member is unreachable, or missing from the overlay. */
bool rmc_membership_is_whole(const rmc_membership_t *membership);

#endif
