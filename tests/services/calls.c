#include "calls.h"

/* The hosts' names depend on the machine and the transport. */
static void drop_hosts(char *text)
{
    for (char *at = text; (at = strstr(at, "rank ")) != NULL;) {
        at += strlen("rank ") + strspn(at + strlen("rank "), "0123456789");
        if (strncmp(at, " on ", 4) != 0)
            continue;
        const char *end = at + 4 + strcspn(at + 4, " ");
        end -= *end == ' ' && strchr(",:;", end[-1]) != NULL;
        memmove(at, end, strlen(end) + 1);
    }
}

void record_result(const rmc_result_t *result, void *arg)
{
    call_t *call = arg;
    FILE *out = fmemopen(call->answers, sizeof call->answers, "w");

    call->answers[0] = '\0';
    for (size_t i = 0; i < result->count; i++) {
        const rmc_answer_t *answer = &result->answers[i];
        HOLDS((uintptr_t)answer->data % 8 == 0 && ((char *)answer->data)[answer->size] == '\0');
        fprintf(out, "%s%d", i > 0 ? " " : "", (int)answer->peer.rank);
        if (answer->status != 0)
            fprintf(out, "!%d", answer->status);
        else
            fprintf(out, "=%.40s", (const char *)answer->data);
    }
    fclose(out);
    snprintf(call->text, sizeof call->text, "%s", result->text);
    drop_hosts(call->text);
    call->status = result->status;
    call->ends++;
}

uint8_t *make_pattern(size_t seed, size_t size)
{
    uint8_t *data = malloc(size + 1);

    for (size_t at = 0; data != NULL && at < size; at++)
        data[at] = pattern(seed, at);
    return data;
}

bool is_pattern(const void *data, size_t seed, size_t size)
{
    for (size_t at = 0; at < size; at++) {
        if (((const uint8_t *)data)[at] != pattern(seed, at))
            return false;
    }
    return true;
}
