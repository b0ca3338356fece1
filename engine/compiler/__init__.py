"""The compiler behind `jit`: trace, find the loops, differentiate, lower to LLVM, run."""
