/* What the command and its agent on another host say to each other, through ssh. Nothing of the
 * user's is on ssh's command line, so no shell ever reads it. */
#ifndef RMC_CLI_RUN_FRAMES_H
#define RMC_CLI_RUN_FRAMES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The agent begins with this line. A login script may print other things before it. */
#define AGENT_GREETING "rmcast agent 1\n"

/* The most output or input in one frame. */
#define FRAME_CHUNK_SIZE (64U << 10)

/* A frame is its type, its rank and its size, each 32 bits and big-endian, and then its bytes. */
typedef enum frame_type {
    /* To the agent. START has the first rank, and the strings of start_field_t, each with a NUL. */
    FRAME_START,
    FRAME_INPUT,  /* for the first rank; no bytes end it. The next waits for INPUT_TAKEN */
    FRAME_SIGNAL, /* its number stands in place of the rank */
    /* From the agent. */
    FRAME_OUTPUT,
    FRAME_ERRORS,
    FRAME_EXIT, /* the status as waitpid gives it, in 16 bits */
    FRAME_INPUT_TAKEN,
    FRAME_PING,
} frame_type_t;

typedef enum start_field {
    START_COUNT,     /* of this host's ranks */
    START_KEY,       /* as in a key file; empty: none */
    START_CONFIG,    /* which has the job's name and size */
    START_DIRECTORY, /* to run in, if it exists */
    START_ARGV,      /* and all that follow */
} start_field_t;

typedef struct frame {
    uint32_t type, rank, size;
    const char *bytes;
} frame_t;

/* Waits until all is written. Returns whether it was. */
bool frame_write(int fd, frame_t frame);

/* Bytes that have been read, and not yet used. Starts as zeroes. */
typedef struct inflow {
    char *bytes;
    size_t start, end, capacity;
} inflow_t;

void inflow_append(inflow_t *inflow, const char *bytes, size_t size);
/* Reads once. Returns false at the end, or after an error. */
bool inflow_read(inflow_t *inflow, int fd);
void inflow_fini(inflow_t *inflow);

/* What these give is valid until the next append or read. */
bool inflow_take_frame(inflow_t *inflow, frame_t *frame);
/* Gives a line without its newline. An unfinished one is given if `is_over`, or once it has 1 MiB.
 */
bool inflow_take_line(inflow_t *inflow, bool is_over, const char **line, size_t *size);

#endif
