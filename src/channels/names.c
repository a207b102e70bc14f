#include "channels/names.h"

#include "core/base/base.h"

#include <stdlib.h>
#include <string.h>

static const char *const channel_names[RMC_CHANNEL_FIRST] = {
    [RMC_CHANNEL_SYSTEM] = "SYSTEM",           [RMC_CHANNEL_PUBLIC] = "PUBLIC",
    [RMC_CHANNEL_DATA_SERVER] = "DATA_SERVER", [RMC_CHANNEL_ERROR] = "ERROR",
    [RMC_CHANNEL_HEARTBEAT] = "HEARTBEAT",
};

static const char *const reserved_names[] = {"DIRECT", "WILDCARD", "INPUT", "OUTPUT"};

static const char *const tag_names[] = {
    [RMC_TAG_WILDCARD] = "WILDCARD",
    [RMC_TAG_INVALID] = "INVALID",
    [RMC_TAG_BOOTSTRAP] = "BOOTSTRAP",
    [RMC_TAG_ANNOUNCE] = "ANNOUNCE",
    [RMC_TAG_OUTPUT] = "OUTPUT",
    [RMC_TAG_PS] = "PS",
    [RMC_TAG_MSG] = "MSG",
    [RMC_TAG_TOOL] = "TOOL",
    [RMC_TAG_IOF] = "IOF",
    [RMC_TAG_DATA] = "DATA",
    [RMC_TAG_CMD_ACK] = "CMD_ACK",
    [RMC_TAG_HEARTBEAT] = "HEARTBEAT",
    [RMC_TAG_COMMAND] = "COMMAND",
    [RMC_TAG_ERRMGR] = "ERRMGR",
    [RMC_TAG_UPDATE_STATE] = "UPDATE_STATE",
    [RMC_TAG_TERMINATE] = "TERMINATE",
};

static int number_from_digits(const char *digits, uint32_t *number)
{
    unsigned long long value = strtoull(digits, NULL, 10);
    if (value > UINT32_MAX || (value < RMC_CHANNEL_FIRST && channel_names[value] == NULL))
        return RMC_EINVAL;
    *number = (uint32_t)value;
    return 0;
}

int rmc_channel_name_number(const char *name, uint32_t *number)
{
    if (!rmc_name_is_valid(name))
        return RMC_EINVAL;
    if (rmc_channel_name_is_digits(name))
        return number_from_digits(name, number);
    for (size_t i = 0; i < RMC_COUNT(reserved_names); i++)
        if (strcmp(name, reserved_names[i]) == 0)
            return RMC_EINVAL;

    *number = RMC_CHANNEL_UNNUMBERED;
    for (uint32_t known = 0; known < RMC_CHANNEL_FIRST; known++)
        if (channel_names[known] != NULL && strcmp(name, channel_names[known]) == 0)
            *number = known;
    return 0;
}

const char *rmc_channel_known_name(uint32_t number)
{
    return number < RMC_CHANNEL_FIRST ? channel_names[number] : NULL;
}

const char *rmc_tag_name(rmc_tag_t tag)
{
    return tag < RMC_COUNT(tag_names) ? tag_names[tag] : NULL;
}
