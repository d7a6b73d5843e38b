"""The vocabulary that kernels are written in. All LLVM IR in tolka is in this package."""
