/* The members' addresses. The view has them all, so that a link can be made on any network, and to
 * a member whose address has changed. */
#include "core/membership/internal.h"

#include <stdlib.h>

rmc_alternates_t rmc_member_alternates(const rmc_job_member_t *member)
{
    return member != NULL && member->alternates != NULL ? *member->alternates
                                                        : (rmc_alternates_t){0};
}

bool rmc_member_has_addresses(const rmc_job_member_t *member, const rmc_frame_t *frame)
{
    rmc_alternates_t alternates = rmc_member_alternates(member);

    return memcmp(&member->record.address, &frame->member.address, sizeof(rmc_address_t)) == 0 &&
           alternates.count == frame->alternates.count &&
           memcmp(alternates.hosts, frame->alternates.hosts,
                  alternates.count * sizeof *alternates.hosts) == 0;
}

int rmc_member_set_addresses(rmc_membership_t *membership, rmc_job_member_t *member,
                             const rmc_frame_t *frame)
{
    rmc_link_t *link = rmc_links_by_id(membership->links, rmc_record_id(&member->record));

    if (member->alternates == NULL && frame->alternates.count > 0 &&
        (member->alternates = malloc(sizeof *member->alternates)) == NULL)
        return RMC_ENOMEM;
    if (member->alternates != NULL)
        *member->alternates = frame->alternates;
    member->record.address = frame->member.address;
    if (link != NULL && frame->member.address.port != 0)
        rmc_link_set_addresses(link, &frame->member.address, &frame->alternates);
    return 0;
}

bool rmc_membership_find_addresses(rmc_links_t *links, uint64_t id, rmc_address_t *first,
                                   rmc_alternates_t *alternates)
{
    const rmc_job_member_t *member = rmc_map_get(&rmc_membership_of(links)->view.by_id, id);
    const rmc_link_t *link = rmc_links_by_id(links, id);

    if (link != NULL && rmc_link_is_up(link)) {
        *first = rmc_link_peer(link)->network_address;
        *alternates = rmc_link_peer(link)->alternates;
    } else if (member != NULL && member->state != RMC_MEMBER_GONE) {
        *first = member->record.address;
        *alternates = rmc_member_alternates(member);
    } else {
        return false;
    }
    return first->port != 0;
}
