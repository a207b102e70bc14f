/* Buffers to and from Python's cbor2. */
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

typedef struct example {
    rmc_type_t type;
    const void *value;
} example_t;

static rmc_buffer_t nested;

static const example_t scalars[] = {
    {RMC_TYPE_BOOL, &(bool){true}},
    {RMC_TYPE_BYTE, &(uint8_t){200}},
    {RMC_TYPE_UINT8, &(uint8_t){7}},
    {RMC_TYPE_UINT16, &(uint16_t){65535}},
    {RMC_TYPE_UINT32, &(uint32_t){70000}},
    {RMC_TYPE_UINT64, &(uint64_t){UINT64_MAX}},
    {RMC_TYPE_INT8, &(int8_t){-128}},
    {RMC_TYPE_INT16, &(int16_t){-300}},
    {RMC_TYPE_INT32, &(int32_t){5}},
    {RMC_TYPE_INT64, &(int64_t){INT64_MIN}},
    {RMC_TYPE_SIZE, &(size_t){4096}},
    {RMC_TYPE_FLOAT, &(float){1.5F}},
    {RMC_TYPE_DOUBLE, &(double){0.1234567891}},
    {RMC_TYPE_STRING, &(const char *){"n\xc5\x93ud"}},
    {RMC_TYPE_STRING, &(const char *){NULL}},
    {RMC_TYPE_BYTES, &(rmc_bytes_t){"\x00\xff", 2}},
    {RMC_TYPE_TIME, &(struct timespec){1709208000, 250000000}},
    {RMC_TYPE_NAME, &(rmc_name_t){"job", 3, {{9}}}},
    {RMC_TYPE_KEYVAL, &(rmc_keyval_t){"load", RMC_TYPE_INT16, &(int16_t){-2}}},
    {RMC_TYPE_BUFFER, &nested},
};

/* Two values each. */
static const example_t arrays[] = {
    {RMC_TYPE_INT32, (int32_t[]){-1, INT32_MAX}}, {RMC_TYPE_DOUBLE, (double[]){0.1, -2}},
    {RMC_TYPE_BYTE, (uint8_t[]){1, 2}},           {RMC_TYPE_STRING, (const char *[]){"a", NULL}},
    {RMC_TYPE_BOOL, (bool[]){true, false}},
};

static void set_up(void)
{
    rmc_buffer_view(&nested, "\x01\x02", 2);
}

TestSuite(cbor2, .init = set_up);

/* Gives the unread bytes to the peer, which must succeed, and replaces them with its output. */
static void exchange(const char *mode, rmc_buffer_t *buffer)
{
    int in = memfd_create("in", MFD_CLOEXEC);
    int out = memfd_create("out", MFD_CLOEXEC);
    size_t size;
    const void *data = rmc_buffer_unread(buffer, &size);
    cr_assert_eq(pwrite(in, data, size, 0), (ssize_t)size);

    const char *argv[] = {"/usr/bin/python3", RMC_SOURCE_DIR "/tests/dss/cbor2_peer.py", mode,
                          NULL};
    posix_spawn_file_actions_t actions;
    pid_t pid;
    int status;
    OK(posix_spawn_file_actions_init(&actions));
    OK(posix_spawn_file_actions_adddup2(&actions, in, STDIN_FILENO));
    OK(posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO));
    OK(posix_spawn(&pid, argv[0], &actions, NULL, (char *const *)argv, NULL));
    cr_assert(waitpid(pid, &status, 0) == pid && status == 0, "the peer failed in %s", mode);
    posix_spawn_file_actions_destroy(&actions);

    size = (size_t)lseek(out, 0, SEEK_END);
    void *reply = malloc(size + 1);
    rmc_buffer_load(buffer, reply, size);
    cr_assert_eq(pread(out, reply, size, 0), (ssize_t)size);
    close(in);
    close(out);
}

static void assert_examples(rmc_buffer_t *buffer)
{
    for (size_t i = 0; i < COUNT(scalars); i++)
        assert_next(buffer, scalars[i].type, scalars[i].value);
    for (const example_t *array = arrays; array < arrays + COUNT(arrays); array++) {
        any_value_t back[2];
        size_t count = 2;
        size_t size = rmc_type_size(NULL, array->type);
        OK(rmc_unpack_array(NULL, buffer, array->type, back, &count));
        cr_assert_eq(count, 2);
        for (size_t at = 0; at < count * size; at += size)
            OK(order_of(NULL, array->type, (char *)back + at, (const char *)array->value + at));
        rmc_release(NULL, array->type, back, count);
    }
}

Test(cbor2, reads_every_type_and_sends_it_back)
{
    rmc_buffer_t buffer = {0};
    for (size_t i = 0; i < COUNT(scalars); i++)
        OK(rmc_pack(NULL, &buffer, scalars[i].type, scalars[i].value));
    for (size_t i = 0; i < COUNT(arrays); i++)
        OK(rmc_pack_array(NULL, &buffer, arrays[i].type, arrays[i].value, 2));
    exchange("echo", &buffer);
    assert_examples(&buffer);
    assert_hex(&buffer, "");
}

Test(cbor2, native_lists_and_dates_are_read)
{
    rmc_buffer_t buffer = {0};
    exchange("native", &buffer);
    assert_examples(&buffer);
    assert_examples(&buffer);
    assert_hex(&buffer, "");
}

Test(cbor2, random_documents_give_the_same_json_as_python)
{
    rmc_buffer_t documents = {0};
    rmc_buffer_t lines = {0};
    char *json;
    exchange("documents", &documents);
    while (rmc_unpack_json(&documents, &json) == 0) {
        OK(rmc_pack_string(&lines, json));
        free(json);
    }
    exchange("check-json", &lines);
    assert_hex(&documents, "");
    assert_hex(&lines, "");
}
