#include "config/table.h"

#include "channels/names.h"
#include "transports/udp/address.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <rmcast/agreed.h>
#include <string.h>

#define MS UINT64_C(1000000)
#define HOUR (3600000 * MS)
#define GIB (UINT64_C(1) << 30)
#define TIB (UINT64_C(1) << 40)

#define FIELD(type, field) .offset = offsetof(type, field), .width = sizeof(((type *)0)->field)
#define NODE(field) FIELD(rmc_config_t, field)
#define UDP(field) FIELD(rmc_udp_settings_t, field)
#define CHANNEL(field) FIELD(rmc_channel_settings_t, field)

#define QUANTITY(of, low, high) RMC_SETTING_QUANTITY, .measure = &(of), .min = (low), .max = (high)
#define COUNT(low, high) QUANTITY(rmc_counts, low, high)
#define SIZE(low, high) QUANTITY(rmc_sizes, low, high)
#define TIME(low, high) QUANTITY(rmc_times, low, high)

static const char *problem_with_name(const char *name)
{
    return rmc_name_is_valid(name) ? NULL
                                   : "must be 1 to 255 bytes of UTF-8 with no control characters";
}

/* A stray space would silently put the node in a job of its own. */
static const char *problem_with_job(const char *name)
{
    if (rmc_name_is_valid(name) && (name[0] == ' ' || name[strlen(name) - 1] == ' '))
        return "has a space at its start or end";
    return problem_with_name(name);
}

const char *rmc_problem_with_channel(const char *name)
{
    if (rmc_name_is_valid(name) && rmc_channel_name_number(name, &(uint32_t){0}) != 0)
        return "is reserved or out of range (a program's channels are 10 to 4294967295)";
    return problem_with_name(name);
}

static const char *problem_with_path(const char *path)
{
    return *path != '\0' ? NULL : "is not a path";
}

static const char *problem_with_interface(const char *name)
{
    if (rmc_subnet_parse(name, &(rmc_subnet_t){0}) ||
        rmc_address_parse_zoned(name, &(rmc_address_t){0}) != NULL ||
        (rmc_name_is_valid(name) && strlen(name) < IF_NAMESIZE && strpbrk(name, " /") == NULL))
        return NULL;
    return "is not an interface name such as \"eth0\", or a subnet such as \"10.1.0.0/16\"";
}

static const char *problem_with_group(const char *address)
{
    struct in_addr v4;
    struct in6_addr v6;
    if (inet_pton(AF_INET, address, &v4) == 1 && IN_MULTICAST(ntohl(v4.s_addr)))
        return IN_MULTICAST(ntohl(v4.s_addr) + 16)
                   ? NULL
                   : "leaves no room for the 16 multicast addresses after it";
    if (inet_pton(AF_INET6, address, &v6) == 1 && IN6_IS_ADDR_MULTICAST(&v6))
        return NULL;
    return "is not a multicast address (224.0.0.0/4 or ff00::/8)";
}

static const rmc_choice_t transports[] = {
    {"shm", RMC_USE_SHM}, {"udp", RMC_USE_UDP}, {"fabric", RMC_USE_FABRIC}, {0}};

static const rmc_choice_t securities[] = {{"none", RMC_SECURITY_NONE}, {0}};

static const rmc_choice_t bootstraps[] = {
    {"none", RMC_BOOTSTRAP_NONE}, {"launcher", RMC_BOOTSTRAP_LAUNCHER}, {0}};

static const rmc_choice_t multicast_modes[] = {
    {"auto", RMC_MULTICAST_AUTO}, {"off", RMC_MULTICAST_OFF}, {0}};

static const rmc_choice_t topologies[] = {
    {"auto", RMC_TOPOLOGY_AUTO}, {"mesh", RMC_TOPOLOGY_MESH}, {"tree", RMC_TOPOLOGY_TREE}, {0}};

static const rmc_choice_t orders[] = {
    {"sender", RMC_ORDER_SENDER}, {"agreed", RMC_ORDER_AGREED}, {0}};

static const rmc_choice_t deliveries[] = {
    {"all", RMC_DELIVER_ALL}, {"latest", RMC_DELIVER_LATEST}, {0}};

static const rmc_setting_t group_table[] = {
    {"input", RMC_SETTING_CHANNEL, NODE(group_input), .problem_with = rmc_problem_with_channel,
     .help = "The channel that the name INPUT stands for."},
    {"output", RMC_SETTING_CHANNEL, NODE(group_output), .problem_with = rmc_problem_with_channel,
     .help = "The channel that the name OUTPUT stands for."},
    {0},
};

static const rmc_setting_t shm_table[] = {
    {"path", RMC_SETTING_TEXT, FIELD(rmc_shm_settings_t, path), .problem_with = problem_with_path,
     .help = "A folder in which nodes meet, across containers. The path is relative to this file. "
             "By default they meet within a network namespace, and make no file."},
    {"users", RMC_SETTING_USERS, .initial = "[]",
     .help = "Other users whose nodes may join on this host. Each must list the other."},
    {0},
};

static const rmc_setting_t udp_table[] = {
    {"interface", RMC_SETTING_TEXTS, UDP(interfaces), .initial = "\"auto\"", .word = "auto",
     .max = RMC_NETWORKS_MAX, .problem_with = problem_with_interface,
     .help = "The network interface: its name, or a subnet or address that it is on. A list gives "
             "redundant networks, in order of preference. By default, the one on the route to the "
             "hosts."},
    {"group", RMC_SETTING_TEXT, UDP(group), .initial = "\"auto\"", .word = "auto",
     .problem_with = problem_with_group,
     .help = "The first of 17 multicast addresses. By default, derived from the job's name."},
    {"port", COUNT(1, 65000), UDP(port), .initial = "\"auto\"", .word = "auto",
     .help = "The port that a host's nodes share. Each also takes two of the ports above it. "
             "By default 7470, or a random one if the key comes through a launcher."},
    {"ttl", COUNT(1, 255), UDP(ttl), .initial = "1",
     .help = "The hop limit of multicast packets. 1 keeps them on the subnet."},
    {"mtu", COUNT(576, 65535), UDP(mtu), .initial = "\"auto\"", .word = "auto",
     .help = "The largest IP packet, in bytes. By default, the interface's."},
    {"receive_buffer", SIZE(4096, GIB), UDP(receive_buffer), .initial = "\"4 MiB\"",
     .help = "The socket buffer to ask the kernel for."},
    {"multicast", RMC_SETTING_CHOICE, UDP(multicast), .initial = "\"auto\"",
     .choices = multicast_modes, .help = "Whether to use IP multicast."},
    {"offload", RMC_SETTING_FLAG, UDP(offload), .initial = "true",
     .help = "Use GSO and GRO where the kernel has them."},
    {0},
};

static const rmc_setting_t fabric_table[] = {
    {"provider", RMC_SETTING_TEXT, FIELD(rmc_fabric_settings_t, provider), .initial = "\"auto\"",
     .word = "auto", .problem_with = problem_with_name,
     .help = "The libfabric provider. By default, the best that is available."},
    {0},
};

/* `number` comes first, so that the rest of the table serves for channel_defaults. */
const rmc_setting_t rmc_channel_table[] = {
    {"number", COUNT(1, UINT32_MAX), CHANNEL(number), .initial = "\"none\"", .word = "none",
     .help = "The channel's number: 10 or more, or a well-known channel's own."},
    {"order", RMC_SETTING_CHOICE, CHANNEL(order), .initial = "\"sender\"", .choices = orders,
     .help = "Each sender's own order, or one agreed order of all messages for all members."},
    {"delivery", RMC_SETTING_CHOICE, CHANNEL(delivery), .initial = "\"all\"", .choices = deliveries,
     .help = "Every message, or only each sender's newest for each tag."},
    {"self_delivery", RMC_SETTING_FLAG, CHANNEL(self_delivery), .initial = "false",
     .help = "The node hears its own messages."},
    {"observer", RMC_SETTING_FLAG, CHANNEL(observer), .initial = "false",
     .help = "Never slow a sender or count as a receiver; get loss events instead."},
    {"replay", RMC_SETTING_FLAG, CHANNEL(replay), .initial = "false",
     .help = "Begin with each sender's history."},
    {"log_size", SIZE(RMC_LOG_SIZE_MIN, RMC_LOG_SIZE_MAX), CHANNEL(log_size),
     .initial = "\"4 MiB\"", .power_of_two = true,
     .help = "How far a sender may be ahead of its slowest receiver. A power of two."},
    {"history_size", SIZE(0, RMC_LOG_SIZE_MAX / 4), CHANNEL(history_size), .initial = "0",
     .help = "How much of the log is kept for replay. At most a quarter of log_size."},
    {"send_queue_size", SIZE(0, TIB), CHANNEL(send_queue_size), .initial = "0",
     .help = "Room for sent messages that wait while the log is full."},
    {"hold_size", SIZE(1, TIB), CHANNEL(hold_size), .initial = "\"4 MiB\"",
     .help = "Room for wanted messages between one-shot receives."},
    {"lookback_size", SIZE(0, TIB), CHANNEL(lookback_size), .initial = "\"1 MiB\"",
     .help = "Room for messages whose tag nobody has asked for."},
    {"stall_after", TIME(MS, 24 * HOUR), CHANNEL(stall_after_ns), .initial = "\"1s\"",
     .help = "Name a receiver that holds the sender up for this long."},
    {"evict_after", TIME(MS, 24 * HOUR), CHANNEL(evict_after_ns), .initial = "\"never\"",
     .word = "never", .help = "Go on without such a receiver after this long."},
    {"expect", RMC_SETTING_RANKS, CHANNEL(expect), .initial = "[]",
     .help = "Keep the log from its start until these ranks have joined."},
    {"voters", RMC_SETTING_RANKS, CHANNEL(voters), .max = RMC_VOTERS_MAX, .initial = "[]",
     .help = "On an agreed channel these ranks vote, 15 at most, and other members follow. "
             "By default the first five members vote."},
    {0},
};

const rmc_setting_t rmc_settings[] = {
    {"$schema", RMC_SETTING_NOTE, .help = "Where an editor finds rmcast.schema.json."},
    {"job", RMC_SETTING_TEXT, NODE(job), .initial = "\"" RMC_JOB_DEFAULT "\"",
     .problem_with = problem_with_job, .help = "Only nodes of the same job hear each other."},
    {"rank", COUNT(0, RMC_RANK_AUTO - 1), NODE(rank), .initial = "\"none\"", .word = "none",
     .word_value = RMC_RANK_NONE, .help = "This node's rank, below size. A guest has none."},
    {"size", COUNT(1, RMC_RANK_AUTO), NODE(size), .initial = "\"unknown\"", .word = "unknown",
     .help = "How many ranks the job starts with. A running job's size prevails."},
    {"bootstrap", RMC_SETTING_CHOICE, NODE(bootstrap), .initial = "\"none\"", .choices = bootstraps,
     .help = "Whom to ask for the job, rank, size, hosts and key."},
    {"bootstrap_timeout", TIME(MS, 24 * HOUR), NODE(bootstrap_timeout_ns), .initial = "\"5min\"",
     .help = "How long to wait for the launcher's other ranks."},
    {"hosts", RMC_SETTING_HOSTS, .initial = "[]",
     .help = "Where to look for the job first. Nodes on other hosts may join too."},
    {"transports", RMC_SETTING_CHOICES, NODE(transports), .choices = transports,
     .help = "By default shm; udp too if hosts, key_file, security, a launcher or a udp section is "
             "given; and all three with a fabric section."},
    {"security", RMC_SETTING_CHOICE, NODE(security), .choices = securities,
     .help = "Stands in place of a key. It accepts that anyone on the network can read and forge "
             "messages."},
    {"key_file", RMC_SETTING_TEXTS, NODE(key_files), .max = RMC_KEYS_MAX,
     .problem_with = problem_with_path,
     .help = "The job's key, as rmcast keygen writes it. Of a list, the first seals and each "
             "opens. Paths are relative to this file."},
    {"standby", RMC_SETTING_FLAG, NODE(standby), .initial = "true",
     .help = "Run the thread that sends, repairs and answers while the program is busy."},
    {"observer", RMC_SETTING_FLAG, NODE(observer), .initial = "false",
     .help = "The node only watches: it is a guest, cannot send, and observes each channel that it "
             "opens. Other nodes raise no event about it, and do not list it."},
    {"spin", TIME(0, 1000 * MS), NODE(spin_ns), .initial = "\"50us\"",
     .help =
         "While answers come this fast, a wait or an event_base polls for them before it sleeps."},
    {"dead_after", TIME(100 * MS, HOUR), NODE(dead_after_ns), .initial = "\"10s\"",
     .help = "A member that answers by no route for this long has failed."},
    {"max_message_size", SIZE(1, TIB), NODE(max_message_size), .initial = "\"1 GiB\"",
     .help = "The largest message to send or receive."},
    {"stream_memory", SIZE(RMC_LOG_SIZE_MIN, TIB), NODE(stream_memory), .initial = "\"auto\"",
     .word = "auto",
     .help = "The budget for the backlogs of all streams that the node sends, receives or relays. "
             "By default 256 MiB, or four times a stream's log_size if that is more."},
    {"max_channels", COUNT(1, RMC_CONFIG_MAX_CHANNELS), NODE(max_channels), .initial = "16384",
     .help = "The most channels open at once."},
    {"max_peers", COUNT(1, 262144), NODE(max_peers), .initial = "16384",
     .help = "The most other nodes known at once, observers included."},
    {"topology", RMC_SETTING_CHOICE, NODE(topology), .initial = "\"auto\"", .choices = topologies,
     .help = "How streams fan out: mesh without relays, tree always with them, and auto with them "
             "above 16 nodes, or above 8 if hosts run several."},
    {"group", RMC_SETTING_SECTION, .section = group_table, .help = "The node's group channels."},
    {"shm", RMC_SETTING_SECTION, NODE(shm), .section = shm_table, .help = "The shm transport."},
    {"udp", RMC_SETTING_SECTION, NODE(udp), .section = udp_table, .help = "The udp transport."},
    {"fabric", RMC_SETTING_SECTION, NODE(fabric), .section = fabric_table,
     .help = "The fabric transport."},
    {"channel_defaults", RMC_SETTING_SECTION, NODE(channel_defaults),
     .section = rmc_channel_table + 1, .help = "Settings for every channel."},
    {"channels", RMC_SETTING_CHANNELS, .section = rmc_channel_table,
     .help = "Settings by channel name, laid over channel_defaults."},
    {0},
};

const rmc_setting_t *rmc_setting_find(const rmc_setting_t *section, const char *key)
{
    for (; section->key != NULL; section++)
        if (strcmp(section->key, key) == 0)
            return section;
    return NULL;
}
