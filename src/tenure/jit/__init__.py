"""The kernel language, its LLVM back end, linking and the thread pool. It knows no operator."""
