"""The members of a kernel's context that no equation names: its switches, status and counters.

A kernel has only those that its code uses.
"""

from stencilgen.ir.expr import DOUBLE, Array, OpaqueType, Parameter

# What the runtime sets. None of these changes a result.
THREADS = Parameter("nthreads")
STREAMING = Parameter("streaming")  # Whether stores bypass the caches.
PREFETCHING = Parameter("prefetching")
BALANCING = Parameter("balancing")  # Whether threads take tiles as they become free.
# Whether a new time level may overwrite the oldest one. `apply` takes it as `folding=`.
IN_PLACE = Parameter("folding")

# What the kernel reports. A status of 0 is success, and a positive one is the code of a `checked`
# index that was out of range. Those below OUT_OF_MEMORY are a device's own errors.
STATUS = Parameter("status")
OUT_OF_MEMORY = -1
ROWS_TOO_LONG = -(1 << 20)  # For the 32-bit offsets of 2.5-D blocking.
FP_FAULTS = Parameter("fp_faults")  # Whether an operation may have made a NaN or an infinity.
MISFIT = Parameter("misfit")  # The code of an integer field that a real did not fit, or 0.
BYTES_TO_DEVICE = Parameter("bytes_to_device")
BYTES_TO_HOST = Parameter("bytes_to_host")
TIMERS = Array("timers", DOUBLE, 1)  # The seconds of each stage.

# The state of the support code. The workspace starts with its address, its size, the bytes that
# are needed, and how many of those are private to threads. Its last word is `is_reused`.
DEVICE = Parameter("device", OpaqueType("device", 512))
WORKSPACE = Parameter("workspace", OpaqueType("workspace", 80))
