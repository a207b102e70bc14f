"""Jobs whose nodes all live in the test's process."""

import os
import threading
import unittest
import uuid
from concurrent.futures import ThreadPoolExecutor

import rmcast

PATIENCE = 30
BUILD = os.environ["RMC_BUILD"]


class JobTest(unittest.TestCase):
    def setUp(self):
        self.job = f"python-{uuid.uuid4().hex}"
        self.threads = ThreadPoolExecutor(4)
        self.addCleanup(self.threads.shutdown)

    def start(self, rank, size=2, **options):
        node = rmcast.Node(self.job, rank=rank, size=size, **options)
        self.addCleanup(self.discard, node)
        return node

    @staticmethod
    def discard(node):
        try:
            node.close(timeout=0)
        except (rmcast.PartialError, rmcast.NoReceiversError):
            pass

    def connect(self, **options):
        out = self.start(0).open("news", receive=False, **options)
        into = self.start(1).open("news", send=False)
        out.wait(1, timeout=PATIENCE)
        return out, into

    def drive(self, node):
        """Runs the node's callbacks on a thread until the test ends."""
        stop = threading.Event()

        def run():
            while not stop.is_set():
                node.progress(0.01)

        running = self.threads.submit(run)
        self.addCleanup(running.result)
        self.addCleanup(stop.set)

    def on_each(self, nodes, call):
        return list(self.threads.map(call, nodes))
