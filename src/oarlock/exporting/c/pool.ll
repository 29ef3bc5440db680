; Follows `backends/cpu/runtime.ll` in one module, and gives its pool threads that can be stopped.

declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_cond_init(ptr, ptr)

define i64 @pool_bytes(i64 %workers) nounwind {
  %end = getelementptr %Pool, ptr null, i64 0, i32 14, i64 %workers
  %bytes = ptrtoint ptr %end to i64
  ret i64 %bytes
}

; Given zeros.
define void @pool_start(ptr %pool, i64 %workers) nounwind {
  %size = getelementptr %Pool, ptr %pool, i64 0, i32 10
  %mutex = getelementptr %Pool, ptr %pool, i64 0, i32 12
  %signal = getelementptr %Pool, ptr %pool, i64 0, i32 13
  store i64 %workers, ptr %size
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %signal, ptr null)
  ret void
}

; As `serve`, until `stops` is set and the pool is woken.
define void @pool_serve(ptr %pool, ptr %stops) nounwind {
entry:
  %generation = getelementptr %Pool, ptr %pool, i64 0, i32 2
  %numbers = getelementptr %Pool, ptr %pool, i64 0, i32 9
  %earlier = atomicrmw add ptr %numbers, i64 1 seq_cst
  %worker = add i64 %earlier, 1
  br label %look
look:
  %old = load atomic i64, ptr %generation seq_cst, align 8
  %flag = load atomic i32, ptr %stops seq_cst, align 4
  %goes.on = icmp eq i32 %flag, 0
  br i1 %goes.on, label %serve, label %done
serve:
  call void @work(ptr %pool, i64 %worker, i64 %old)
  call void @await(ptr %pool, i64 %old)
  br label %look
done:
  ret void
}

define void @pool_wake(ptr %pool) nounwind {
  call void @announce(ptr %pool)
  ret void
}
