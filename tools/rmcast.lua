-- Shows rmcast's UDP packets in Wireshark and tshark: tshark -X lua_script:rmcast.lua -r FILE
-- docs/protocol.md gives the layouts. Of a sealed packet only the prefix, a DATA header and the
-- counter can be read.

local rmcast = Proto("rmcast", "rmcast reliable multicast")

local MAGIC, VERSION, SEALED, PREFIX_SIZE, SEAL_SIZE = 0xb7, 2, 0x80, 12, 24

-- A layout is a list of field names, of other layouts, and of functions that take the reader.

local function optional(flag, layout)
    return function(reader) reader:walk(reader.flags[flag] and layout or {}) end
end

local function repeated(count, title, layout)
    return function(reader)
        for _ = 1, reader:field(count):le_uint() do
            reader:section(title, layout)
        end
    end
end

local function counted(name)
    return function(reader) reader:field(name, reader:take(1):uint()) end
end

local ADDRESS = { "host", "port", "data_port" }
local MEMBER = { "incarnation", "rank", "host_id", ADDRESS, "observer", "newest_version" }
local ALTERNATES = repeated("alternate_count", "Alternate", { "host" })
local MARK = { "position", "seq" }
local PROGRESS = { "released", "consumed_seq", "refused_seq" }
local VIEW = { "view", "term" }
local OFFER = { "session", "subscription", "stream", MARK, "live_seq", "term", "log_size", "group", "handle",
                optional("mapped", { "ring_size" }) }
local RELAY = { OFFER, MEMBER, "origin_stream", PROGRESS }
local RECEIVER = { "session", MEMBER, "subscription", PROGRESS }

local OFFER_FLAGS = { owed = 0x04, mapped = 0x08, overrun = 0x40 }

local function view_frame(name, layout, flags)
    flags = flags or {}
    flags.contested = 0x80
    return { name, { VIEW, layout }, flags }
end

-- By kind.
local CONTROL_FRAMES = {
    [1] = { "BYE", {} },
    [2] = { "CLOSE_IDLE", {} },
    [3] = { "KEEP_OPEN", {} },
    [4] = { "FABRIC", { counted("cause") }, { down = 0x01 } },
    [5] = { "STATS_REQUEST", {}, { peers = 0x01 } },
    [6] = { "STATS_REPLY", { counted("piece") }, { last = 0x01 } },
    [7] = { "TIMED", { "number", "size", counted("piece") } },

    [16] = view_frame("JOIN", { MEMBER, "size", counted("host_name"), ALTERNATES },
                      { down = 0x01, rejoin = 0x10 }),
    [17] = view_frame("GONE", { MEMBER, "how" }),
    [18] = view_frame("SUBSCRIBE",
                      { "incarnation", "subscription", "channel_number", counted("channel"),
                        optional("note", { "note_version", "note" }) },
                      { observer = 0x01, replay = 0x02, latest = 0x08, note = 0x10, self = 0x20,
                        overrun = 0x40 }),
    [19] = view_frame("UNSUBSCRIBE", { "incarnation", "subscription" }),
    [20] = view_frame("UNREACHABLE", { "incarnation", "silence_us" }, { down = 0x01 }),
    [21] = view_frame("REACHABLE", { "incarnation", "silence_us" }),
    [22] = view_frame("GROW", { "size" }),
    [23] = view_frame("RETIRE", { "rank" }),
    [24] = view_frame("ROOT", { "incarnation", "new_term" }),
    [25] = view_frame("RIVAL", MEMBER),
    [26] = view_frame("COPY_BEGIN", { "attachment" }),
    [27] = view_frame("COPY_END", { "incarnation", "size" }),
    [28] = view_frame("ADDRESS", { MEMBER, ALTERNATES }),
    [29] = view_frame("CHANNEL", {
        "record.channel", "record.epoch", "record.generation", "record.revision", "record.member_count",
        "record.size_setting", "record.voters_setting", "record.closed", "record.ended", "record.flags",
        repeated("voter_count", "Voter", { "voter.id", "voter.join_id", "voter.address" }) }),

    [48] = { "RELEASE", { "session", PROGRESS }, { rejoin = 0x10, no_ring = 0x20, reparent = 0x40 } },
    [49] = { "MOVED", { "session", "handle" } },
    [50] = { "OFFER", OFFER, OFFER_FLAGS },
    [51] = { "END", { "session", MARK }, { rejoin = 0x10, reparent = 0x40, failed = 0x80 } },
    [52] = { "MOVE", { "session", "handle", "ring_size" } },
    [53] = { "CLASH", { "subscription" }, { latest = 0x08 } },
    [54] = { "RELAY", RELAY, OFFER_FLAGS },
    [55] = { "GRAFT", { RECEIVER, MARK, "live_seq", "term" }, { overrun = 0x40 } },
    [56] = { "PRUNE", RECEIVER, { rejoin = 0x10, no_ring = 0x20, refused = 0x40, failed = 0x80 } },
    [57] = { "TRIM", { "session", "position" } },
    [58] = { "MISSED", { RELAY, "end_seq" }, OFFER_FLAGS },
    [59] = { "ORPHAN_QUERY", { "subscription", "stream" } },
    [60] = { "END_OF_STREAM", { "subscription", "stream", "end_seq" } },
    [61] = { "NO_RING", { "session" } },
}

local ACK_FLAGS = { merged = 0x01, overhears = 0x02, limited = 0x04 }
local ACK = {
    "session", "received", PROGRESS, "arrivals", "number", "stamp", "delay_us", "window",
    "window_after_idle", "gap_bytes", "echoes",
    function(reader) reader:read_flags("ack.flags", ACK_FLAGS) end,
    optional("merged", { "grafts", "prunes", "laggard" }),
    optional("limited", { "room" }),
    repeated("gap_count", "Gap", { "gap.offset", "gap.length" }),
    function(reader) reader:note(reader.last.gap_count:le_uint() > 0 and "NAK" or "ACK") end,
}

local STATUS_FLAGS = {
    child = 0x0001, ahead = 0x0002, waiting = 0x0004, placed = 0x0008, parent = 0x0010,
    crowded = 0x0020, majority = 0x0040, partial = 0x0080, roll_call = 0x0100, doubt = 0x0200,
    contested = 0x0400, searching = 0x0800, disputed = 0x1000, yielded = 0x2000,
}
local STATUS = {
    function(reader) reader:read_flags("status.flags", STATUS_FLAGS) end,
    "root_role", "depth", "root", "weight", "lease_us", "term", "view", "attachment", "below", "stable",
    function(reader) reader:note("STATUS") end,
}

local function read_control_frame(reader)
    reader:field("frame.number")
    local kind = reader:field("frame.kind"):uint()
    local frame = CONTROL_FRAMES[kind] or { "[unknown kind " .. kind .. "]", {} }
    reader.tree:set_text(frame[1])
    reader:note(frame[1])
    reader:read_flags("frame.flags", frame[3] or {})
    reader:walk(frame[2])
end

local function read_log_bytes(reader)
    local size = reader:left()
    if size > 0 then
        reader:field("bytes", size)
    end
    reader:note(("stream=%d position=%s"):format(reader.last.stream:le_uint(),
                                                 tostring(reader.last.position:le_uint64())))
    reader:note(size > 0 and "size=" .. size or "probe")
end

local DATA_FLAGS = { ack_now = 0x01, bulk = 0x02, repair = 0x04, acks = 0x08, sample = 0x20,
                     trim = 0x40, quiet = 0x80 }
local DATA_HEADER = { "stream", "position", "number", "stamp", optional("trim", { "trim_position" }) }
local DATA = {
    DATA_HEADER,
    optional("acks", { repeated("ack_count", "Acknowledgement", { "token", ACK }) }), read_log_bytes,
}

local function read_padding(reader)
    reader:field("padding", reader:left())
end

-- In the order of their types, from 1.
local FRAME_TYPES = {
    { "ACK", ACK }, { "CONTROL", { read_control_frame } }, { "STATUS", STATUS },
    { "DATA", { function(reader) reader:read_flags("flags", DATA_FLAGS) end, DATA } },
}

local function read_frame(reader)
    local number = reader:field("frame.type"):uint()
    local length = reader:field("frame.length"):le_uint()
    local frame = FRAME_TYPES[number] or { "[unknown type " .. number .. "]", {} }
    reader.tree:set_text(frame[1])
    reader:note(not FRAME_TYPES[number] and frame[1] or nil)
    reader:within(length, frame[2])
end

local function read_frames(reader)
    while reader:left() > 0 do
        reader:section("Frame", { read_frame })
    end
end

local function read_bundled_frames(reader)
    while reader:left() > 0 and reader.buffer(reader.at, 1):uint() ~= 0 do
        reader:section("Frame", { read_frame })
    end
    reader:field("padding", reader:left())
end

local function read_records(reader)
    reader:field("records", reader:left())
end

local function read_inner_packet(reader)
    if reader.detoured then
        error("detour inside a detour", 0)
    end
    reader.detoured = true
    reader:section("Packet inside", { reader.read_packet })
end

-- In the order of their types, from 1.
local PACKETS = {
    { "DATA", DATA, DATA_FLAGS },
    { "LINK",
      { "token", "receipt", "stamp", "echo", "port", read_frames },
      { ask = 0x01, echo = 0x02, multicast = 0x04, trial = 0x08 } },
    { "HELLO",
      { "incarnation", "rank", "token", "your_token", "age_ns", "newest_version", "mtu", "host_id",
        ADDRESS, counted("locator"), counted("job"), ALTERNATES, "your_host", "path", "your_path",
        "host_entry", "claim" },
      { linked = 0x01, found = 0x02, multicast = 0x04, full = 0x10, observer = 0x20,
        control_only = 0x40 } },
    { "FENCE", { "token", ADDRESS }, {} },
    { "DETOUR", { "target", ADDRESS, read_inner_packet }, { forwarded = 0x01, data = 0x02 } },
    { "BUNDLE", { "token", read_bundled_frames }, {} },
    { "SIZE_PROBE", { read_padding }, {} },
    { "VALUES",
      { "subscription", "from", "session", "position", "pass", "ack_session", "ack_position", "ack_pass",
        read_records },
      { ack = 0x01, gap = 0x02, ask = 0x04, ask_now = 0x08, downward = 0x10, busy = 0x20 } },
}

-- Fields

local fields, sizes, declared = {}, {}, {}

local function declare(name, size, kind, ...)
    fields[name], sizes[name] = ProtoField[kind]("rmcast." .. name, name, ...), size
    table.insert(declared, fields[name])
end

local function declare_integers(size, format, names)
    for name in names:gmatch("%S+") do
        declare(name, size, "uint" .. 8 * size, format)
    end
end

local function names_of(list)
    local names = {}
    for number, item in pairs(list) do
        names[number] = item[1]
    end
    return names
end

local function declare_flags(field, size, lists)
    declare_integers(size, base.HEX, field)
    for _, item in pairs(lists) do
        for name in pairs(item[3] or {}) do
            if not fields[field .. "." .. name] then
                declare(field .. "." .. name, size, "bool")
            end
        end
    end
end

declare_integers(1, base.DEC, [[version newest_version group observer echoes ack_count root_role depth
    alternate_count path your_path voter_count pass ack_pass]])
declare_integers(2, base.DEC, "port data_port grafts prunes gap_count frame.length")
declare_integers(4, base.DEC, [[stream origin_stream number stamp echo receipt session rank
    mtu subscription channel_number arrivals delay_us window window_after_idle gap_bytes gap.offset
    gap.length frame.number size silence_us attachment weight lease_us below room ring_size
    host_entry claim ack_session]])
declare_integers(8, base.HEX, "from")
declare("records", nil, "bytes")
declare_integers(8, base.DEC, [[ack_position position seq live_seq end_seq log_size received released
    consumed_seq refused_seq age_ns view stable trim_position]])
declare_integers(4, base.DEC, "note_version record.generation record.revision record.member_count")
declare_integers(1, base.HEX, "record.flags")
declare_integers(2, base.HEX, "record.closed record.ended")
declare_integers(4, base.HEX, "job_tag record.size_setting record.voters_setting voter.join_id voter.address")
declare_integers(8, base.HEX, "record.channel record.epoch voter.id")
declare("note", 40, "bytes")
declare_integers(8, base.HEX, [[source target token your_token host_id handle laggard counter root
    term new_term]])
declare("type", 1, "uint8", base.DEC, names_of(PACKETS), SEALED - 1)
declare("sealed", 1, "bool", 8, nil, SEALED)
declare("how", 1, "uint8", base.DEC, { [0] = "left", "died", "silent", "reset" })
declare("frame.type", 1, "uint8", base.DEC, names_of(FRAME_TYPES))
declare("frame.kind", 1, "uint8", base.DEC, names_of(CONTROL_FRAMES))
declare("host", 16, "ipv6")
declare("your_host", 16, "ipv6")
declare("incarnation", 16, "bytes")
declare("tag", 16, "bytes")
for _, name in ipairs({ "bytes", "encrypted", "locator", "padding", "piece", "skipped" }) do
    declare(name, nil, "bytes")
end
local TEXTS = { job = true, channel = true, cause = true, host_name = true }
for name in pairs(TEXTS) do
    declare(name, nil, "string", base.UNICODE)
end
declare_flags("flags", 1, PACKETS)
declare_flags("frame.flags", 1, CONTROL_FRAMES)
declare_flags("ack.flags", 1, { { nil, nil, ACK_FLAGS } })
declare_flags("status.flags", 2, { { nil, nil, STATUS_FLAGS } })
rmcast.fields = declared

local malformed = ProtoExpert.new("rmcast.malformed", "Malformed packet", expert.group.MALFORMED,
                                  expert.severity.ERROR)
rmcast.experts = { malformed }

-- Reading

local function add_field(tree, name, ...)
    return tree:add_le(fields[name], ...)
end

local Reader = {}
Reader.__index = Reader

function Reader:left()
    return self.limit - self.at
end

function Reader:take(size)
    if size < 0 or size > self:left() then
        error("cut short", 0)
    end
    self.at = self.at + size
    return size > 0 and self.buffer(self.at - size, size) or nil
end

function Reader:field(name, size)
    local range = self:take(size or sizes[name])
    if TEXTS[name] then
        self.tree:add(fields[name], range or self.buffer(0, 0), range and range:string(ENC_UTF_8) or "")
    elseif range then
        self.item = add_field(self.tree, name, range)
    end
    self.last[name] = range
    return range
end

function Reader:read_flags(field, masks)
    local range, names = self:field(field), {}
    self.flags = {}
    for name, mask in pairs(masks) do
        if math.floor(range:le_uint() / mask) % 2 == 1 then
            self.flags[name] = true
            table.insert(names, name)
        end
    end
    table.sort(names)
    for _, name in ipairs(names) do
        add_field(self.item, field .. "." .. name, range, true)
    end
end

function Reader:walk(layout)
    for _, step in ipairs(layout) do
        if type(step) == "string" then
            self:field(step)
        elseif type(step) == "table" then
            self:walk(step)
        else
            step(self)
        end
    end
end

function Reader:section(title, layout)
    local outer, start = self.tree, self.at
    self.tree = outer:add(self:take(1), title)
    self.at = start
    self:walk(layout)
    self.tree:set_len(self.at - start)
    self.tree = outer
end

-- Reads the next `size` bytes, and skips those that the layout does not cover.
function Reader:within(size, layout)
    local outer = self.limit
    if size > self:left() then
        error("cut short", 0)
    end
    self.limit = self.at + size
    self:walk(layout)
    self:field("skipped", self:left())
    self.limit = outer
end

function Reader:note(text)
    table.insert(self.notes, text)
end

function Reader:read_packet()
    local magic = self:take(1):uint()
    local version = self:field("version"):uint()
    local type_byte = self:field("type")
    self.tree:add(fields.sealed, type_byte)
    local packet = magic == MAGIC and PACKETS[type_byte:uint() % SEALED] or error("unknown packet", 0)
    self:note(packet[1])
    self:read_flags("flags", packet[3])
    self:note(self.flags.repair and "repair" or nil)
    self:walk({ "source", packet[1] == "HELLO" and "job_tag" or nil })

    if version ~= VERSION then
        self:note("of version " .. version)
    elseif type_byte:uint() >= SEALED then
        self:walk(packet[1] == "DATA" and DATA_HEADER or {})
        self:note("sealed")
        self:field("encrypted", self:left() - SEAL_SIZE)
        self:walk({ "counter", "tag" })
    else
        self:walk(packet[2])
    end
end

local function dissect(buffer, info, root)
    if buffer:len() < PREFIX_SIZE or buffer(0, 1):uint() ~= MAGIC or
        not PACKETS[buffer(2, 1):uint() % SEALED] then
        return false
    end
    local tree = root:add(rmcast, buffer())
    local reader = setmetatable(
        { buffer = buffer, at = 0, limit = buffer:len(), tree = tree, last = {}, notes = {} }, Reader)
    local whole, fault = pcall(reader.read_packet, reader)
    if not whole then
        tree:add_proto_expert_info(malformed, fault)
        reader:note("[" .. fault .. "]")
    end
    info.cols.protocol = "rmcast"
    info.cols.info = table.concat(reader.notes, " ")
    return true
end

function rmcast.dissector(buffer, info, root)
    return dissect(buffer, info, root) and buffer:len() or 0
end

-- Nodes use many ports, so packets are known by their prefix.
rmcast:register_heuristic("udp", dissect)
DissectorTable.get("udp.port"):add(7470, rmcast)
