; Queues a program's kernels and products on a stream, with no Python between them.

; What all calls on a device share: its context, a cuBLAS handle, the widest grid, and the addresses
; of cuCtxPushCurrent, cuCtxPopCurrent, cuLaunchKernel, cuMemsetD8Async and cublasGemmStridedBatchedEx.
%Device = type { ptr, ptr, i64, ptr, ptr, ptr, ptr, ptr }

; A kernel, or null for a product; where its words start; and for a product, whether a and b are
; transposed, their type, the type of the sums, and the addresses of 1 and 0 in that type.
%Call = type { ptr, i64, i64, i64, i64, i64, ptr, ptr }

; A call's words are its count of workgroups, and then its arguments. A product's are these.
%Matrices = type { ptr, i64, i64, i64 }
%Product = type { ptr, i64, i64, i64, i64, i64, %Matrices, %Matrices }

; Returns 0, the driver's error, or minus cuBLAS's.
define i32 @oarlock_launch(ptr %device, ptr %stream, ptr %calls, i64 %count, ptr %words) {
entry:
  %slot = alloca ptr
  %d = load %Device, ptr %device
  %context = extractvalue %Device %d, 0
  %push = extractvalue %Device %d, 3
  %pushed = call i32 %push(ptr %context)
  %is_current = icmp eq i32 %pushed, 0
  br i1 %is_current, label %next, label %refused
refused:
  ret i32 %pushed
next:
  %i = phi i64 [ 0, %entry ], [ %following, %called ]
  %status = phi i32 [ 0, %entry ], [ %outcome, %called ]
  %is_well = icmp eq i32 %status, 0
  %has_more = icmp ult i64 %i, %count
  %goes_on = and i1 %is_well, %has_more
  br i1 %goes_on, label %called, label %done
called:
  %row = getelementptr %Call, ptr %calls, i64 %i
  %outcome = call i32 @queue(ptr %device, ptr %stream, ptr %row, ptr %words)
  %following = add i64 %i, 1
  br label %next
done:
  %pop = extractvalue %Device %d, 4
  call i32 %pop(ptr %slot)
  ret i32 %status
}

define internal i32 @queue(ptr %device, ptr %stream, ptr %row, ptr %words) {
entry:
  %parameters = alloca ptr
  %d = load %Device, ptr %device
  %c = load %Call, ptr %row
  %start = extractvalue %Call %c, 1
  %own = getelementptr i64, ptr %words, i64 %start
  %arguments = getelementptr i64, ptr %own, i64 1
  %groups = load i64, ptr %own
  %is_empty = icmp eq i64 %groups, 0
  br i1 %is_empty, label %nothing, label %something
nothing:
  ret i32 0
something:
  %function = extractvalue %Call %c, 0
  %is_product = icmp eq ptr %function, null
  br i1 %is_product, label %product, label %kernel
product:
  %multiplied = call i32 @multiply(ptr %device, ptr %stream, ptr %row, ptr %arguments)
  ret i32 %multiplied
kernel:
  %widest = extractvalue %Device %d, 2
  %last = sub i64 %groups, 1
  %last_row = udiv i64 %last, %widest
  %rows = add i64 %last_row, 1
  %last_column = udiv i64 %last, %rows
  %columns = add i64 %last_column, 1
  %x = trunc i64 %columns to i32
  %y = trunc i64 %rows to i32
  store ptr %arguments, ptr %parameters  ; the kernel's one parameter, which the launch copies
  %launch = extractvalue %Device %d, 5
  %launched = call i32 %launch(ptr %function, i32 %x, i32 %y, i32 1, i32 $GROUP, i32 1, i32 1, i32 0, ptr %stream, ptr %parameters, ptr null)
  ret i32 %launched
}

; cuBLAS takes columns to be contiguous, so to it this is c.T = b.T @ a.T.
define internal i32 @multiply(ptr %device, ptr %stream, ptr %row, ptr %arguments) {
entry:
  %d = load %Device, ptr %device
  %call = load %Call, ptr %row
  %p = load %Product, ptr %arguments
  %c = extractvalue %Product %p, 0
  %k = extractvalue %Product %p, 4
  %has_terms = icmp ne i64 %k, 0
  br i1 %has_terms, label %terms, label %zeros
zeros:
  %bytes = extractvalue %Product %p, 1
  %fill = extractvalue %Device %d, 6
  %filled = call i32 %fill(ptr %c, i8 zeroext 0, i64 %bytes, ptr %stream)
  ret i32 %filled
terms:
  %batch = extractvalue %Product %p, 2
  %m = extractvalue %Product %p, 3
  %n = extractvalue %Product %p, 5
  %a_buffer = extractvalue %Product %p, 6, 0
  %a_offset = extractvalue %Product %p, 6, 1
  %a_leading = extractvalue %Product %p, 6, 2
  %a_stride = extractvalue %Product %p, 6, 3
  %b_buffer = extractvalue %Product %p, 7, 0
  %b_offset = extractvalue %Product %p, 7, 1
  %b_leading = extractvalue %Product %p, 7, 2
  %b_stride = extractvalue %Product %p, 7, 3
  %a = getelementptr i8, ptr %a_buffer, i64 %a_offset
  %b = getelementptr i8, ptr %b_buffer, i64 %b_offset
  %c_stride = mul i64 %m, %n
  %a_turn = extractvalue %Call %call, 2
  %b_turn = extractvalue %Call %call, 3
  %type = extractvalue %Call %call, 4
  %sums = extractvalue %Call %call, 5
  %one = extractvalue %Call %call, 6
  %zero = extractvalue %Call %call, 7
  %batch.32 = trunc i64 %batch to i32
  %m.32 = trunc i64 %m to i32
  %k.32 = trunc i64 %k to i32
  %n.32 = trunc i64 %n to i32
  %a_leading.32 = trunc i64 %a_leading to i32
  %b_leading.32 = trunc i64 %b_leading to i32
  %a_turn.32 = trunc i64 %a_turn to i32
  %b_turn.32 = trunc i64 %b_turn to i32
  %type.32 = trunc i64 %type to i32
  %sums.32 = trunc i64 %sums to i32
  %handle = extractvalue %Device %d, 1
  %gemm = extractvalue %Device %d, 7
  %status = call i32 %gemm(ptr %handle, i32 %b_turn.32, i32 %a_turn.32, i32 %n.32, i32 %m.32, i32 %k.32, ptr %one, ptr %b, i32 %type.32, i32 %b_leading.32, i64 %b_stride, ptr %a, i32 %type.32, i32 %a_leading.32, i64 %a_stride, ptr %zero, ptr %c, i32 %type.32, i32 %n.32, i64 %c_stride, i32 %batch.32, i32 %sums.32, i32 -1)
  %negated = sub i32 0, %status
  ret i32 %negated
}
