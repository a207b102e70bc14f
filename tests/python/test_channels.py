import os
import signal
import subprocess
import sys
from array import array

import rmcast
from support import PATIENCE, JobTest

SMALL_LOG = 16384


class Channels(JobTest):
    def test_messages_of_each_size_and_type_arrive_with_their_fields(self):
        out, into = self.connect()
        payloads = [b"", b"x" * 8192, os.urandom(8193), bytearray(b"mutable"),
                    memoryview(array("i", [1, 2])), os.urandom(1 << 20)]
        for tag, payload in enumerate(payloads, 100):
            out.send(payload, tag)
        messages = [into.recv(timeout=PATIENCE) for _ in payloads]
        self.assertEqual([(m.data, m.tag, m.seq) for m in messages],
                         [(bytes(p), 100 + i, i) for i, p in enumerate(payloads)])
        self.assertEqual(messages[0].sender, out.node.name)
        out.drain(PATIENCE)

    def test_receives_match_by_tag_and_sender(self):
        out, into = self.connect()
        heard = []
        into.subscribe(heard.append, 101)
        out.send(b"callback", 101)
        out.send_objects({"load": 0.5}, [1, 2], tag=102)
        self.assertEqual(into.recv(102, sender=0, timeout=PATIENCE).objects,
                         [{"load": 0.5}, [1, 2]])
        self.assertEqual([(m.data, m.sender.rank) for m in heard], [(b"callback", 0)])
        with self.assertRaises(TimeoutError):
            into.recv(102, timeout=0.01)

    def test_a_full_log_makes_a_send_wait(self):
        out, into = self.connect(log_size=SMALL_LOG)
        sent = 0
        with self.assertRaises(rmcast.TimedOutError):
            while True:
                out.send(bytes(1000), timeout=0)
                sent += 1
        sending = self.threads.submit(lambda: [out.send(bytes(1000)) for _ in range(500)])
        self.assertEqual([into.recv(timeout=PATIENCE).seq for _ in range(sent + 500)],
                         list(range(sent + 500)))
        sending.result()

    def test_a_waiting_thread_leaves_the_node_to_others(self):
        node = self.start(0)
        channel = node.open("echo", self_delivery=True)
        receiving = self.threads.submit(lambda: [message.data for message in channel])
        for word in b"one", b"two":
            channel.send(word)
        channel.drain(PATIENCE)
        node.close()
        self.assertEqual(receiving.result(), [b"one", b"two"])

    def test_a_loss_is_raised_between_the_messages_around_it(self):
        out, into = self.connect(log_size=SMALL_LOG, evict_after=0.01, stall_after=0.005)
        for _ in range(100):
            out.send(bytes(1000), timeout=PATIENCE)
        seen, lost = [], []
        while not seen or seen[-1] < 100:
            try:
                seen.append(into.recv(timeout=0.01).seq)
            except rmcast.LossError as loss:
                self.assertEqual(loss.event.first_seq, seen[-1] + 1 if seen else 0)
                lost.append(loss.event)
            except TimeoutError:
                out.send(b"later")
        ranges = [range(each.first_seq, each.last_seq + 1) for each in lost if each.last_seq]
        self.assertTrue(ranges)
        self.assertEqual(sorted({*seen, *(seq for each in ranges for seq in each)}),
                         list(range(seen[-1] + 1)))

    def test_events_go_to_the_channels_callback_or_else_the_nodes(self):
        of_node, of_channel = [], []
        node = self.start(0, on_event=of_node.append)
        channel = node.open("news", on_event=of_channel.append)
        other = self.start(1)
        other.open("news")
        while not of_node or rmcast.EventKind.RECEIVERS not in [e.kind for e in of_channel]:
            node.progress(PATIENCE)
        self.assertEqual((of_node[0].kind, of_node[0].peer), (rmcast.EventKind.JOINED, other.name))
        self.assertEqual({(each.channel, each.peer) for each in of_channel}, {(channel, None)})
        self.assertEqual([member.name for member in node.members()], [node.name, other.name])
        self.assertEqual(node.snapshot()["members"], 2)

    def test_a_callbacks_exception_leaves_the_call_and_not_the_node(self):
        out, into = self.connect()
        heard = []
        into.subscribe(lambda message: heard.append(1 / len(message.data)))
        out.send(b"")
        with self.assertRaises(ZeroDivisionError):
            while True:
                into.node.progress(PATIENCE)
        out.send(b"x")
        while not heard:
            into.node.progress(PATIENCE)

    def test_unread_messages_fail_a_drain_and_a_close(self):
        out, into = self.connect()
        out.send(b"unread")
        with self.assertRaises(TimeoutError):
            out.drain(0.01)
        name = into.node.name
        into.node.close()
        with self.assertRaises(rmcast.PartialError) as caught:
            out.drain(PATIENCE)
        self.assertEqual(caught.exception.missed, [name])
        with self.assertRaises(rmcast.PartialError):
            out.node.close()

    def test_closed_objects_refuse_calls(self):
        out, into = self.connect()
        out.close()
        into.node.close()
        into.node.close()
        for call in lambda: out.send(b""), into.recv, into.sync, lambda: into.node.open("more"):
            self.assertRaises(rmcast.ClosedError, call)

    def test_wrong_arguments_name_their_cause(self):
        node = self.start(0)
        self.assertRaisesRegex(ValueError, "log_size is not a power", node.open, "a", log_size=5)
        self.assertRaisesRegex(ValueError, "NUL", node.open, "a\0b")
        self.assertRaises(TypeError, node.open("a").send, "text")
        self.assertRaisesRegex(rmcast.ConfigError, "dead_aftr", rmcast.Node,
                               config={"dead_aftr": 1})
        self.assertRaisesRegex(rmcast.ConfigError, "rank", rmcast.Node, self.job, rank=0)

    def test_direct_messages(self):
        first, second = self.start(0), self.start(1)
        first.send_direct(1, b"ping")
        second.send_direct(second.direct.recv(timeout=PATIENCE).sender, b"pong")
        self.assertEqual(first.direct.recv(timeout=PATIENCE).data, b"pong")

    def test_ctrl_c_ends_a_wait_and_the_node_leaves(self):
        events = []
        node = self.start(0, on_event=events.append)
        program = ("import rmcast, signal, sys\n"
                   "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
                   "with rmcast.Node(sys.argv[1], rank=1) as node:\n"
                   "    channel = node.open('news')\n"
                   "    print(flush=True)\n"
                   "    channel.recv()\n")
        with subprocess.Popen([sys.executable, "-c", program, self.job], stdout=subprocess.PIPE,
                              stderr=subprocess.PIPE) as child:
            child.stdout.readline()
            node.open("news").wait(1, timeout=PATIENCE)
            child.send_signal(signal.SIGINT)
            try:
                errors = child.communicate(timeout=PATIENCE)[1]
            finally:
                child.kill()
        self.assertIn(b"KeyboardInterrupt", errors)
        self.assertNotIn(b"ignored", errors)
        while rmcast.EventKind.LEFT not in [event.kind for event in events]:
            self.assertTrue(node.progress(PATIENCE))
