"""scripts/time-vllm: times a vLLM server's decode step, and compares its logprobs with other servers'."""
