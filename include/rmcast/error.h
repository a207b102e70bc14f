/* Result codes. Every call that can fail returns 0 (or a count) or one of these. */
#ifndef RMCAST_ERROR_H
#define RMCAST_ERROR_H

#ifdef __cplusplus
extern "C" {
#endif

#define RMC_API __attribute__((visibility("default")))

/* X(name, value, text). The values are part of the ABI. */
#define RMC_ERRORS(X)                                                                              \
    /* Try again later. */                                                                         \
    X(RMC_EAGAIN, -1, "no room just now; try again")                                               \
    X(RMC_ETIMEDOUT, -2, "timed out")                                                              \
    X(RMC_EINTR, -3, "interrupted")                                                                \
    /* The call was wrong, and nothing changed. */                                                 \
    X(RMC_EINVAL, -10, "invalid argument")                                                         \
    X(RMC_EEXIST, -11, "already exists")                                                           \
    X(RMC_ENOENT, -12, "not found")                                                                \
    X(RMC_EMSGSIZE, -13, "message larger than max_message_size")                                   \
    X(RMC_ELIMIT, -14, "a stated limit was reached")                                               \
    X(RMC_EDIRECTION, -15, "the channel is not open in that direction")                            \
    X(RMC_ECALLBACK, -16, "a callback may not wait; pass timeout 0")                               \
    X(RMC_EBUSY, -17, "a reservation is open on this channel")                                     \
    X(RMC_EDISABLED, -18, "the node is disabled")                                                  \
    X(RMC_ECLOSED, -19, "the channel or node was closed")                                          \
    X(RMC_EACCESS, -20, "the region does not grant that right")                                    \
    /* What became of sent messages. */                                                            \
    X(RMC_EPARTIAL, -30, "partial delivery: some receivers did not get everything")                \
    X(RMC_ENORECEIVERS, -31, "no receivers")                                                       \
    X(RMC_EPEER, -32, "the peer has left or failed")                                               \
    X(RMC_ELOST, -33, "messages were lost")                                                        \
    X(RMC_ECANCELED, -34, "cancelled")                                                             \
    X(RMC_ENOQUORUM, -39, "no majority of the channel's voters is in reach")                       \
    /* Set-up and the system. */                                                                   \
    X(RMC_ENOMEM, -40, "out of memory")                                                            \
    X(RMC_ESYSTEM, -41, "a system call failed")                                                    \
    X(RMC_ECONFIG, -42, "bad configuration")                                                       \
    X(RMC_EADDRINUSE, -43, "the port is in use")                                                   \
    X(RMC_ERANK, -44, "another live node holds this rank")                                         \
    X(RMC_EPROTO, -45, "a peer broke the protocol")                                                \
    X(RMC_EAUTH, -46, "a peer has another key, or none")                                           \
    X(RMC_EVERSION, -47, "a peer speaks another version of the protocol")                          \
    /* Unpacking. The cursor has not moved. */                                                     \
    X(RMC_EEND, -60, "no more items in the buffer")                                                \
    X(RMC_ETYPE, -61, "the next item has another type")                                            \
    X(RMC_ERANGE, -62, "out of range for the requested type, or for the region")                   \
    X(RMC_ETRUNCATED, -63, "the buffer ends inside an item")                                       \
    X(RMC_ELENGTH, -64, "an item claims more data than the buffer holds")                          \
    X(RMC_EDEPTH, -65, "items are nested too deeply")                                              \
    X(RMC_EMALFORMED, -66, "not well-formed CBOR")                                                 \
    X(RMC_ENOSPACE, -67, "more values than the destination holds")

#define RMC_ERROR_ENUMERATOR(name, value, text) name = (value),
enum { RMC_ERRORS(RMC_ERROR_ENUMERATOR) };
#undef RMC_ERROR_ENUMERATOR

/* Why a call was refused, as one line for the user. */
typedef struct rmc_error {
    char text[512];
} rmc_error_t;

/* A static description of `code`. Never NULL. */
RMC_API const char *rmc_strerror(int code);

#ifdef __cplusplus
}
#endif

#endif
