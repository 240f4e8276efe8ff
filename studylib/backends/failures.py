"""What the frameworks' error texts mean. Any process may import this."""

import re

WITHOUT_XLA = ", so run it with --no-xla."  # how such a reason ends
_HOST_MEMORY = re.compile(
    r"(?<!OutOf)MemoryError|bad_alloc|[Aa]llocator \(?(?:mkl)?cpu|pinned (?:host )?memory|gpu_host_bfc|cuMemHostAlloc"
    r"|Cannot allocate memory|of host memory|memory space host"
)
_DEVICE_MEMORY = re.compile(
    r"(?i)resource_?exhausted|out[ _]?of[ _]?memory|\bOOM\b|_ALLOC(?:ATION)?_FAILED|Dst tensor is not initialized"
    r"|cudaErrorMemoryAllocation|failed to allocate|exceeded hbm capacity"
)
_OTHER_RESOURCE = re.compile(r"Too many open files|No space left|[Dd]isk quota")
# A library that is missing or broken today may be mended tomorrow.
_BROKEN_LIBRARY = re.compile(
    r"(?i)DNN library|cudnn_status_(?!not_supported)|cublas_status_|No DNN (?:support|in stream)|libdevice|ptxas"
    r"|Loaded runtime CuDNN|Failed to get convolution algorithm|no kernel image|INVALID_PTX|BLAS support"
)
_UNSUPPORTED = re.compile(r"UnimplementedError|UNIMPLEMENTED|No OpKernel|No registered .* OpKernel")


def may_pass(text: str) -> bool:
    return bool(_BROKEN_LIBRARY.search(text))


def status(text: str) -> str:
    """`host oom`, or a result's status."""
    if _OTHER_RESOURCE.search(text):
        return "error"
    if _HOST_MEMORY.search(text):
        return "host oom"
    if _DEVICE_MEMORY.search(text):
        return "oom"
    return "unsupported" if _UNSUPPORTED.search(text) and not may_pass(text) else "error"
