import tempfile
from array import array
from pathlib import Path

import rmcast
from support import PATIENCE, JobTest


class Services(JobTest):
    def setUp(self):
        super().setUp()
        self.nodes = [self.start(rank, size=3) for rank in range(3)]

    def test_collectives(self):
        def take_part(node):
            node.barrier(timeout=PATIENCE)
            return (node.allgather(bytes([node.rank]) * node.rank), node.gather(b"g", root=1),
                    node.allreduce(node.rank + 1), node.reduce(node.rank / 2, 0, "max"),
                    node.allreduce(array("B", [1 << node.rank, 0]), "or"))

        gathered, mask = [b"", b"\1", b"\2\2"], array("B", [7, 0])
        self.assertEqual(self.on_each(self.nodes, take_part), [
            (gathered, [], 6, 1.0, mask), (gathered, [b"g"] * 3, 6, None, mask),
            (gathered, [], 6, None, mask)])

    def test_a_barrier_names_who_is_missing(self):
        with self.assertRaises(rmcast.TimedOutError) as caught:
            self.nodes[0].barrier(ranks=[0, 2], timeout=0.01)
        self.assertEqual([answer.peer.rank for answer in caught.exception.answers], [2])
        self.assertRaisesRegex(ValueError, "not among the ranks", self.nodes[0].barrier, ranks=[1])

    def test_requests_and_asks(self):
        def refuse(request):
            raise rmcast.Error("not today")

        self.nodes[1].serve(100, lambda request: rmcast.pack(sum(request.objects)))
        self.nodes[2].serve(100, refuse)
        for node in self.nodes[1:]:
            self.drive(node)
        question = rmcast.pack(2, 3)
        self.assertEqual(self.nodes[0].request(1, 100, question, timeout=PATIENCE).objects, [5])
        with self.assertRaises(rmcast.PartialError) as caught:
            self.nodes[0].ask(100, question, timeout=PATIENCE)
        self.assertEqual([(each.status == 0, each.data) for each in caught.exception.answers],
                         [(True, rmcast.pack(5)), (False, b"not today")])

    def test_files(self):
        ends = []
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "nœud"), Path(folder, "into")
            source.write_bytes(b"content")
            self.assertRaises(FileNotFoundError, self.nodes[1].accept_files, target)
            target.mkdir()
            self.nodes[1].accept_files(target, on_end=ends.append)
            sending = self.threads.submit(self.nodes[0].send_file, source, receivers=1)
            while not sending.done() or not ends:
                self.nodes[1].progress(0.01)
            self.assertEqual([answer.peer.rank for answer in sending.result()], [1])
            self.assertEqual((target / "nœud").read_bytes(), b"content")
            self.assertEqual((ends[0].name, ends[0].size, ends[0].status), ("nœud", 7, 0))


class Agreed(JobTest):
    def join(self, rank):
        table = {}
        channel = self.start(rank, size=0).open("table", save=lambda: table, load=table.update,
                                                on_event=lambda event: None)
        channel.subscribe(lambda message: table.update(*message.objects))
        self.drive(channel.node)
        channel.sync(PATIENCE)
        return channel, table

    def test_a_later_member_gets_the_state_and_the_same_leader(self):
        first, first_table = self.join(0)
        first.send_objects({"early": 1})
        first.drain(PATIENCE)
        second, second_table = self.join(1)
        second.send_objects({"late": 2})
        second.drain(PATIENCE)
        self.assertEqual([first_table, second_table], [{"early": 1, "late": 2}] * 2)
        self.assertEqual(first.view(), second.view())
        self.assertEqual(second.view().members, [first.node.name, second.node.name])
        self.assertEqual(second.view().leader, first.node.name)
