/* Records the UDP datagrams that pass a test host's interface, and sends them again. */
#ifndef RMC_TESTS_SECURITY_TAP_H
#define RMC_TESTS_SECURITY_TAP_H

#include "support/lab.h"

#include <stddef.h>
#include <stdint.h>

typedef struct datagram {
    int from, to; /* test hosts; `to` is 0 for multicast */
    uint16_t port;
    size_t size;
    uint8_t bytes[1500];
} datagram_t;

typedef struct tap {
    int fd;
    size_t count;
    datagram_t datagrams[1024];
} tap_t;

/* The nodes must have udp.offload off, or a batch looks like one datagram. */
tap_t *tap_create(const rmc_lab_t *lab, int host);
void tap_destroy(tap_t *tap);

/* Adds what has passed since the last call, for as long as there is room. */
void tap_read(tap_t *tap);

/* A UDP socket on a test host. */
int tap_socket(const rmc_lab_t *lab, int host);

/* Sends the datagram to its port on the test host `to`. */
void tap_send(int fd, const datagram_t *datagram, int to);

/* The same for datagrams of one size, in a batch that a socket with offload reads whole. */
void tap_send_batch(int fd, const datagram_t *datagrams, size_t count, int to);

#endif
