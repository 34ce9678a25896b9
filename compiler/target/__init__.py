"""The CPU that code is for, how kernels are called on it, and LLVM's assembler for it."""
