"""The workers of scripts/time-vllm patch vLLM when they are imported, so a new release can break them."""

import os
import sys
import unittest
from pathlib import Path
from unittest import mock

import vllm_on_cpu  # noqa: F401

# isort: split
from vllm.distributed.device_communicators.cuda_communicator import CudaCommunicator
from vllm.v1.worker import gpu_worker

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "perf"))
from serving import shared_gpu


class SharedGpu(unittest.TestCase):
    def test_overrides_methods_that_vllm_has(self):
        self.assertTrue(issubclass(shared_gpu.Worker, gpu_worker.Worker))
        for name in ("init_device", "execute_model"):
            self.assertTrue(callable(getattr(gpu_worker.Worker, name)))

    def test_batch_invariant_mode_leaves_nccl_its_other_collectives(self):
        for given, wanted in (("allreduce:tree", "ring,tree;allreduce:tree"), ("ring", "ring")):
            seen = []
            with (
                mock.patch.dict(os.environ, NCCL_ALGO=given),
                mock.patch.object(
                    shared_gpu,
                    "_init_communicator",
                    lambda *_, seen=seen: seen.append(os.environ["NCCL_ALGO"]),
                ),
            ):
                CudaCommunicator()
            self.assertEqual(seen, [wanted])


if __name__ == "__main__":
    unittest.main()
