; What every worker thread runs: a walk over a program's table of stages and calls, with barriers.
;
; A job is a Python tuple of NumPy arrays: the table, the values, the arena, and then the program's
; inputs and outputs. Both layouts are CPython's own; runtime.py fills in their offsets.
;
;   table   the count of stages and the most arguments of any call; then, for each stage,
;             its flags, the place of its rows in the values, its tile, and its count of calls;
;             then, for each call, the kernel, its kind (0 for each tile, 1 before them all and
;             2 after them), and its count of arguments;
;             then, for each argument, an array (or -1) and the places of three values
;   values  the count of workers, where in the arena their logs of times are, the size of each
;             log (0 to keep no time), and whatever the table names
;   arena   64 bytes for each worker's report of a bad index, and then buffers
;
; An argument is  array + first value + worker * second value - tile's first row * third value.

; The arrivals, the generation, the count of sleepers, the job, the next worker's number, the count
; of workers, a mutex and a condition variable. Each has a cache line or two to itself.
%Pool = type { i64, [7 x i64], i64, [7 x i64], i64, ptr, i64, i64, [4 x i64], [16 x i64], [16 x i64] }

declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
declare i32 @clock_gettime(i32, ptr)
declare i64 @llvm.smin.i64(i64, i64)
declare $PAUSE_DECLARATION

define internal ptr @array(ptr %job, i64 %number) nounwind {
  %items = getelementptr i8, ptr %job, i64 $TUPLE_ITEMS
  %item = getelementptr ptr, ptr %items, i64 %number
  %object = load ptr, ptr %item
  %field = getelementptr i8, ptr %object, i64 $ARRAY_DATA
  %data = load ptr, ptr %field
  ret ptr %data
}

define internal i64 @nanoseconds() nounwind {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 $MONOTONIC_CLOCK, ptr %time)
  %seconds = load i64, ptr %time
  %field = getelementptr i64, ptr %time, i64 1
  %rest = load i64, ptr %field
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %rest
  ret i64 %total
}

; Waits for all workers: spins, then yields the core, then sleeps.
define internal void @barrier(ptr %pool) nounwind {
entry:
  %generation = getelementptr %Pool, ptr %pool, i64 0, i32 2
  %sleepers = getelementptr %Pool, ptr %pool, i64 0, i32 4
  %size = getelementptr %Pool, ptr %pool, i64 0, i32 7
  %mutex = getelementptr %Pool, ptr %pool, i64 0, i32 9
  %signal = getelementptr %Pool, ptr %pool, i64 0, i32 10
  %old = load atomic i64, ptr %generation seq_cst, align 8
  %earlier = atomicrmw add ptr %pool, i64 1 seq_cst
  %arrived = add i64 %earlier, 1
  %workers = load i64, ptr %size
  %is.last = icmp eq i64 %arrived, %workers
  br i1 %is.last, label %release, label %spin
release:
  store atomic i64 0, ptr %pool seq_cst, align 8
  atomicrmw add ptr %generation, i64 1 seq_cst
  %asleep = load atomic i64, ptr %sleepers seq_cst, align 8
  %none = icmp eq i64 %asleep, 0
  br i1 %none, label %done, label %wake
wake:
  call i32 @pthread_mutex_lock(ptr %mutex)
  call i32 @pthread_cond_broadcast(ptr %signal)
  br label %unlock
spin:
  %tries = phi i64 [0, %entry], [%more, %pause], [%more, %yield]
  %more = add i64 %tries, 1
  %now = load atomic i64, ptr %generation seq_cst, align 8
  %waiting = icmp eq i64 %now, %old
  br i1 %waiting, label %young, label %done
young:
  %is.young = icmp ult i64 %tries, 500
  br i1 %is.young, label %pause, label %older
pause:
  call $PAUSE
  br label %spin
older:
  %is.patient = icmp ult i64 %tries, 4000
  br i1 %is.patient, label %yield, label %tired
yield:
  call i32 @sched_yield()
  br label %spin
tired:
  call i32 @pthread_mutex_lock(ptr %mutex)
  atomicrmw add ptr %sleepers, i64 1 seq_cst
  br label %look
look:
  %latest = load atomic i64, ptr %generation seq_cst, align 8
  %still = icmp eq i64 %latest, %old
  br i1 %still, label %sleep, label %woken
sleep:
  call i32 @pthread_cond_wait(ptr %signal, ptr %mutex)
  br label %look
woken:
  atomicrmw sub ptr %sleepers, i64 1 seq_cst
  br label %unlock
unlock:
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %done
done:
  ret void
}

; Whether any worker has reported a bad index.
define internal i1 @failed(ptr %arena, i64 %workers) nounwind {
entry:
  br label %look
look:
  %worker = phi i64 [0, %entry], [%next, %look]
  %before = phi i64 [0, %entry], [%seen, %look]
  %report = getelementptr [8 x i64], ptr %arena, i64 %worker
  %check = load i64, ptr %report
  %seen = or i64 %before, %check
  %next = add i64 %worker, 1
  %again = icmp ult i64 %next, %workers
  br i1 %again, label %look, label %done
done:
  %failed = icmp ne i64 %seen, 0
  ret i1 %failed
}

; Makes those of a stage's calls whose kind is `kind`, for rows `begin` to `end`. Returns where the
; next stage starts. If `clock` is not null, it points to where this worker's log of times goes on.
define internal ptr @calls(ptr %job, ptr %values, ptr %first, i64 %count, i64 %kind, i64 %worker,
                           i64 %begin, i64 %end, ptr %arguments, ptr %clock) nounwind {
entry:
  br label %next.call
next.call:
  %call = phi ptr [%first, %entry], [%following, %header], [%following, %run], [%following, %timed]
  %made = phi i64 [0, %entry], [%more, %header], [%more, %run], [%more, %timed]
  %finished = icmp eq i64 %made, %count
  br i1 %finished, label %done, label %header
header:
  %more = add i64 %made, 1
  %fields = load [3 x i64], ptr %call
  %address = extractvalue [3 x i64] %fields, 0
  %kernel = inttoptr i64 %address to ptr
  %own.kind = extractvalue [3 x i64] %fields, 1
  %length = extractvalue [3 x i64] %fields, 2
  %recipes = getelementptr i64, ptr %call, i64 3
  %following = getelementptr [4 x i64], ptr %recipes, i64 %length
  %wanted = icmp eq i64 %own.kind, %kind
  br i1 %wanted, label %argument, label %next.call
argument:
  %i = phi i64 [0, %header], [%i.next, %sum]
  %place = getelementptr [4 x i64], ptr %recipes, i64 %i
  %recipe = load [4 x i64], ptr %place
  %number = extractvalue [4 x i64] %recipe, 0
  %is.pointer = icmp sge i64 %number, 0
  br i1 %is.pointer, label %pointer, label %sum
pointer:
  %data = call ptr @array(ptr %job, i64 %number)
  %data.address = ptrtoint ptr %data to i64
  br label %sum
sum:
  %base = phi i64 [0, %argument], [%data.address, %pointer]
  %at.1 = extractvalue [4 x i64] %recipe, 1
  %at.2 = extractvalue [4 x i64] %recipe, 2
  %at.3 = extractvalue [4 x i64] %recipe, 3
  %value.1 = getelementptr i64, ptr %values, i64 %at.1
  %value.2 = getelementptr i64, ptr %values, i64 %at.2
  %value.3 = getelementptr i64, ptr %values, i64 %at.3
  %offset = load i64, ptr %value.1
  %per.worker = load i64, ptr %value.2
  %per.row = load i64, ptr %value.3
  %own = mul i64 %per.worker, %worker
  %skipped = mul i64 %per.row, %begin
  %sum.1 = add i64 %base, %offset
  %sum.2 = add i64 %sum.1, %own
  %sum.3 = sub i64 %sum.2, %skipped
  %slot = getelementptr i64, ptr %arguments, i64 %i
  store i64 %sum.3, ptr %slot
  %i.next = add i64 %i, 1
  %again = icmp ult i64 %i.next, %length
  br i1 %again, label %argument, label %ready
ready:
  %is.timed = icmp ne ptr %clock, null
  br i1 %is.timed, label %timed, label %run
run:
  call void %kernel(ptr %arguments, i64 %begin, i64 %end)
  br label %next.call
timed:
  %started = call i64 @nanoseconds()
  call void %kernel(ptr %arguments, i64 %begin, i64 %end)
  %ended = call i64 @nanoseconds()
  %which = ptrtoint ptr %call to i64
  %entry.1 = insertvalue [3 x i64] poison, i64 %which, 0
  %entry.2 = insertvalue [3 x i64] %entry.1, i64 %started, 1
  %entry.3 = insertvalue [3 x i64] %entry.2, i64 %ended, 2
  %log = load ptr, ptr %clock
  store [3 x i64] %entry.3, ptr %log
  %log.next = getelementptr [3 x i64], ptr %log, i64 1
  store ptr %log.next, ptr %clock
  br label %next.call
done:
  ret ptr %call
}

; One worker's part of a job. Rows are divided the same way at every run, so sums repeat exactly.
define internal void @walk(ptr %job, ptr %pool, i64 %worker) nounwind {
entry:
  %table = call ptr @array(ptr %job, i64 0)
  %values = call ptr @array(ptr %job, i64 1)
  %arena = call ptr @array(ptr %job, i64 2)
  %table.head = load [2 x i64], ptr %table
  %stages = extractvalue [2 x i64] %table.head, 0
  %widest = extractvalue [2 x i64] %table.head, 1
  %first.stage = getelementptr i64, ptr %table, i64 2
  %arguments = alloca i64, i64 %widest
  %values.head = load [3 x i64], ptr %values
  %workers = extractvalue [3 x i64] %values.head, 0
  %logs.offset = extractvalue [3 x i64] %values.head, 1
  %log.bytes = extractvalue [3 x i64] %values.head, 2
  %cursor = alloca ptr
  %logs = getelementptr i8, ptr %arena, i64 %logs.offset
  %log.offset = mul i64 %log.bytes, %worker
  %log = getelementptr i8, ptr %logs, i64 %log.offset
  store ptr %log, ptr %cursor
  %is.timed = icmp ne i64 %log.bytes, 0
  %clock = select i1 %is.timed, ptr %cursor, ptr null
  %report = getelementptr [8 x i64], ptr %arena, i64 %worker
  store i64 0, ptr %report
  %is.shared = icmp ugt i64 %workers, 1
  br label %next.stage
next.stage:
  %stage = phi ptr [%first.stage, %entry], [%following, %teardown]
  %number = phi i64 [0, %entry], [%number.next, %teardown]
  %finished = icmp eq i64 %number, %stages
  br i1 %finished, label %done, label %header
header:
  %number.next = add i64 %number, 1
  %fields = load [4 x i64], ptr %stage
  %flags = extractvalue [4 x i64] %fields, 0
  %rows.at = extractvalue [4 x i64] %fields, 1
  %count = extractvalue [4 x i64] %fields, 3
  %first.call = getelementptr i64, ptr %stage, i64 4
  %follows.barrier = trunc i64 %flags to i1
  %waits = and i1 %follows.barrier, %is.shared
  br i1 %waits, label %wait, label %permit
wait:
  call void @barrier(ptr %pool)
  br label %permit
permit:
  %commits = icmp uge i64 %flags, 2
  br i1 %commits, label %check, label %divide
check:
  %failed = call i1 @failed(ptr %arena, i64 %workers)
  br i1 %failed, label %done, label %divide
divide:
  %following = call ptr @calls(ptr %job, ptr %values, ptr %first.call, i64 %count, i64 1,
                               i64 %worker, i64 0, i64 1, ptr %arguments, ptr %clock)
  %rows.value = getelementptr i64, ptr %values, i64 %rows.at
  %rows = load i64, ptr %rows.value
  %tile.or.0 = extractvalue [4 x i64] %fields, 2
  %is.whole = icmp eq i64 %tile.or.0, 0
  %tile = select i1 %is.whole, i64 %rows, i64 %tile.or.0
  ; Long stages are cut at multiples of a register tile's height; short ones go round the workers.
  %even = udiv i64 %rows, %workers
  %is.long = icmp uge i64 %even, 768
  %grain = select i1 %is.long, i64 $GRAIN, i64 1
  %is.short = icmp eq i64 %even, 0
  %turn = select i1 %is.short, i64 %number, i64 0
  %turned = add i64 %worker, %turn
  %position = urem i64 %turned, %workers
  %round = mul i64 %grain, %workers
  %padded.1 = add i64 %rows, %round
  %padded = sub i64 %padded.1, 1
  %grains = udiv i64 %padded, %round
  %share = mul i64 %grains, %grain
  %start = mul i64 %share, %position
  %stop.1 = add i64 %start, %share
  %stop = call i64 @llvm.smin.i64(i64 %stop.1, i64 %rows)
  br label %next.tile
next.tile:
  %begin = phi i64 [%start, %divide], [%end, %run]
  %has.rows = icmp slt i64 %begin, %stop
  br i1 %has.rows, label %run, label %teardown
run:
  %end.1 = add i64 %begin, %tile
  %end = call i64 @llvm.smin.i64(i64 %end.1, i64 %stop)
  call ptr @calls(ptr %job, ptr %values, ptr %first.call, i64 %count, i64 0,
                  i64 %worker, i64 %begin, i64 %end, ptr %arguments, ptr %clock)
  br label %next.tile
teardown:
  call ptr @calls(ptr %job, ptr %values, ptr %first.call, i64 %count, i64 2,
                  i64 %worker, i64 0, i64 1, ptr %arguments, ptr %clock)
  br label %next.stage
done:
  ret void
}

; The whole life of a pool's thread.
define ptr @serve(ptr %pool) nounwind {
entry:
  %job.field = getelementptr %Pool, ptr %pool, i64 0, i32 5
  %ticket = getelementptr %Pool, ptr %pool, i64 0, i32 6
  %earlier = atomicrmw add ptr %ticket, i64 1 seq_cst
  %worker = add i64 %earlier, 1
  br label %serve
serve:
  call void @barrier(ptr %pool)
  %job = load ptr, ptr %job.field
  call void @walk(ptr %job, ptr %pool, i64 %worker)
  call void @barrier(ptr %pool)
  br label %serve
}

; Runs a job as worker 0, alone if `pool` is null. Returns whether an index was out of range.
define i32 @start(ptr %job, ptr %pool) nounwind {
entry:
  %alone = icmp eq ptr %pool, null
  br i1 %alone, label %single, label %shared
single:
  call void @walk(ptr %job, ptr null, i64 0)
  br label %done
shared:
  %job.field = getelementptr %Pool, ptr %pool, i64 0, i32 5
  store ptr %job, ptr %job.field
  call void @barrier(ptr %pool)
  call void @walk(ptr %job, ptr %pool, i64 0)
  call void @barrier(ptr %pool)
  br label %done
done:
  %values = call ptr @array(ptr %job, i64 1)
  %arena = call ptr @array(ptr %job, i64 2)
  %workers = load i64, ptr %values
  %failed = call i1 @failed(ptr %arena, i64 %workers)
  %result = zext i1 %failed to i32
  ret i32 %result
}
