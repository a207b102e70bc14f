/* The calls between membership's files. The files are listed from the bottom up: each calls only
 * those before it. */
#ifndef RMC_CORE_MEMBERSHIP_INTERNAL_H
#define RMC_CORE_MEMBERSHIP_INTERNAL_H

#include "core/membership/state.h"

/* Small helpers. */

static inline rmc_peer_t *rmc_peer_of(const rmc_link_t *link)
{
    return link != NULL ? rmc_link_state(link, RMC_LAYER_MEMBERSHIP) : NULL;
}

static inline rmc_membership_t *rmc_membership_at(const rmc_adapter_t *adapter)
{
    return rmc_membership_of(rmc_adapter_links(adapter));
}

static inline rmc_adapter_t *rmc_membership_network(const rmc_membership_t *membership)
{
    return rmc_links_adapter(membership->links, RMC_ADAPTER_NETWORK);
}

static inline uint64_t rmc_span_ns(const rmc_membership_t *membership, rmc_span_t span)
{
    return membership->period_ns / 100 * span;
}

static inline uint64_t rmc_recent_ns(const rmc_membership_t *membership)
{
    return RMC_RECENT_DEAD_AFTERS * rmc_links_dead_after_ns(membership->links);
}

/* Whether `due_ns` has come. If not, membership runs again by then. */
static inline bool rmc_is_due(rmc_membership_t *membership, uint64_t due_ns)
{
    if (rmc_now_ns(membership->ctx) >= due_ns)
        return true;
    rmc_arm_at(membership->ctx, &membership->alarm, due_ns);
    return false;
}

static inline bool rmc_has_lasted(rmc_membership_t *membership, uint64_t since_ns, rmc_span_t span)
{
    return rmc_is_due(membership, since_ns + rmc_span_ns(membership, span));
}

static inline bool rmc_is_within(const rmc_membership_t *membership, uint64_t since_ns,
                                 rmc_span_t span)
{
    return rmc_now_ns(membership->ctx) < since_ns + rmc_span_ns(membership, span);
}

static inline bool rmc_has_lease(const rmc_membership_t *membership)
{
    return rmc_now_ns(membership->ctx) < membership->side.lease_end_ns;
}

/* Whether a minority has lately changed the view. */
static inline bool rmc_is_contested(const rmc_membership_t *membership)
{
    return rmc_now_ns(membership->ctx) < membership->view.contested_until_ns;
}

/* Whether such a change has removed a member for silence. */
static inline bool rmc_is_disputed(const rmc_membership_t *membership)
{
    return rmc_now_ns(membership->ctx) < membership->view.disputed_until_ns;
}

static inline bool rmc_is_listed(const rmc_job_member_t *member)
{
    return member != NULL && member->state == RMC_MEMBER_LISTED;
}

static inline rmc_role_t rmc_record_role(const rmc_member_record_t *record)
{
    return (record->observer ? RMC_ROLE_OBSERVER : RMC_ROLE_NETWORKED) +
           (record->address.port == 0);
}

/* The root's count of members is of those in the best role that any has. */
static inline rmc_role_t rmc_counted_role(const rmc_view_state_t *view)
{
    rmc_role_t role = RMC_ROLE_NETWORKED;
    while (role + 1 < RMC_ROLES && view->listed[role] == 0)
        role++;
    return role;
}

static inline bool rmc_spans_hosts(const rmc_membership_t *membership)
{
    return membership->view.remote > 0;
}

static inline bool rmc_peer_is_silent(const rmc_peer_t *peer)
{
    return rmc_link_unanswered_ns(peer->link) >=
           rmc_span_ns(peer->membership, RMC_SPAN_SILENT) + rmc_link_allowance_ns(peer->link);
}

/* Whether the peer's host has refused packets for long enough to suspect the peer. */
static inline bool rmc_peer_is_refusing(const rmc_peer_t *peer)
{
    return rmc_link_refused_ns(peer->link) >= rmc_span_ns(peer->membership, RMC_SPAN_STEP);
}

static inline uint64_t rmc_peer_rtt_ns(const rmc_peer_t *peer)
{
    return rmc_frame_queue_rtt(rmc_link_frames(peer->link))->smoothed_ns;
}

/* Whether the peer has answered a recent packet, so that its status is not one that has waited. */
static inline bool rmc_peer_is_fresh(const rmc_peer_t *peer)
{
    return rmc_is_within(peer->membership, rmc_link_answered_ns(peer->link) + rmc_peer_rtt_ns(peer),
                         RMC_SPAN_RETRY);
}

/* Has this node's requests to the root worked out anew within `delay_ns`. */
static inline void rmc_requests_plan(rmc_membership_t *membership, uint64_t delay_ns)
{
    membership->requests.due_ns =
        rmc_min(membership->requests.due_ns, rmc_now_ns(membership->ctx) + delay_ns);
    membership->recheck = true;
}

static inline void rmc_membership_report_full(rmc_membership_t *membership, const rmc_name_t *name)
{
    rmc_context_complain(membership->ctx, name, RMC_ELIMIT,
                         "it was turned away, as max_peers is %u", membership->settings.max_peers);
}

/* For the trace. */
static inline rmc_name_text_t rmc_member_text(const rmc_membership_t *membership,
                                              const rmc_job_member_t *member)
{
    rmc_name_t name = rmc_record_name(&member->record, membership->ctx);
    return rmc_name_text(&name);
}

#define RMC_EACH_LISTED(member, membership)                                                        \
    RMC_LIST_EACH (rmc_job_member_t, member, &(membership)->view.members, in_view)
#define RMC_EACH_CHILD(child, membership)                                                          \
    RMC_LIST_EACH (rmc_peer_t, child, &(membership)->overlay.children, in_children)

/* change_log.c */
int rmc_frame_list_add(rmc_frame_list_t *list, const rmc_frame_t *frame);
void rmc_frame_list_clear(rmc_frame_list_t *list);
/* NULL if memory runs out. An entry is then either appended or destroyed. */
rmc_logged_change_t *rmc_logged_change_create(const rmc_frame_t *change);
void rmc_logged_change_destroy(rmc_logged_change_t *entry);
void rmc_change_log_append(rmc_membership_t *membership, rmc_logged_change_t *entry);
/* Forgets the changes up to this view. */
void rmc_change_log_trim(rmc_membership_t *membership, uint64_t view);
/* Whether the view has been at this position, and the log has every change since. */
bool rmc_change_log_has(const rmc_membership_t *membership, uint64_t term, uint64_t view);
/* Queues the changes after `view` on the link. */
void rmc_change_log_send(const rmc_membership_t *membership, rmc_link_t *link, uint64_t view);
/* Sends the request towards the root, or holds it until there is a way. */
void rmc_ask_root(rmc_membership_t *membership, const rmc_frame_t *request);

/* member_events.c */
/* Raises the joins and departures that are due, and lets go of the departed. */
void rmc_member_events_raise(rmc_membership_t *membership);
/* For a node that has told its program nothing yet: the joins so far are of a view that has lost.
 */
void rmc_member_events_forget(rmc_membership_t *membership);
void rmc_member_destroy(rmc_membership_t *membership, rmc_job_member_t *member);

/* member.c */
/* The member of exactly that generation, in whatever state, or NULL. */
rmc_job_member_t *rmc_member_find(const rmc_membership_t *membership,
                                  const rmc_incarnation_t *incarnation);
/* A stranger with this record, whatever else is known of its id. NULL if memory runs out. */
rmc_job_member_t *rmc_member_create(rmc_membership_t *membership,
                                    const rmc_member_record_t *record);
/* Whether the member, which may be NULL, is a later generation than the record. */
bool rmc_member_is_later(const rmc_job_member_t *member, const rmc_member_record_t *record);
/* For a member that has ended. */
void rmc_member_drop_link(rmc_membership_t *membership, const rmc_job_member_t *member);
/* Notes proof that the member has ended, which the root is then told of. */
void rmc_member_end(rmc_membership_t *membership, rmc_job_member_t *member, rmc_departure_t how);
/* Whether this node could have a link with it. */
bool rmc_record_is_in_reach(const rmc_member_record_t *record, const rmc_membership_t *membership);
/* The link's peer, as its hello has described it. */
rmc_member_record_t rmc_peer_record(const rmc_peer_t *peer);
rmc_role_t rmc_own_role(const rmc_membership_t *membership);

/* subscription_table.c */
/* Adds the subscription, if the member lacks it. `flags` are added for the layers above. */
int rmc_subscription_table_add(rmc_membership_t *membership, rmc_job_member_t *member,
                               const rmc_frame_t *change, unsigned flags);
void rmc_subscription_table_remove(rmc_membership_t *membership, rmc_job_member_t *member,
                                   uint32_t id);
/* Tells the layers above of all that the member has. */
void rmc_subscription_table_introduce(rmc_membership_t *membership, rmc_job_member_t *member,
                                      unsigned flags);
/* Removes the member's subscriptions, but for those marked since the last sweep. */
void rmc_subscription_table_mark(rmc_job_member_t *member, uint32_t id);
void rmc_subscription_table_sweep(rmc_membership_t *membership, rmc_job_member_t *member);
rmc_frame_t rmc_subscription_frame(const rmc_incarnation_t *member,
                                   const rmc_remote_subscription_t *subscription);

/* Whether a SUBSCRIBE frame has a later note for a subscription that the member has. */
bool rmc_subscription_table_lacks_note(const rmc_job_member_t *member, const rmc_frame_t *frame);

/* channel_records.c */
/* These apply a change of the view. */
int rmc_channel_records_apply(rmc_membership_t *membership, const rmc_channel_record_t *record);
void rmc_channel_records_on_departure(rmc_membership_t *membership, rmc_departure_t how);
/* The view is about to be replaced, or forgotten. */
void rmc_channel_records_unlist(rmc_membership_t *membership, bool is_forgetting);
/* For the root: adds what it knows to a request. Returns whether the result is to be numbered. */
bool rmc_channel_records_answer(const rmc_membership_t *membership, rmc_channel_record_t *request);
/* Whether this node knows of more than the view has. The second also requests that. */
bool rmc_channel_records_are_ahead(const rmc_membership_t *membership);
bool rmc_channel_records_request(rmc_membership_t *membership);
void rmc_channel_records_fini(rmc_membership_t *membership);

/* size.c */

/* These apply a change of the view. */
void rmc_size_grow(rmc_membership_t *membership, uint32_t size);
int rmc_size_retire(rmc_membership_t *membership, uint32_t rank);
void rmc_size_on_join(rmc_membership_t *membership, const rmc_frame_t *join);
/* Tells the program if the ranks that it has assumed are not the job's. */
void rmc_size_check_own(rmc_membership_t *membership);
void rmc_size_raise_event(rmc_membership_t *membership);
/* Requests each change of the ranks that the view lacks. Returns whether any may yet be needed. */
bool rmc_size_request(rmc_membership_t *membership);

/* addresses.c */
/* The member's addresses after the one in its record. */
rmc_alternates_t rmc_member_alternates(const rmc_job_member_t *member);
/* Whether a JOIN or an ADDRESS gives the member the addresses that it has. */
bool rmc_member_has_addresses(const rmc_job_member_t *member, const rmc_frame_t *frame);
/* RMC_ENOMEM: nothing has changed. */
int rmc_member_set_addresses(rmc_membership_t *membership, rmc_job_member_t *member,
                             const rmc_frame_t *frame);

/* hosts.c */
/* Starts a look-up if `is_sought`, and the name is due for one. */
rmc_host_t rmc_hosts_find(const rmc_membership_t *membership, uint32_t index, bool is_sought);
void rmc_hosts_ask(rmc_membership_t *membership, uint32_t index, const rmc_host_t *host);
/* The asked host with this address, or RMC_HOST_INDEX_NONE. */
uint32_t rmc_hosts_index_at(const rmc_membership_t *membership, const rmc_address_t *address);
void rmc_hosts_note_answer(rmc_membership_t *membership, uint32_t index, uint64_t id);
/* The id of the node that has last answered for the host, or 0. */
uint64_t rmc_hosts_answerer(const rmc_membership_t *membership, uint32_t index);
bool rmc_hosts_is_linked(const rmc_membership_t *membership, uint32_t index);
void rmc_hosts_fini(rmc_membership_t *membership);

/* seeds.c */
int rmc_seeds_add_host(rmc_membership_t *membership, uint32_t index);
/* Has the host's seed go on, if it has one. Returns whether it has. */
bool rmc_seeds_resume_host(rmc_membership_t *membership, uint32_t index);
/* The node with this id has answered a search for the host. */
void rmc_seeds_on_found(rmc_membership_t *membership, uint32_t index, uint64_t id);
void rmc_seeds_hurry(rmc_membership_t *membership);
void rmc_seeds_fini(rmc_membership_t *membership);
/* Waits for every seed anew, as for a new node. */
void rmc_seeds_restart(rmc_membership_t *membership);
/* Returns whether the node at the peer's address has been linked before. */
bool rmc_seeds_on_link_up(const rmc_peer_t *peer);
void rmc_seeds_on_link_down(const rmc_peer_t *peer);
void rmc_seeds_on_refused(rmc_adapter_t *adapter, const rmc_address_t *address);
/* Whether the listed host has lately refused a hello. */
bool rmc_seeds_is_vacant(const rmc_membership_t *membership, uint32_t index);
/* Whether some node of this host has no link yet. */
bool rmc_seeds_has_unmet_neighbour(const rmc_membership_t *membership);

/* search.c */
/* For a node without a parent or a view: asks more hosts. Returns whether nothing is awaited. */
bool rmc_search_run(rmc_membership_t *membership);
/* Whether this node may yet find a running job that the peer on `asker` would not, or has found a
 * founder that comes before `key`. */
bool rmc_search_is_open(rmc_membership_t *membership, const rmc_link_t *asker, uint64_t key);
void rmc_search_restart(rmc_membership_t *membership);
/* For the root: now and then, asks where another side of the job might be. */
void rmc_search_sweep(rmc_membership_t *membership);

/* connect.c */
/* A peer whose link is connecting, or NULL if memory runs out. */
rmc_peer_t *rmc_peer_create(rmc_adapter_t *adapter, const rmc_name_t *name,
                            const rmc_address_t *address);
void rmc_peer_destroy(rmc_peer_t *peer);
/* The link with that id, which this call may begin to make. NULL if there can be none yet. */
rmc_peer_t *rmc_connect_to_record(rmc_membership_t *membership, const rmc_member_record_t *record);
/* Whether this node needs a link to the member. */
bool rmc_connect_is_wanted(const rmc_membership_t *membership, const rmc_job_member_t *member);
/* Queues the member's pending frames on the link, or with NULL throws them away. */
void rmc_connect_flush(rmc_membership_t *membership, const rmc_job_member_t *member,
                       rmc_link_t *link);
/* Lets everything that has waited for the link go on, if the link is usable now. */
void rmc_peer_check_usable(rmc_peer_t *peer);
/* Asks for the peer's status, unless that was done a moment ago, and keeps the link for a while. */
void rmc_peer_poll(rmc_peer_t *peer);
/* The same, once the status that the peer should send by itself is overdue. */
void rmc_peer_await(rmc_peer_t *peer);

/* subscriptions.c */
/* The view has gained or lost this node's subscription with that id. */
void rmc_subscriptions_on_view(rmc_membership_t *membership, uint32_t id, bool listed);
void rmc_subscriptions_check(rmc_membership_t *membership);
/* Requests each change that the view lacks. Returns whether there was any. */
bool rmc_subscriptions_request(rmc_membership_t *membership);

/* requests.c */
rmc_frame_t rmc_own_join(const rmc_membership_t *membership);
void rmc_requests_run(rmc_membership_t *membership);

/* view.c */
/* RMC_ENOMEM: the change has not been applied. `flags` are for rmc_subscription_table_add. */
int rmc_view_apply(rmc_membership_t *membership, const rmc_frame_t *change, unsigned flags);
/* Takes a listed member off the list, until a change lists or removes it. */
void rmc_view_unlist(rmc_membership_t *membership, rmc_job_member_t *member);
/* The member may be freed on return. */
void rmc_view_remove(rmc_membership_t *membership, rmc_job_member_t *member, rmc_departure_t how,
                     uint64_t number);
/* If the view has come to list this node, tells the layers above of the other members. */
void rmc_view_check_admitted(rmc_membership_t *membership);
/* Tells the program that every member has failed, and tells nobody else. */
void rmc_view_clear(rmc_membership_t *membership);

/* copy.c */
void rmc_copy_send(const rmc_peer_t *child);
/* For a node that must rejoin: whether a copy is still on its way to its children. */
bool rmc_copy_is_passing_on(rmc_membership_t *membership);
int rmc_copy_on_frame(rmc_membership_t *membership, const rmc_frame_t *frame);

/* feed.c */
/* Applies the next change, and passes it to the children. */
int rmc_feed_append(rmc_membership_t *membership, const rmc_frame_t *change);
int rmc_feed_on_frame(rmc_peer_t *peer, rmc_frame_t *frame);
/* Whether this node has changes for its parent. */
bool rmc_feed_is_ahead(const rmc_membership_t *membership);
void rmc_feed_run(rmc_membership_t *membership);

/* status.c */
/* Of the nodes without a view, the one with the least key founds the job. The key goes by role, by
 * having known the job, by the place of the host in the list, and by id. A node that has a parent
 * passes that one's on. */
uint64_t rmc_founder_key(const rmc_membership_t *membership);
/* For a link that has ended without a goodbye. The peer may be no child. */
void rmc_status_on_child_lost(const rmc_peer_t *child);
/* Sums up what the children have reported. */
void rmc_status_gather(rmc_membership_t *membership);
/* Sends the statuses that have changed, and asks for those that are waited for. */
void rmc_status_publish(rmc_membership_t *membership);
/* Whether the peer's status is fresh, and names a root that outranks this node's. */
bool rmc_status_outranks(const rmc_peer_t *peer);

/* failure.c */
/* Whether the member's host refuses packets, and the member has been silent for long enough. */
bool rmc_peer_seems_dead(const rmc_peer_t *peer);
/* Whether the peer answers, but far more slowly than another host. The view must not wait for it.
 */
bool rmc_peer_is_crawling(const rmc_peer_t *peer);
/* Has the member show that it lives. Returns its link, or NULL if there is none to ask. */
rmc_peer_t *rmc_failure_check(rmc_membership_t *membership, rmc_job_member_t *member);
void rmc_failure_run(rmc_membership_t *membership);

/* sequencer.c */
/* Numbers the requests that are held, and the root's own verdicts. */
void rmc_sequencer_run(rmc_membership_t *membership);
/* Numbers the start of this node's term, and its join if need be. False if memory runs out. */
bool rmc_sequencer_begin_term(rmc_membership_t *membership);

/* root.c */
/* `silent` members have been found silent already, and are not waited for. */
void rmc_root_take_over(rmc_membership_t *membership, uint32_t silent);
/* Returns a peer to yield to, or NULL. */
rmc_peer_t *rmc_root_run(rmc_membership_t *membership);

/* overlay.c */
void rmc_overlay_set_parent(rmc_membership_t *membership, rmc_peer_t *parent);
void rmc_overlay_run(rmc_membership_t *membership);

/* peer.c */
/* Heartbeats, and the closing of idle links. */
void rmc_peers_run(rmc_membership_t *membership);
void rmc_peer_on_close_offer(rmc_peer_t *peer);

#endif
