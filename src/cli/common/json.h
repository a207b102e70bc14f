/* --json: lines of JSON into DSS buffers, and messages into lines of JSON. */
#ifndef RMC_CLI_COMMON_JSON_H
#define RMC_CLI_COMMON_JSON_H

#include <rmcast/rmcast.h>

/* Replaces the contents of `buffer` with the one value on line `number`, or with nothing if the
 * line is blank. Returns an exit status. */
int line_to_buffer(const char *line, size_t size, uint64_t number, rmc_buffer_t *buffer);

/* Each gives one line that is safe on a terminal, for the caller to free; NULL without memory. */
char *message_to_json(const rmc_message_t *message, const char *host);
char *payload_to_json(const rmc_message_t *message);

/* As hex digits. */
typedef struct incarnation_text {
    char text[2 * sizeof(rmc_incarnation_t) + 1];
} incarnation_text_t;

incarnation_text_t incarnation_to_text(const rmc_incarnation_t *incarnation);

#endif
