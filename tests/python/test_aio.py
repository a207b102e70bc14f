import asyncio
import unittest
import uuid

import rmcast
from rmcast import aio
from support import PATIENCE


class Asyncio(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        job = f"python-{uuid.uuid4().hex}"
        self.nodes = [aio.Node(job, rank=rank, size=2) for rank in range(2)]
        self.out = self.nodes[0].open("news", receive=False, log_size=16384)
        self.into = self.nodes[1].open("news", send=False)
        await self.out.wait(1, timeout=PATIENCE)

    async def asyncTearDown(self):
        await asyncio.gather(*(node.close(0) for node in self.nodes), return_exceptions=True)

    async def test_one_loop_carries_both_ends_through_a_small_log(self):
        async def send():
            for number in range(3000):
                await self.out.send_objects(number, bytes(100), timeout=PATIENCE)
            await self.out.close(PATIENCE)
            await self.into.close()

        async def receive():
            return [message.objects[0] async for message in self.into]

        self.assertEqual(await asyncio.gather(send(), receive()), [None, list(range(3000))])

    async def test_tasks_wait_for_different_tags(self):
        waiting = [asyncio.create_task(self.into.recv(tag, timeout=PATIENCE)) for tag in (101, 102)]
        await asyncio.sleep(0)
        await self.out.send(b"second", 102)
        await self.out.send(b"first", 101)
        self.assertEqual([m.data for m in await asyncio.gather(*waiting)], [b"first", b"second"])

    async def test_a_cancelled_receive_consumes_nothing(self):
        with self.assertRaises(asyncio.TimeoutError):
            await asyncio.wait_for(self.into.recv(), 0.01)
        await self.out.send(b"kept")
        with self.assertRaises(rmcast.TimedOutError):
            await self.out.drain(0.05)
        self.assertEqual((await self.into.recv(timeout=PATIENCE)).data, b"kept")
        await self.out.drain(PATIENCE)

    async def test_a_cancelled_barrier_frees_its_name(self):
        with self.assertRaises(asyncio.TimeoutError):
            await asyncio.wait_for(self.nodes[0].barrier("all"), 0.01)
        await asyncio.gather(*(node.barrier("all", timeout=PATIENCE) for node in self.nodes))

    async def test_a_handler_may_wait(self):
        async def relay(request):
            return request.data + (await self.into.recv(timeout=PATIENCE)).data

        self.nodes[1].serve(100, relay)
        await self.out.send(b" two")
        self.assertEqual((await self.nodes[0].request(1, 100, b"one")).data, b"one two")

    async def test_direct_sends_wait_for_room(self):
        async def send():
            for _ in range(20):
                await self.nodes[0].send_direct(1, bytes(1 << 20), timeout=PATIENCE)

        async def receive():
            return [(await self.nodes[1].direct.recv(timeout=PATIENCE)).seq for _ in range(20)]

        self.assertEqual((await asyncio.gather(send(), receive()))[1], list(range(20)))

    async def test_a_close_reports_what_was_not_read(self):
        await self.out.send(b"unread")
        with self.assertRaises(rmcast.PartialError):
            await self.nodes[0].close(0.01)
        with self.assertRaises(rmcast.ClosedError):
            await self.out.send(b"more")
