from kernels import uncompiled_kernels  # noqa: F401
