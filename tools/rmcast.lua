-- Shows rmcast's UDP packets in Wireshark and tshark: tshark -X lua_script:rmcast.lua -r FILE
-- docs/protocol.md gives the layouts. Of a sealed packet only the prefix and the counter can be read.

local rmcast = Proto("rmcast", "rmcast reliable multicast")

local MAGIC, VERSION, SEALED, PREFIX_SIZE, SEAL_SIZE = 0xb7, 1, 0x80, 12, 24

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
local MEMBER = { "incarnation", "rank", "host_index", "host_id", ADDRESS, "observer" }
local MARK = { "position", "seq" }
local PROGRESS = { "released", "consumed_seq", "refused_seq" }
local SUBSCRIBE = { "subscription", "channel_number", counted("channel") }
local OFFER = { "session", "subscription", "stream", MARK, "live_seq", "log_size", "group", "handle" }
local RELAY = { OFFER, MEMBER, "origin_stream", PROGRESS }
local RECEIVER = { "session", MEMBER, "subscription", PROGRESS }

local SUBSCRIBE_FLAGS = { observer = 0x01, replay = 0x02, owed = 0x04, self = 0x20 }
local OFFER_FLAGS = { owed = 0x04, mapped = 0x08, overrun = 0x40 }

-- In the order of their kinds, from 1.
local CONTROL_FRAMES = {
    { "SUBSCRIBE", SUBSCRIBE, SUBSCRIBE_FLAGS },
    { "UNSUBSCRIBE", { "subscription" } },
    { "RELEASE", { "session", PROGRESS }, { rejoin = 0x10, reparent = 0x40 } },
    { "MOVED", { "session", "handle" } },
    { "OFFER", OFFER, OFFER_FLAGS },
    { "END", { "session", MARK }, { rejoin = 0x10, reparent = 0x40, failed = 0x80 } },
    { "MOVE", { "session", "handle" } },
    { "CLASH", { "subscription" } },
    { "INTRODUCE", ADDRESS },
    { "SETUP_DONE", {} },
    { "BYE", {} },
    { "STATS_REQUEST", {}, { peers = 0x01 } },
    { "STATS_REPLY", { counted("piece") }, { last = 0x01 } },
    { "MEMBER", MEMBER },
    { "GONE", MEMBER },
    { "MEMBER_SUBSCRIBE", { "incarnation", SUBSCRIBE }, SUBSCRIBE_FLAGS },
    { "MEMBER_UNSUBSCRIBE", { "incarnation", "subscription" } },
    { "ATTACH", {} },
    { "DETACH", {} },
    { "SYNC", { "ticket" } },
    { "SYNCED", { "ticket", "id_sum" } },
    { "CLOSE_IDLE", {} },
    { "KEEP_OPEN", {} },
    { "RELAY", RELAY, OFFER_FLAGS },
    { "GRAFT", { RECEIVER, MARK, "live_seq" }, { owed = 0x04, overrun = 0x40 } },
    { "PRUNE", RECEIVER, { rejoin = 0x10, refused = 0x40, failed = 0x80 } },
    { "TRIM", { "session", "position" } },
    { "MISSED", { RELAY, "end_seq" }, OFFER_FLAGS },
    { "ORPHAN_QUERY", { "subscription", "stream" } },
    { "END_OF_STREAM", { "subscription", "stream", "end_seq" } },
    { "FABRIC", { counted("cause") }, { down = 0x01 } },
}

local ACK_FLAGS = { merged = 0x01, overhears = 0x02 }
local ACK = {
    "session", "received", PROGRESS, "arrivals", "number", "stamp", "delay_us", "window",
    "window_after_idle", "gap_bytes", "echoes",
    function(reader) reader:read_flags("ack.flags", ACK_FLAGS) end,
    optional("merged", { "grafts", "prunes", "laggard" }),
    repeated("gap_count", "Gap", { "gap.offset", "gap.length" }),
    function(reader) reader:note(reader.last.gap_count:le_uint() > 0 and "NAK" or "ACK") end,
}

local function read_control_frame(reader)
    reader:field("frame.number")
    local kind = reader:field("frame.kind"):uint()
    local frame = CONTROL_FRAMES[kind] or error("unknown frame", 0)
    reader.tree:set_text(frame[1])
    reader:note(frame[1])
    reader:read_flags("frame.flags", frame[3] or {})
    reader:walk(frame[2])
end

local FRAME_TYPES = { { "Acknowledgement", ACK }, { "Control frame", { read_control_frame } } }

local function read_frames(reader)
    while reader:left() > 0 do
        local frame = FRAME_TYPES[reader:take(1):uint()] or error("unknown frame", 0)
        reader:section(frame[1], frame[2])
    end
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

-- In the order of their types, from 1.
local PACKETS = {
    { "DATA",
      { "stream", "position", "number", "stamp",
        optional("acks", { repeated("ack_count", "Acknowledgement", { "token", ACK }) }),
        read_log_bytes },
      { ack_now = 0x01, bulk = 0x02, repair = 0x04, acks = 0x08, sample = 0x20 } },
    { "LINK",
      { "token", "receipt", "stamp", "echo", "port", read_frames },
      { ask = 0x01, echo = 0x02, multicast = 0x04 } },
    { "HELLO",
      { "incarnation", "rank", "token", "your_token", "age_ns", "members", "mtu", "host_id",
        "host_index", ADDRESS, counted("locator"), counted("job") },
      { linked = 0x01, tree = 0x02, multicast = 0x04, parted = 0x08, full = 0x10, observer = 0x20,
        control_only = 0x40 } },
    { "FENCE", { "token", ADDRESS }, { evicted = 0x01 } },
}

-- Fields

-- Filters may use these words as well. A field under such an alias is not shown.
local ALIASES = { frame = "notice", session = "lease", host_index = "berth", host_id = "place",
                  reparent = "handover", failed = "bereft" }

local fields, aliases, sizes, declared = {}, {}, {}, {}

local function declare(name, size, kind, ...)
    local alias = name:gsub("[%w_]+", ALIASES)
    fields[name], sizes[name] = ProtoField[kind]("rmcast." .. name, name, ...), size
    table.insert(declared, fields[name])
    if alias ~= name then
        aliases[name] = ProtoField[kind]("rmcast." .. alias, name, ...)
        table.insert(declared, aliases[name])
    end
end

local function declare_integers(size, format, names)
    for name in names:gmatch("%S+") do
        declare(name, size, "uint" .. 8 * size, format)
    end
end

local function names_of(list)
    local names = {}
    for number, item in ipairs(list) do
        names[number] = item[1]
    end
    return names
end

local function declare_flags(field, lists)
    declare_integers(1, base.HEX, field)
    for _, item in ipairs(lists) do
        for name in pairs(item[3] or {}) do
            if not fields[field .. "." .. name] then
                declare(field .. "." .. name, 1, "bool")
            end
        end
    end
end

declare_integers(1, base.DEC, "version group observer echoes ack_count")
declare_integers(2, base.DEC, "port data_port grafts prunes gap_count")
declare_integers(4, base.DEC, [[stream origin_stream number stamp echo receipt session rank host_index
    members mtu subscription channel_number arrivals delay_us window window_after_idle gap_bytes
    gap.offset gap.length frame.number]])
declare_integers(8, base.DEC, [[position seq live_seq end_seq log_size received released
    consumed_seq refused_seq age_ns ticket]])
declare_integers(4, base.HEX, "job_tag")
declare_integers(8, base.HEX, "source token your_token host_id handle laggard id_sum counter")
declare("type", 1, "uint8", base.DEC, names_of(PACKETS), SEALED - 1)
declare("sealed", 1, "bool", 8, nil, SEALED)
declare("frame.kind", 1, "uint8", base.DEC, names_of(CONTROL_FRAMES))
declare("host", 16, "ipv6")
declare("incarnation", 16, "bytes")
declare("tag", 16, "bytes")
for _, name in ipairs({ "bytes", "encrypted", "locator", "piece" }) do
    declare(name, nil, "bytes")
end
declare("job", nil, "string", base.UNICODE)
declare("channel", nil, "string", base.UNICODE)
declare("cause", nil, "string", base.UNICODE)
declare_flags("flags", PACKETS)
declare_flags("frame.flags", CONTROL_FRAMES)
declare_flags("ack.flags", { { nil, nil, ACK_FLAGS } })
rmcast.fields = declared

local malformed = ProtoExpert.new("rmcast.malformed", "Malformed packet", expert.group.MALFORMED,
                                  expert.severity.ERROR)
rmcast.experts = { malformed }

-- Reading

local function add_field(tree, name, ...)
    if aliases[name] then
        tree:add_le(aliases[name], ...):set_hidden()
    end
    return tree:add_le(fields[name], ...)
end

local Reader = {}
Reader.__index = Reader

function Reader:left()
    return self.buffer:len() - self.at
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
    if name == "job" or name == "channel" or name == "cause" then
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
        if math.floor(range:uint() / mask) % 2 == 1 then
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
    self.tree = outer:add(self.buffer(start - 1, 1), title)
    self:walk(layout)
    self.tree:set_len(self.at - start + 1)
    self.tree = outer
end

function Reader:note(text)
    table.insert(self.notes, text)
end

function Reader:read_packet()
    self:take(1)
    local version = self:field("version"):uint()
    local type_byte = self:field("type")
    self.tree:add(fields.sealed, type_byte)
    local packet = PACKETS[type_byte:uint() % SEALED]
    self:note(packet[1])
    self:read_flags("flags", packet[3])
    self:note(self.flags.repair and "repair" or nil)
    self:walk({ "source", packet[1] == "HELLO" and "job_tag" or nil })

    if version ~= VERSION then
        self:note("of version " .. version)
    elseif type_byte:uint() >= SEALED then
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
    local reader = setmetatable({ buffer = buffer, at = 0, tree = tree, last = {}, notes = {} }, Reader)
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
