"""The few instructions of the runtime that differ between architectures, as LLVM assembly.

    void relax()                       a hint that this thread is spinning
    int64 swap_float_mode(int64 mode)  sets this thread's float control register, gives the old one
    int64 enter_float_mode()           the same, for the mode that kernels run in

Kernels round to nearest, trap nothing and keep subnormal numbers, whatever mode the caller is in.
"""

_X86_64 = """
declare void @llvm.x86.sse2.pause()
declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)

define internal void @relax() #0 {
  call void @llvm.x86.sse2.pause()
  ret void
}

define internal i64 @swap_float_mode(i64 %mode) #0 {
  %register = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %register)
  %old = load i32, ptr %register
  %new = trunc i64 %mode to i32
  store i32 %new, ptr %register
  call void @llvm.x86.sse.ldmxcsr(ptr %register)
  %wide = zext i32 %old to i64
  ret i64 %wide
}

define internal i64 @enter_float_mode() #0 {
  %old = call i64 @swap_float_mode(i64 u0x1F80)  ; every exception is masked
  ret i64 %old
}
"""

_AARCH64 = """
declare void @llvm.aarch64.hint(i32)
declare i64 @llvm.aarch64.get.fpcr()
declare void @llvm.aarch64.set.fpcr(i64)

define internal void @relax() #0 {
  call void @llvm.aarch64.hint(i32 1)  ; yield
  ret void
}

define internal i64 @swap_float_mode(i64 %mode) #0 {
  %old = call i64 @llvm.aarch64.get.fpcr()
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret i64 %old
}

define internal i64 @enter_float_mode() #0 {
  %old = call i64 @swap_float_mode(i64 0)
  ret i64 %old
}
"""

PROCESSOR = {"x86_64": _X86_64, "aarch64": _AARCH64}
