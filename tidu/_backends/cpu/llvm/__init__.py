"""Writing LLVM IR, and turning it into machine code."""
