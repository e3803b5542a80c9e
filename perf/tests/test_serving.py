"""Runs scripts/time-vllm against a mock of vLLM's server. No test asserts a speed."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent


class TimeVllm(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.out = Path(folder.name)

    def start(self, name, *options, server_options=(), **settings):
        server = ["env", *(f"MOCK_{key.upper()}={value}" for key, value in settings.items())]
        server += [sys.executable, HERE / "mock_vllm.py", *server_options]
        command = [HERE.parents[1] / "scripts/time-vllm", name, "--out", self.out, *options, "--", *server]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def finish(self, process, status=0):
        output = process.communicate()[0]
        self.assertEqual(process.returncode, status, output)
        return output

    def log(self, name):
        return (self.out / f"{name}.log").read_text()

    def assert_stopped(self, name):
        self.assertFalse(Path("/proc", self.log(name).split()[1]).exists())

    def test_servers_started_together_share_one_table(self):
        runs = [self.start("one-rank"), self.start("v0.26", logprob=-1.25, fault="varies")]
        lines = max(map(self.finish, runs), key=len).splitlines()
        rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines[2:]]
        # A graph's time is the median over the rounds of the slowest rank's. The client's times are left out.
        self.assertEqual(
            [row[:3] + row[6:] for row in rows],
            [["one-rank", "30.0", "960", "0.0000", "yes"], ["v0.26", "30.0", "960", "0.2500", "no"]],
        )
        self.assert_stopped("one-rank")
        self.assert_stopped("v0.26")

    def test_each_data_parallel_rank_gets_a_batch(self):
        self.finish(self.start("dp", "--dp", "2"))
        for request in ("batch 1 for rank 0", "batch 1 for rank 1", "batch 32 for rank 1"):
            self.assertIn(request, self.log("dp"))

    def test_a_failure_is_named_and_leaves_no_result_and_no_server(self):
        causes = {
            "exits": "the server exited with status 3",
            "refuses": '/v1/completions answered 400: "the prompt is too long"',
            "eager": "the server replayed no CUDA graph",
            "deaf": "the server was not ready in 1 s",
        }
        for fault, cause in causes.items():
            with self.subTest(fault):
                (self.out / "a.json").write_text("from an earlier run")
                timeout = "1" if fault == "deaf" else "60"
                output = self.finish(self.start("a", "--timeout", timeout, fault=fault), 1)
                self.assertEqual(output, f"time-vllm: a: {cause}; see {self.out}/a.log\n")
                self.assertFalse((self.out / "a.json").exists())
                if self.log("a"):  # a slow machine may not have started the mock within 1 s
                    self.assert_stopped("a")

    def test_a_stray_file_is_named(self):
        (self.out / "notes.json").write_text("[]")
        self.assertIn("notes.json or", self.finish(self.start("a"), 1))

    def test_options_that_vllm_would_drop_are_refused(self):
        for options in (["-cc", '{"mode": 0}'], ['--compilation-config={"mode": 0}']):
            self.assertIn("-cc.KEY=VALUE", self.finish(self.start("a", server_options=options), 2))

    def test_a_baseline_that_lost_flashinfer_is_pointed_out(self):
        self.assertIn("without FlashInfer", self.finish(self.start("a", fault="no-flashinfer")))

    def test_a_name_stays_in_the_folder(self):
        self.assertIn("a name has only letters", self.finish(self.start("../a"), 2))


if __name__ == "__main__":
    unittest.main()
