# Each layer is a shared library that depends only on layers before it. LLVM is linked into one of
# them, once, however many programs use it.
add_subdirectory(metrics)
