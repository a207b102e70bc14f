"""Buffers that C packs and Python unpacks, and the reverse."""

import os
import subprocess
from array import array
from datetime import datetime, timezone

import rmcast
from rmcast._native import ffi, lib
from support import BUILD, PATIENCE, JobTest

NAME = rmcast.Name("job", None, bytes(range(16)))
MOMENT = datetime(2024, 2, 29, 12, 0, 0, 250000, timezone.utc)
VALUES = [-7, 2**64 - 1, 1.5, "nœud", None, b"\0\xff", array("h", [-1, 2]), array("d", [0.1]), NAME,
          rmcast.KeyValue("load", "int16", -2), MOMENT]


class Dss(JobTest):
    def test_python_unpacks_what_c_packs(self):
        buffer = ffi.gc(ffi.new("rmc_buffer_t *"), lib.rmc_buffer_fini)
        job, key = ffi.new("char[]", b"job"), ffi.new("char[]", b"load")
        load = ffi.new("int16_t *", -2)
        results = [
            lib.rmc_pack(ffi.NULL, buffer, lib.RMC_TYPE_INT32, ffi.new("int32_t *", -7)),
            lib.rmc_pack(ffi.NULL, buffer, lib.RMC_TYPE_UINT64, ffi.new("uint64_t *", 2**64 - 1)),
            lib.rmc_pack(ffi.NULL, buffer, lib.RMC_TYPE_FLOAT, ffi.new("float *", 1.5)),
            lib.rmc_pack_string(buffer, "nœud".encode()),
            lib.rmc_pack_string(buffer, ffi.NULL),
            lib.rmc_pack_bytes(buffer, b"\0\xff", 2),
            lib.rmc_pack_array(ffi.NULL, buffer, lib.RMC_TYPE_INT16,
                               ffi.new("int16_t[]", [-1, 2]), 2),
            lib.rmc_pack_array(ffi.NULL, buffer, lib.RMC_TYPE_DOUBLE,
                               ffi.new("double[]", [0.1]), 1),
            lib.rmc_pack_name(buffer, [[job, lib.RMC_RANK_NONE, [list(range(16))]]]),
            lib.rmc_pack_keyval(ffi.NULL, buffer, [[key, lib.RMC_TYPE_INT16, load]]),
            lib.rmc_pack(ffi.NULL, buffer, lib.RMC_TYPE_TIME,
                         ffi.new("int64_t[]", [int(MOMENT.timestamp()), 250000000])),
        ]
        self.assertEqual(results, [0] * len(VALUES))
        self.assertEqual(rmcast.unpack(ffi.buffer(buffer.data, buffer.size)[:]), VALUES)

    def test_c_unpacks_what_python_packs(self):
        packed, buffer = rmcast.pack(*VALUES), ffi.new("rmc_buffer_t *")
        lib.rmc_buffer_view(buffer, packed, len(packed))
        lines = []
        kinds = "INT32 UINT64 FLOAT STRING STRING BYTES INT16[] DOUBLE[] NAME KEYVAL TIME"
        for kind in kinds.split():
            code, value = getattr(lib, f"RMC_TYPE_{kind.strip('[]')}"), ffi.new("uint64_t[8]")
            self.assertEqual(
                lib.rmc_unpack_array(ffi.NULL, buffer, code, value, ffi.new("size_t *", 2))
                if kind.endswith("[]") else lib.rmc_unpack(ffi.NULL, buffer, code, value), 0, kind)
            again = ffi.gc(ffi.new("rmc_buffer_t *"), lib.rmc_buffer_fini)
            lib.rmc_pack(ffi.NULL, again, code, value)
            lines += rmcast.unpack(ffi.buffer(again.data, again.size)[:])
            lib.rmc_release(ffi.NULL, code, value, 1)
        self.assertEqual(lines, [each[0] if isinstance(each, array) else each for each in VALUES])

    def test_damaged_buffers_are_refused(self):
        for data in rmcast.pack("text")[:-1], b"\x1c", b"\xd8\x4d\x41x", b"\x81" * 100000:
            self.assertRaises(ValueError, rmcast.unpack, data)
        self.assertRaisesRegex(TypeError, "object", rmcast.pack, object())

    def run_example(self, rank):
        job = {"RMCAST_JOB": self.job, "RMCAST_RANK": str(rank), "RMCAST_SIZE": "2"}
        return subprocess.Popen([f"{BUILD}/examples/libevent_loop"], env={**os.environ, **job},
                                stdout=subprocess.PIPE, text=True)

    def test_a_c_program_sends_to_python(self):
        channel = self.start(0).open("HEARTBEAT", send=False)
        with self.run_example(1) as sender:
            beats = [channel.recv(timeout=PATIENCE).objects for _ in range(3)]
            while sender.poll() is None:
                channel.node.progress(0.01)
        self.assertEqual((beats, sender.returncode), ([[1], [2], [3]], 0))

    def test_python_sends_to_a_c_program(self):
        channel = self.start(1).open("HEARTBEAT", receive=False, expect=[0])
        for beat in 5, 6, 7:
            channel.send_objects(beat, tag=lib.RMC_TAG_HEARTBEAT)
        with self.run_example(0) as receiver:
            output = receiver.communicate(timeout=PATIENCE)[0]
        self.assertEqual(output, "rank 1: beat 5\nrank 1: beat 6\nrank 1: beat 7\n")
