"""The CPU backend: core graphs as native code, through LLVM."""
