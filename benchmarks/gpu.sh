#!/usr/bin/env bash
# The GPU's tests and benchmarks. They need no network, and make their own models.
set -euo pipefail
cd "$(dirname "$0")/.."
export HF_HUB_OFFLINE=1

TOLKA_TEST_GPU=1 OMP_NUM_THREADS=2 python -m pytest -q -n 8 tests/test_gpu.py tests/test_cuda_kernels.py
python benchmarks/gpu_training.py
python benchmarks/gpu_translation.py
