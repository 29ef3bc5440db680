; The entry point of program images, `oarlock_run`, and what every worker thread runs: a walk over
; a table of regions and calls, with barriers.
;
;   table   the counts of values and of arguments of the widest call; the places of the count of
;             workers, of where in the arena their logs of times are, and of each log's size (0 to
;             keep no time); and where the list of pieces is;
;           then, for each value, an operation and two operands;
;           then, for each piece, its count of regions;
;             then, for each region, its flags, the place of its rows, its tile and its count of calls;
;             then, for each call, the function, its kind (0 for each tile, 1 before them all and
;             2 after them), its count of arguments, and its number among all calls, from 1;
;             then, for each argument, a base and the places of three values;
;           and last the list of where the pieces are
;   arena   64 bytes for each worker's report of a bad index, and then buffers
;
; An argument is  base + first value + worker * second value - tile's first row * third value,
; where base -1 is 0, base -2 - i is function i, and any other is that buffer.

; The table, the functions' addresses, the values, the buffers (the arena first) and the piece.
%Job = type { ptr, ptr, ptr, ptr, ptr }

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
declare i64 @llvm.smax.i64(i64, i64)
declare {i64, i1} @llvm.sadd.with.overflow.i64(i64, i64)
declare {i64, i1} @llvm.smul.with.overflow.i64(i64, i64)
declare $PAUSE_DECLARATION

define internal i64 @word(ptr %words, i64 %place) nounwind {
  %field = getelementptr i64, ptr %words, i64 %place
  %word = load i64, ptr %field
  ret i64 %word
}

; Runs the size program. Returns 0, or why these sizes cannot be run.
define internal i32 @evaluate(ptr %table, ptr %sizes, ptr %values) nounwind {
entry:
  %count = load i64, ptr %table
  %steps = getelementptr i64, ptr %table, i64 6
  br label %next
next:
  %i = phi i64 [0, %entry], [%i.next, %keep]
  %finished = icmp eq i64 %i, %count
  br i1 %finished, label %done, label %step
step:
  %at = getelementptr [3 x i64], ptr %steps, i64 %i
  %fields = load [3 x i64], ptr %at
  %operation = extractvalue [3 x i64] %fields, 0
  %first = extractvalue [3 x i64] %fields, 1
  %second = extractvalue [3 x i64] %fields, 2
  switch i64 %operation, label %operands [i64 0, label %keep  i64 1, label %symbol]
symbol:
  %given = call i64 @word(ptr %sizes, i64 %first)
  br label %keep
operands:
  %a = call i64 @word(ptr %values, i64 %first)
  %b = call i64 @word(ptr %values, i64 %second)
  switch i64 %operation, label %less [i64 2, label %require  i64 3, label %add  i64 4, label %multiply
                                      i64 5, label %divisor  i64 6, label %power  i64 7, label %larger]
require:
  %holds = icmp ne i64 %a, 0
  %reason = trunc i64 %b to i32
  br i1 %holds, label %keep, label %refuse
add:
  %sum = call {i64, i1} @llvm.sadd.with.overflow.i64(i64 %a, i64 %b)
  br label %checked
multiply:
  %product = call {i64, i1} @llvm.smul.with.overflow.i64(i64 %a, i64 %b)
  br label %checked
divisor:
  switch i64 %b, label %divide [i64 0, label %zero  i64 -1, label %multiply]
divide:
  %truncated = sdiv i64 %a, %b
  %rest = srem i64 %a, %b
  %signs = xor i64 %rest, %b
  %differ = icmp slt i64 %signs, 0
  %is.inexact = icmp ne i64 %rest, 0
  %rounded.up = and i1 %differ, %is.inexact
  %excess = zext i1 %rounded.up to i64
  %quotient = sub i64 %truncated, %excess
  br label %keep
power:
  %so.far = phi i64 [1, %operands], [%raised, %raise]
  %left = phi i64 [%b, %operands], [%fewer, %raise]
  %is.raised = icmp sle i64 %left, 0
  br i1 %is.raised, label %keep, label %raise
raise:
  %fewer = sub i64 %left, 1
  %times = call {i64, i1} @llvm.smul.with.overflow.i64(i64 %so.far, i64 %a)
  %raised = extractvalue {i64, i1} %times, 0
  %too.high = extractvalue {i64, i1} %times, 1
  br i1 %too.high, label %overflow, label %power
larger:
  %largest = call i64 @llvm.smax.i64(i64 %a, i64 %b)
  br label %keep
less:
  %is.less = icmp slt i64 %a, %b
  %answer = zext i1 %is.less to i64
  br label %keep
checked:
  %pair = phi {i64, i1} [%sum, %add], [%product, %multiply]
  %exact = extractvalue {i64, i1} %pair, 0
  %wrapped = extractvalue {i64, i1} %pair, 1
  br i1 %wrapped, label %overflow, label %keep
keep:
  %value = phi i64 [%first, %step], [%given, %symbol], [%a, %require], [%quotient, %divide],
                   [%so.far, %power], [%largest, %larger], [%answer, %less], [%exact, %checked]
  %place = getelementptr i64, ptr %values, i64 %i
  store i64 %value, ptr %place
  %i.next = add i64 %i, 1
  br label %next
overflow:
  ret i32 $OVERFLOW
zero:
  ret i32 $ZERO_DIVISION
refuse:
  ret i32 %reason
done:
  ret i32 0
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

; Makes those of a region's calls whose kind is `kind`, for rows `begin` to `end`. Returns where the
; next region starts. If `clock` is not null, it points to where this worker's log of times goes on.
define internal ptr @calls(ptr %job, ptr %first, i64 %count, i64 %kind, i64 %worker, i64 %begin,
                           i64 %end, ptr %arguments, ptr %clock) nounwind {
entry:
  %parts = load %Job, ptr %job
  %code = extractvalue %Job %parts, 1
  %values = extractvalue %Job %parts, 2
  %buffers = extractvalue %Job %parts, 3
  br label %next.call
next.call:
  %call = phi ptr [%first, %entry], [%following, %header], [%following, %run], [%following, %timed]
  %made = phi i64 [0, %entry], [%more, %header], [%more, %run], [%more, %timed]
  %finished = icmp eq i64 %made, %count
  br i1 %finished, label %done, label %header
header:
  %more = add i64 %made, 1
  %fields = load [4 x i64], ptr %call
  %function = extractvalue [4 x i64] %fields, 0
  %address = getelementptr ptr, ptr %code, i64 %function
  %kernel = load ptr, ptr %address
  %own.kind = extractvalue [4 x i64] %fields, 1
  %length = extractvalue [4 x i64] %fields, 2
  %recipes = getelementptr i64, ptr %call, i64 4
  %following = getelementptr [4 x i64], ptr %recipes, i64 %length
  %wanted = icmp eq i64 %own.kind, %kind
  br i1 %wanted, label %argument, label %next.call
argument:
  %i = phi i64 [0, %header], [%i.next, %sum]
  %place = getelementptr [4 x i64], ptr %recipes, i64 %i
  %recipe = load [4 x i64], ptr %place
  %number = extractvalue [4 x i64] %recipe, 0
  %is.pointer = icmp ne i64 %number, -1
  br i1 %is.pointer, label %pointer, label %sum
pointer:
  %is.buffer = icmp sge i64 %number, 0
  %routine = sub i64 -2, %number
  %in.buffers = getelementptr ptr, ptr %buffers, i64 %number
  %in.code = getelementptr ptr, ptr %code, i64 %routine
  %listed = select i1 %is.buffer, ptr %in.buffers, ptr %in.code
  %data.address = load i64, ptr %listed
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
  %which = extractvalue [4 x i64] %fields, 3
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
  %parts = load %Job, ptr %job
  %table = extractvalue %Job %parts, 0
  %values = extractvalue %Job %parts, 2
  %buffers = extractvalue %Job %parts, 3
  %piece = extractvalue %Job %parts, 4
  %arena = load ptr, ptr %buffers
  %regions = load i64, ptr %piece
  %first.region = getelementptr i64, ptr %piece, i64 1
  %head = load [5 x i64], ptr %table
  %widest = extractvalue [5 x i64] %head, 1
  %workers.at = extractvalue [5 x i64] %head, 2
  %logs.at = extractvalue [5 x i64] %head, 3
  %log.bytes.at = extractvalue [5 x i64] %head, 4
  %arguments = alloca i64, i64 %widest
  %workers = call i64 @word(ptr %values, i64 %workers.at)
  %logs.offset = call i64 @word(ptr %values, i64 %logs.at)
  %log.bytes = call i64 @word(ptr %values, i64 %log.bytes.at)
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
  br label %next.region
next.region:
  %region = phi ptr [%first.region, %entry], [%following, %teardown]
  %number = phi i64 [0, %entry], [%number.next, %teardown]
  %finished = icmp eq i64 %number, %regions
  br i1 %finished, label %done, label %header
header:
  %number.next = add i64 %number, 1
  %fields = load [4 x i64], ptr %region
  %flags = extractvalue [4 x i64] %fields, 0
  %rows.at = extractvalue [4 x i64] %fields, 1
  %count = extractvalue [4 x i64] %fields, 3
  %first.call = getelementptr i64, ptr %region, i64 4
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
  %following = call ptr @calls(ptr %job, ptr %first.call, i64 %count, i64 1,
                               i64 %worker, i64 0, i64 1, ptr %arguments, ptr %clock)
  %rows = call i64 @word(ptr %values, i64 %rows.at)
  %tile.or.0 = extractvalue [4 x i64] %fields, 2
  %is.whole = icmp eq i64 %tile.or.0, 0
  %tile = select i1 %is.whole, i64 %rows, i64 %tile.or.0
  ; Long regions are cut at multiples of a register tile's height; short ones go round the workers.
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
  call ptr @calls(ptr %job, ptr %first.call, i64 %count, i64 0,
                  i64 %worker, i64 %begin, i64 %end, ptr %arguments, ptr %clock)
  br label %next.tile
teardown:
  call ptr @calls(ptr %job, ptr %first.call, i64 %count, i64 2,
                  i64 %worker, i64 0, i64 1, ptr %arguments, ptr %clock)
  br label %next.region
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

; Given `sizes`, works out `values`. Given `buffers`, runs a piece as worker 0, with the threads of
; `pool` if the values ask for them. Returns 0, or what went wrong.
define i32 @oarlock_run(ptr %table, ptr %code, ptr %sizes, ptr %values, ptr %buffers, ptr %pool,
                        i64 %number) nounwind {
entry:
  %job = alloca %Job
  %has.sizes = icmp ne ptr %sizes, null
  br i1 %has.sizes, label %lay.out, label %laid.out
lay.out:
  %refusal = call i32 @evaluate(ptr %table, ptr %sizes, ptr %values)
  br label %laid.out
laid.out:
  %status = phi i32 [0, %entry], [%refusal, %lay.out]
  %is.sound = icmp eq i32 %status, 0
  %has.buffers = icmp ne ptr %buffers, null
  %runs = and i1 %is.sound, %has.buffers
  br i1 %runs, label %start, label %stop
stop:
  ret i32 %status
start:
  %list = call i64 @word(ptr %table, i64 5)
  %listed = add i64 %list, %number
  %offset = call i64 @word(ptr %table, i64 %listed)
  %piece = getelementptr i64, ptr %table, i64 %offset
  %job.1 = insertvalue %Job poison, ptr %table, 0
  %job.2 = insertvalue %Job %job.1, ptr %code, 1
  %job.3 = insertvalue %Job %job.2, ptr %values, 2
  %job.4 = insertvalue %Job %job.3, ptr %buffers, 3
  %job.5 = insertvalue %Job %job.4, ptr %piece, 4
  store %Job %job.5, ptr %job
  %workers.at = call i64 @word(ptr %table, i64 2)
  %workers = call i64 @word(ptr %values, i64 %workers.at)
  %alone = icmp eq i64 %workers, 1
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
  %arena = load ptr, ptr %buffers
  %failed = call i1 @failed(ptr %arena, i64 %workers)
  %result = select i1 %failed, i32 $BAD_INDEX, i32 0
  ret i32 %result
}

; Python's way in, which saves it listing addresses: a tuple of NumPy arrays, which are the table,
; the code, the values and then the buffers. runtime.py fills in the offsets of CPython's layouts.
define i32 @run_tuple(ptr %tuple, ptr %pool, i64 %piece) nounwind {
entry:
  %length.at = getelementptr i8, ptr %tuple, i64 $OBJECT_BYTES
  %length = load i64, ptr %length.at
  %items = getelementptr i8, ptr %tuple, i64 $TUPLE_ITEMS
  %addresses = alloca ptr, i64 %length
  br label %next
next:
  %i = phi i64 [0, %entry], [%i.next, %next]
  %item = getelementptr ptr, ptr %items, i64 %i
  %array = load ptr, ptr %item
  %field = getelementptr i8, ptr %array, i64 $OBJECT_BYTES
  %data = load ptr, ptr %field
  %slot = getelementptr ptr, ptr %addresses, i64 %i
  store ptr %data, ptr %slot
  %i.next = add i64 %i, 1
  %again = icmp ult i64 %i.next, %length
  br i1 %again, label %next, label %run
run:
  %head = load [3 x ptr], ptr %addresses
  %table = extractvalue [3 x ptr] %head, 0
  %code = extractvalue [3 x ptr] %head, 1
  %values = extractvalue [3 x ptr] %head, 2
  %buffers = getelementptr ptr, ptr %addresses, i64 3
  %status = call i32 @oarlock_run(ptr %table, ptr %code, ptr null, ptr %values, ptr %buffers,
                                  ptr %pool, i64 %piece)
  ret i32 %status
}
