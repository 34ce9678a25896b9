"""TIR to machine code, through LLVM."""
