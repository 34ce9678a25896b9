"""What `runtime.memory` and `cgroups` work out for Python, as LLVM assembly for a C library."""

import os

from tunewell.compiler.export.function import c_string
from tunewell.compiler.runtime.memory import LIMIT_VARIABLE

_LINE = 4096


def memory_text(constants: dict[str, None]) -> str:
    """Defines `i64 machine_memory()`, and `i64 memory_limit(i64 total)`, which is negative if the
    variable holds no number."""

    def text(string: str) -> str:
        return str(c_string(string, constants))

    return f"""
declare i64 @sysconf(i32)
declare ptr @getenv(ptr)
declare ptr @fopen(ptr, ptr)
declare ptr @fgets(ptr, i32, ptr)
declare i32 @fclose(ptr)
declare i32 @snprintf(ptr, i64, ptr, ...)
declare ptr @strrchr(ptr, i32)
declare ptr @strstr(ptr, ptr)
declare i64 @strcspn(ptr, ptr)
declare i64 @strtoll(ptr, ptr, i32)
declare i64 @llvm.umin.i64(i64, i64)

; The number that is the whole of the first line, or -1.
define internal i64 @number_in(ptr %text) #0 {{
  %end.at = alloca ptr
  %number = call i64 @strtoll(ptr %text, ptr %end.at, i32 10)
  %end = load ptr, ptr %end.at
  %rest = call i64 @strcspn(ptr %end, {text(chr(10))})
  %whole = icmp eq i64 %rest, 0
  %some = icmp ne ptr %end, %text
  %valid = and i1 %whole, %some
  %result = select i1 %valid, i64 %number, i64 -1
  ret i64 %result
}}

; If the line has the marker, the least limit of the group that follows it and of those above it.
define internal void @lower_limit(ptr %least.at, ptr %line, ptr %marker, ptr %format) #0 {{
entry:
  %name = alloca [{2 * _LINE} x i8]
  %found = call ptr @strstr(ptr %line, ptr %marker)
  %absent = icmp eq ptr %found, null
  br i1 %absent, label %done, label %start
start:
  %skipped = call i64 @strcspn(ptr %found, {text("/")})
  %group = getelementptr i8, ptr %found, i64 %skipped
  %length = call i64 @strcspn(ptr %group, {text(chr(10))})
  %last = getelementptr i8, ptr %group, i64 %length
  br label %level
level:
  %end = phi ptr [%last, %start], [%slash, %up]
  store i8 0, ptr %end
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %name, i64 {2 * _LINE}, ptr %format, ptr %group)
  %file = call ptr @fopen(ptr %name, {text("re")})
  %missing = icmp eq ptr %file, null
  br i1 %missing, label %up, label %read
read:
  store i8 0, ptr %name
  call ptr @fgets(ptr %name, i32 {_LINE}, ptr %file)
  call i32 @fclose(ptr %file)
  %limit = call i64 @number_in(ptr %name)
  %least = load i64, ptr %least.at
  %lower = call i64 @llvm.umin.i64(i64 %least, i64 %limit)
  store i64 %lower, ptr %least.at
  br label %up
up:
  %slash = call ptr @strrchr(ptr %group, i32 {ord("/")})
  %top = icmp eq ptr %slash, null
  br i1 %top, label %done, label %level
done:
  ret void
}}

define internal i64 @machine_memory() #0 {{
  %least.at = alloca i64
  %line = alloca [{_LINE} x i8]
  %pages = call i64 @sysconf(i32 {os.sysconf_names["SC_PHYS_PAGES"]})
  %page = call i64 @sysconf(i32 {os.sysconf_names["SC_PAGE_SIZE"]})
  %physical = mul i64 %pages, %page
  store i64 %physical, ptr %least.at
  %file = call ptr @fopen({text("/proc/self/cgroup")}, {text("re")})
  %missing = icmp eq ptr %file, null
  br i1 %missing, label %done, label %next
next:
  %got = call ptr @fgets(ptr %line, i32 {_LINE}, ptr %file)
  %ended = icmp eq ptr %got, null
  br i1 %ended, label %close, label %parse
parse:
  call void @lower_limit(
    ptr %least.at, ptr %line, {text("0::/")}, {text("/sys/fs/cgroup%s/memory.max")})
  call void @lower_limit(ptr %least.at, ptr %line, {text(":memory:/")},
    {text("/sys/fs/cgroup/memory%s/memory.limit_in_bytes")})
  br label %next
close:
  call i32 @fclose(ptr %file)
  br label %done
done:
  %least = load i64, ptr %least.at
  ret i64 %least
}}

define internal i64 @memory_limit(i64 %total) #0 {{
  %given = call ptr @getenv({text(LIMIT_VARIABLE)})
  %unset = icmp eq ptr %given, null
  br i1 %unset, label %half, label %look
look:
  %first = load i8, ptr %given
  %empty = icmp eq i8 %first, 0
  br i1 %empty, label %half, label %parse
parse:
  %limit = call i64 @number_in(ptr %given)
  ret i64 %limit
half:
  %default = lshr i64 %total, 1
  ret i64 %default
}}
"""
