"""The devices of this process."""

from datafusion_cuda import _native
from datafusion_cuda.dataframe import _forget_plans


def release_device_memory() -> int:
    """Gives the memory of cached tables, and all that is idle, back to the driver.

    Call it before another library needs the GPU. A cached table is copied again by the next query
    that reads it. Frames forget the metrics of their last run. Returns the bytes that were released.
    """
    _forget_plans()
    return _native.release_device_memory()


def doctor(device: str = "auto") -> bool:
    """Checks a device, prints how to mend each fault, and returns whether it can run queries.

    It checks the driver, the GPU, NVRTC, free memory and the kernel cache. Then it builds the
    kernels that all queries share, so that none has to wait for them.
    """
    name = device.lower()
    report, is_healthy = _native.diagnose("cuda" if name == "auto" else name)
    print(report)
    if name == "auto" and not is_healthy:
        print("Until the GPU is mended, queries run on stock DataFusion, or fail if strict.")
    return is_healthy
