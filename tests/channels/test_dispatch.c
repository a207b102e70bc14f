/* The dispatcher alone, with no node: messages and events are put in by hand. */
#include "channels/attachment.h"
#include "channels/dispatch.h"

#include <criterion/criterion.h>
#include <string.h>

enum { TAG_A = RMC_TAG_FIRST, TAG_B };

static rmc_dispatcher_t dispatcher;
static rmc_channel_t *channel;
static char calls[64]; /* a letter for each callback */

static void set_up(void)
{
    cr_assert_eq(rmc_dispatcher_init(&dispatcher), 0);
    channel = rmc_channel_create(&dispatcher, "c");
    cr_assert_not_null(channel);
    channel->settings.hold_size = channel->settings.lookback_size = RMC_MIB;
}

static void tear_down(void)
{
    rmc_channel_shut(channel);
    rmc_channel_unref(channel);
    rmc_dispatcher_fini(&dispatcher);
}

TestSuite(dispatch, .init = set_up, .fini = tear_down);

static void queued_event(char letter)
{
    calls[strlen(calls)] = letter;
}

static void queue_unexpected(rmc_tag_t tag, const char *letter)
{
    rmc_message_t message = {.data = letter, .size = 1, .tag = tag, .channel = channel};

    cr_assert_eq(rmc_pending_queue_add(&message, NULL, NULL), 0);
}

static void take(const rmc_message_t *message, void *arg)
{
    (void)arg;
    queued_event(*(const char *)message->data);
}

static void defer(const rmc_message_t *message, void *arg)
{
    (void)arg;
    cr_assert_eq(rmc_dispatch_defer(message), 0);
}

Test(dispatch, a_deferred_message_keeps_its_place_among_those_of_other_tags)
{
    queue_unexpected(TAG_A, "a");
    queue_unexpected(TAG_B, "b");
    queue_unexpected(TAG_A, "c");
    cr_assert_eq(rmc_receive_table_subscribe(channel, TAG_B, NULL, false, defer, NULL), 0);
    rmc_dispatch_run(&dispatcher);
    cr_assert(channel->paused);

    cr_assert_eq(rmc_receive_table_cancel(channel, TAG_B, NULL), 0);
    cr_assert_eq(rmc_receive_table_subscribe(channel, RMC_TAG_WILDCARD, NULL, false, take, NULL),
                 0);
    rmc_dispatch_resume(channel);
    rmc_dispatch_run(&dispatcher);
    cr_assert_str_eq(calls, "abc");
}

static void note_and_disable(char letter)
{
    cr_assert_not(dispatcher.disabled, "'%c' follows \"%s\" in a disabled node", letter, calls);
    queued_event(letter);
    dispatcher.disabled = true;
}

static void on_event(const rmc_event_t *event, void *letters)
{
    note_and_disable(((const char *)letters)[event->kind == RMC_EVENT_READY]);
}

static void on_log(rmc_log_level_t level, const char *text, void *arg)
{
    (void)text, (void)arg;
    note_and_disable(level == RMC_LOG_DEBUG ? 'L' : 'l');
}

/* Capitals are for the second event. */
Test(dispatch, an_event_waits_at_whichever_callback_finds_the_node_disabled)
{
    static const rmc_extension_t extension = {.on_event = on_event};
    rmc_attachment_t older = {.extension = extension, .state = (char[]){"yY"}};
    rmc_attachment_t newer = {.next = &older, .extension = extension, .state = (char[]){"xX"}};

    dispatcher.attachments = &newer;
    dispatcher.on_log = on_log;
    dispatcher.log_level = RMC_LOG_DEBUG;
    dispatcher.on_event = on_event;
    dispatcher.arg = (char[]){"eE"};
    rmc_dispatch_event(&dispatcher, &(rmc_event_t){.kind = RMC_EVENT_VIEW, .channel = channel});
    rmc_dispatch_event(&dispatcher, &(rmc_event_t){.kind = RMC_EVENT_READY, .channel = channel});
    while (dispatcher.disabled) {
        dispatcher.disabled = false;
        rmc_dispatch_run(&dispatcher);
    }
    cr_assert_str_eq(calls, "xyleXYLE");
}
