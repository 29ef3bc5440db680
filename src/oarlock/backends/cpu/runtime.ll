; The entry point of program images, `oarlock_run`, and the threads that share its work.
;
;   table   the counts of values and of arguments of the widest call; the places of the count of
;             workers, of where in the arena the log of times is, and of its size (0 to keep no
;             time); and where the list of pieces is;
;           then, for each value, an operation and two operands;
;           then, for each piece, runs of regions with a repeat between each two;
;             a run is the distance to the repeat after it or else 0, its regions, and a 0;
;             a region is its length in words, its flags, the places of its counts of rows and of
;             chunks, its tile, its count of calls, and the block of rows that no cut divides;
;             then, for each call, the function, its kind (0 for each tile, 1 before those of a
;             chunk and 2 after them), its count of arguments, and its number among all, from 1;
;             then, for each argument, a base and the places of four values;
;             a repeat is its length in words, the place of its count of steps, the number of the
;             buffer to test before each (or -1), what that must hold, the place of a check that
;             would fail, its number among the calls, its counts of buffers and of carries, and
;             the distance to its table;
;             then, for each buffer of that table, one of ours and the places of an offset and of
;             what a step adds to it;
;             then, for each carry, the buffers that a step reads, writes and has to spare, and
;             the place of their size;
;             then the table, which has no values of its own;
;           and last the list of where the pieces are
;   arena   64 bytes for each worker's report of a bad index, and then buffers
;
; An argument is  base + first value + worker * second + chunk * third - tile's first row * fourth,
; where base -1 is 0, base -2 - i is function i, and any other is that buffer.
;
; A chunk's rows and accumulators are the same whichever thread runs it, so sums repeat exactly.
; The chunks of all phases, of all jobs, get consecutive tickets, and ticket t is in the queue of
; worker t mod workers. A thread empties its own queue and then the others. Whoever finishes a
; phase's last chunk opens the next phase, so none waits for a thread that holds no ticket, and
; such a thread touches nothing but the pool.

; The table, the functions' addresses, the values, the buffers (the arena first) and the count of
; workers.
%Job = type { ptr, ptr, ptr, ptr, i64 }

; Fields 0: how many tickets are done. 2 to 6: the generation, which changes when there is news; the
; end of the open phase's tickets, and their start; its first region; the job, until it is done.
; 8 to 10: the count of sleepers, the next worker's number, the count of workers. 12 and 13: a mutex
; and a condition variable. 14: for each queue, how many tickets it has given out.
%Pool = type { i64, [7 x i64], i64, i64, i64, ptr, ptr, [3 x i64], i64, i64, i64, [5 x i64],
               [16 x i64], [16 x i64], [0 x [16 x i64]] }

declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
declare ptr @memcpy(ptr, ptr, i64)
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

; Starts a generation, and wakes those that sleep.
define internal void @announce(ptr %pool) nounwind {
entry:
  %generation = getelementptr %Pool, ptr %pool, i64 0, i32 2
  %sleepers = getelementptr %Pool, ptr %pool, i64 0, i32 8
  %mutex = getelementptr %Pool, ptr %pool, i64 0, i32 12
  %signal = getelementptr %Pool, ptr %pool, i64 0, i32 13
  atomicrmw add ptr %generation, i64 1 seq_cst
  %asleep = load atomic i64, ptr %sleepers seq_cst, align 8
  %none = icmp eq i64 %asleep, 0
  br i1 %none, label %done, label %wake
wake:
  call i32 @pthread_mutex_lock(ptr %mutex)
  call i32 @pthread_cond_broadcast(ptr %signal)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %done
done:
  ret void
}

; Waits for the generation after `old`: spins, then yields the core, then sleeps.
define internal void @await(ptr %pool, i64 %old) nounwind {
entry:
  %generation = getelementptr %Pool, ptr %pool, i64 0, i32 2
  %sleepers = getelementptr %Pool, ptr %pool, i64 0, i32 8
  %mutex = getelementptr %Pool, ptr %pool, i64 0, i32 12
  %signal = getelementptr %Pool, ptr %pool, i64 0, i32 13
  br label %spin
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

; Makes those of a region's calls whose kind is `kind`, for rows `begin` to `end`. If `clock` is not
; null, it points to where this chunk's part of the log of times goes on.
define internal void @calls(ptr %job, ptr %first, i64 %count, i64 %kind, i64 %worker, i64 %chunk,
                            i64 %begin, i64 %end, ptr %arguments, ptr %clock) nounwind {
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
  %following = getelementptr [5 x i64], ptr %recipes, i64 %length
  %wanted = icmp eq i64 %own.kind, %kind
  br i1 %wanted, label %argument, label %next.call
argument:
  %i = phi i64 [0, %header], [%i.next, %sum]
  %place = getelementptr [5 x i64], ptr %recipes, i64 %i
  %recipe = load [5 x i64], ptr %place
  %number = extractvalue [5 x i64] %recipe, 0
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
  %at.1 = extractvalue [5 x i64] %recipe, 1
  %at.2 = extractvalue [5 x i64] %recipe, 2
  %at.3 = extractvalue [5 x i64] %recipe, 3
  %at.4 = extractvalue [5 x i64] %recipe, 4
  %value.1 = getelementptr i64, ptr %values, i64 %at.1
  %value.2 = getelementptr i64, ptr %values, i64 %at.2
  %value.3 = getelementptr i64, ptr %values, i64 %at.3
  %value.4 = getelementptr i64, ptr %values, i64 %at.4
  %offset = load i64, ptr %value.1
  %per.worker = load i64, ptr %value.2
  %per.chunk = load i64, ptr %value.3
  %per.row = load i64, ptr %value.4
  %scratch = mul i64 %per.worker, %worker
  %copy = mul i64 %per.chunk, %chunk
  %own = add i64 %scratch, %copy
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
  %entry.1 = insertvalue [4 x i64] poison, i64 %which, 0
  %entry.2 = insertvalue [4 x i64] %entry.1, i64 %worker, 1
  %entry.3 = insertvalue [4 x i64] %entry.2, i64 %started, 2
  %entry.4 = insertvalue [4 x i64] %entry.3, i64 %ended, 3
  %log = load ptr, ptr %clock
  store [4 x i64] %entry.4, ptr %log
  %log.next = getelementptr [4 x i64], ptr %log, i64 1
  store ptr %log.next, ptr %clock
  br label %next.call
done:
  ret void
}

; The value whose place is word `field` of `words`.
define internal i64 @value(ptr %job, ptr %words, i64 %field) nounwind {
  %values.field = getelementptr %Job, ptr %job, i64 0, i32 2
  %values = load ptr, ptr %values.field
  %place = call i64 @word(ptr %words, i64 %field)
  %value = call i64 @word(ptr %values, i64 %place)
  ret i64 %value
}

define internal ptr @following(ptr %region) nounwind {
  %length = load i64, ptr %region
  %following = getelementptr i64, ptr %region, i64 %length
  ret ptr %following
}

; Whether a job stops before a region: there is none, or it overwrites inputs after a bad index.
define internal i1 @stops(ptr %job, ptr %region) nounwind {
entry:
  %length = load i64, ptr %region
  %is.end = icmp eq i64 %length, 0
  br i1 %is.end, label %known, label %header
header:
  %flags = call i64 @word(ptr %region, i64 1)
  %commits = icmp uge i64 %flags, 2
  br i1 %commits, label %check, label %known
check:
  %parts = load %Job, ptr %job
  %buffers = extractvalue %Job %parts, 3
  %workers = extractvalue %Job %parts, 4
  %arena = load ptr, ptr %buffers
  %failed = call i1 @failed(ptr %arena, i64 %workers)
  ret i1 %failed
known:
  ret i1 %is.end
}

; Runs one chunk of a region, tile by tile. `kernels/cpu/chunks.py` relies on how long one can be.
define internal void @run_chunk(ptr %job, ptr %region, i64 %chunk, i64 %worker) nounwind {
entry:
  %cursor = alloca ptr
  %parts = load %Job, ptr %job
  %table = extractvalue %Job %parts, 0
  %buffers = extractvalue %Job %parts, 3
  %workers = extractvalue %Job %parts, 4
  %widest = call i64 @word(ptr %table, i64 1)
  %arguments = alloca i64, i64 %widest
  %rows = call i64 @value(ptr %job, ptr %region, i64 2)
  %chunks = call i64 @value(ptr %job, ptr %region, i64 3)
  %tile.or.0 = call i64 @word(ptr %region, i64 4)
  %count = call i64 @word(ptr %region, i64 5)
  %block = call i64 @word(ptr %region, i64 6)
  %first = getelementptr i64, ptr %region, i64 7
  %is.whole = icmp eq i64 %tile.or.0, 0
  %all = call i64 @llvm.smax.i64(i64 %rows, i64 1)
  %tile = select i1 %is.whole, i64 %all, i64 %tile.or.0
  %is.only = icmp eq i64 %chunks, 1
  br i1 %is.only, label %divided, label %divide
divide:
  ; Long chunks are cut at multiples of a register tile's height, and so are shorter ones if there
  ; are enough to even out.
  %even = udiv i64 %rows, %chunks
  %are.many = icmp ugt i64 %chunks, %workers
  %long = select i1 %are.many, i64 $SHORT_CHUNK, i64 768
  %is.long = icmp uge i64 %even, %long
  %usual = select i1 %is.long, i64 $GRAIN, i64 1
  %has.blocks = icmp ugt i64 %block, 1
  %grain = select i1 %has.blocks, i64 %block, i64 %usual
  %padded.1 = add i64 %rows, %grain
  %padded = sub i64 %padded.1, 1
  %grains = udiv i64 %padded, %grain
  %before.1 = mul i64 %grains, %chunk
  %through.1 = add i64 %before.1, %grains
  %before = udiv i64 %before.1, %chunks
  %through = udiv i64 %through.1, %chunks
  %from = mul i64 %before, %grain
  %to.1 = mul i64 %through, %grain
  %to = call i64 @llvm.smin.i64(i64 %to.1, i64 %rows)
  br label %divided
divided:
  %start = phi i64 [0, %entry], [%from, %divide]
  %stop = phi i64 [%rows, %entry], [%to, %divide]
  %log.bytes = call i64 @value(ptr %job, ptr %table, i64 4)
  %is.timed = icmp ne i64 %log.bytes, 0
  br i1 %is.timed, label %reserve, label %setup
reserve:
  ; The log's first entry counts those that are taken.
  %arena = load ptr, ptr %buffers
  %log.offset = call i64 @value(ptr %job, ptr %table, i64 3)
  %log = getelementptr i8, ptr %arena, i64 %log.offset
  %own.rows = sub i64 %stop, %start
  %full.tiles = udiv i64 %own.rows, %tile
  %tiles = add i64 %full.tiles, 1
  %entries = mul i64 %tiles, %count
  %taken = atomicrmw add ptr %log, i64 %entries seq_cst
  %own.log = getelementptr [4 x i64], ptr %log, i64 %taken, i64 4
  store ptr %own.log, ptr %cursor
  br label %setup
setup:
  %clock = phi ptr [null, %divided], [%cursor, %reserve]
  call void @calls(ptr %job, ptr %first, i64 %count, i64 1, i64 %worker, i64 %chunk,
                   i64 0, i64 1, ptr %arguments, ptr %clock)
  br label %next.tile
next.tile:
  %begin = phi i64 [%start, %setup], [%end, %run]
  %has.rows = icmp slt i64 %begin, %stop
  br i1 %has.rows, label %run, label %teardown
run:
  %end.1 = add i64 %begin, %tile
  %end = call i64 @llvm.smin.i64(i64 %end.1, i64 %stop)
  call void @calls(ptr %job, ptr %first, i64 %count, i64 0, i64 %worker, i64 %chunk,
                   i64 %begin, i64 %end, ptr %arguments, ptr %clock)
  br label %next.tile
teardown:
  call void @calls(ptr %job, ptr %first, i64 %count, i64 2, i64 %worker, i64 %chunk,
                   i64 0, i64 1, ptr %arguments, ptr %clock)
  ret void
}

; Runs every chunk from a region on, without the pool.
define internal void @run_alone(ptr %job, ptr %first) nounwind {
entry:
  br label %next.region
next.region:
  %region = phi ptr [%first, %entry], [%following, %next.chunk]
  %stops = call i1 @stops(ptr %job, ptr %region)
  br i1 %stops, label %done, label %header
header:
  %chunks = call i64 @value(ptr %job, ptr %region, i64 3)
  %following = call ptr @following(ptr %region)
  br label %next.chunk
next.chunk:
  %chunk = phi i64 [0, %header], [%more, %next.chunk]
  call void @run_chunk(ptr %job, ptr %region, i64 %chunk, i64 0)
  %more = add i64 %chunk, 1
  %again = icmp slt i64 %more, %chunks
  br i1 %again, label %next.chunk, label %next.region
done:
  ret void
}

; Given the start of a phase, returns the next one's, and adds its count of chunks to `tickets`.
define internal ptr @past_phase(ptr %job, ptr %first, ptr %tickets) nounwind {
entry:
  br label %count
count:
  %region = phi ptr [%first, %entry], [%following, %header]
  %chunks = call i64 @value(ptr %job, ptr %region, i64 3)
  %before = load i64, ptr %tickets
  %total = add i64 %before, %chunks
  store i64 %total, ptr %tickets
  %following = call ptr @following(ptr %region)
  %length = load i64, ptr %following
  %is.end = icmp eq i64 %length, 0
  br i1 %is.end, label %done, label %header
header:
  %flags = call i64 @word(ptr %following, i64 1)
  %starts.phase = trunc i64 %flags to i1
  br i1 %starts.phase, label %done, label %count
done:
  ret ptr %following
}

; Gives out tickets for the phase that starts at `region`, or ends the job. All others are done.
define internal void @open_phase(ptr %pool, ptr %job, ptr %region) nounwind {
entry:
  %tickets = alloca i64
  %limit = getelementptr %Pool, ptr %pool, i64 0, i32 3
  %base = getelementptr %Pool, ptr %pool, i64 0, i32 4
  %phase = getelementptr %Pool, ptr %pool, i64 0, i32 5
  %job.field = getelementptr %Pool, ptr %pool, i64 0, i32 6
  %stops = call i1 @stops(ptr %job, ptr %region)
  br i1 %stops, label %end, label %open
end:
  store atomic ptr null, ptr %job.field seq_cst, align 8
  br label %done
open:
  %old = load atomic i64, ptr %limit seq_cst, align 8
  store i64 %old, ptr %tickets
  call ptr @past_phase(ptr %job, ptr %region, ptr %tickets)
  %new = load i64, ptr %tickets
  store i64 %old, ptr %base
  store ptr %region, ptr %phase
  store atomic i64 %new, ptr %limit seq_cst, align 8
  br label %done
done:
  call void @announce(ptr %pool)
  ret void
}

; Runs the chunk that a ticket of `queue` stands for, and opens the next phase if it was the last.
define internal void @redeem(ptr %pool, i64 %ticket, i64 %queue, i64 %worker) nounwind {
entry:
  %unused = alloca i64
  %limit.field = getelementptr %Pool, ptr %pool, i64 0, i32 3
  %base.field = getelementptr %Pool, ptr %pool, i64 0, i32 4
  %phase.field = getelementptr %Pool, ptr %pool, i64 0, i32 5
  %job.field = getelementptr %Pool, ptr %pool, i64 0, i32 6
  %limit = load atomic i64, ptr %limit.field seq_cst, align 8
  %base = load i64, ptr %base.field
  %phase = load ptr, ptr %phase.field
  %job = load atomic ptr, ptr %job.field seq_cst, align 8
  %workers = call i64 @word(ptr %job, i64 4)
  %in.phase = sub i64 %ticket, %base
  br label %find
find:
  %region = phi ptr [%phase, %entry], [%following, %find]
  %number = phi i64 [%in.phase, %entry], [%rest, %find]
  %chunks = call i64 @value(ptr %job, ptr %region, i64 3)
  %following = call ptr @following(ptr %region)
  %rest = sub i64 %number, %chunks
  %is.later = icmp sge i64 %rest, 0
  br i1 %is.later, label %find, label %run
run:
  ; Where it can, a queue has the same run of rows in every region, which its core's cache may hold.
  %rounds = udiv i64 %chunks, %workers
  %odd = urem i64 %chunks, %workers
  %is.even = icmp eq i64 %odd, 0
  %round = udiv i64 %number, %workers
  %home = mul i64 %queue, %rounds
  %at.home = add i64 %home, %round
  %chunk = select i1 %is.even, i64 %at.home, i64 %number
  call void @run_chunk(ptr %job, ptr %region, i64 %chunk, i64 %worker)
  %earlier = atomicrmw add ptr %pool, i64 1 seq_cst
  %finished = add i64 %earlier, 1
  %is.last = icmp eq i64 %finished, %limit
  br i1 %is.last, label %advance, label %done
advance:
  store i64 0, ptr %unused
  %next = call ptr @past_phase(ptr %job, ptr %phase, ptr %unused)
  call void @open_phase(ptr %pool, ptr %job, ptr %next)
  br label %done
done:
  ret void
}

; Takes tickets until no queue has one, or until there is a generation after `old`.
define internal void @work(ptr %pool, i64 %worker, i64 %old) nounwind {
entry:
  %generation = getelementptr %Pool, ptr %pool, i64 0, i32 2
  %limit.field = getelementptr %Pool, ptr %pool, i64 0, i32 3
  %size = getelementptr %Pool, ptr %pool, i64 0, i32 10
  %workers = load i64, ptr %size
  %limit = load atomic i64, ptr %limit.field seq_cst, align 8
  br label %look
look:
  %queue = phi i64 [%worker, %entry], [%queue, %claim], [%queue, %run], [%next, %move.on]
  %counter = getelementptr %Pool, ptr %pool, i64 0, i32 14, i64 %queue
  %given = load atomic i64, ptr %counter seq_cst, align 8
  %passed = mul i64 %given, %workers
  %ticket = add i64 %passed, %queue
  %is.open = icmp ult i64 %ticket, %limit
  br i1 %is.open, label %claim, label %move.on
claim:
  %more = add i64 %given, 1
  %attempt = cmpxchg ptr %counter, i64 %given, i64 %more seq_cst seq_cst
  %is.mine = extractvalue {i64, i1} %attempt, 1
  br i1 %is.mine, label %run, label %look
run:
  call void @redeem(ptr %pool, i64 %ticket, i64 %queue, i64 %worker)
  br label %look
move.on:
  %beyond = add i64 %queue, 1
  %wraps = icmp eq i64 %beyond, %workers
  %next = select i1 %wraps, i64 0, i64 %beyond
  %has.more = icmp ne i64 %next, %worker
  %now = load atomic i64, ptr %generation seq_cst, align 8
  %is.current = icmp eq i64 %now, %old
  %again = and i1 %has.more, %is.current
  br i1 %again, label %look, label %done
done:
  ret void
}

; The whole life of a pool's thread.
define ptr @serve(ptr %pool) nounwind {
entry:
  %generation = getelementptr %Pool, ptr %pool, i64 0, i32 2
  %numbers = getelementptr %Pool, ptr %pool, i64 0, i32 9
  %earlier = atomicrmw add ptr %numbers, i64 1 seq_cst
  %worker = add i64 %earlier, 1
  br label %serve
serve:
  %old = load atomic i64, ptr %generation seq_cst, align 8
  call void @work(ptr %pool, i64 %worker, i64 %old)
  call void @await(ptr %pool, i64 %old)
  br label %serve
}

; Runs every chunk from a region on, as worker 0 of the pool.
define internal void @run_shared(ptr %job, ptr %first, ptr %pool) nounwind {
entry:
  %generation = getelementptr %Pool, ptr %pool, i64 0, i32 2
  %job.field = getelementptr %Pool, ptr %pool, i64 0, i32 6
  store atomic ptr %job, ptr %job.field seq_cst, align 8
  call void @open_phase(ptr %pool, ptr %job, ptr %first)
  br label %look
look:
  %old = load atomic i64, ptr %generation seq_cst, align 8
  %running = load atomic ptr, ptr %job.field seq_cst, align 8
  %is.done = icmp eq ptr %running, null
  br i1 %is.done, label %done, label %help
help:
  call void @work(ptr %pool, i64 0, i64 %old)
  call void @await(ptr %pool, i64 %old)
  br label %look
done:
  ret void
}

; The address that a repeat's buffer starts with.
define internal ptr @first_address(ptr %job, ptr %repeat, i64 %number) nounwind {
  %recipe = getelementptr [3 x i64], ptr %repeat, i64 %number, i64 9
  %buffers.field = getelementptr %Job, ptr %job, i64 0, i32 3
  %buffers = load ptr, ptr %buffers.field
  %buffer = load i64, ptr %recipe
  %listed = getelementptr ptr, ptr %buffers, i64 %buffer
  %base = load ptr, ptr %listed
  %offset = call i64 @value(ptr %job, ptr %recipe, i64 1)
  %address = getelementptr i8, ptr %base, i64 %offset
  ret ptr %address
}

; Runs a nested table for each step of a loop, or for a branch once or not at all. A step's results
; become the next one's carries by an exchange of addresses. Returns whether an index was bad.
define internal i1 @run_repeat(ptr %job, ptr %repeat, ptr %pool) nounwind {
entry:
  %parts = load %Job, ptr %job
  %code = extractvalue %Job %parts, 1
  %values = extractvalue %Job %parts, 2
  %outer = extractvalue %Job %parts, 3
  %reports = load ptr, ptr %outer
  %fields = load [9 x i64], ptr %repeat
  %steps = call i64 @value(ptr %job, ptr %repeat, i64 1)
  %tested = extractvalue [9 x i64] %fields, 2
  %expected = extractvalue [9 x i64] %fields, 3
  %unsound = call i64 @value(ptr %job, ptr %repeat, i64 4)
  %count = extractvalue [9 x i64] %fields, 6
  %carry.count = extractvalue [9 x i64] %fields, 7
  %distance = extractvalue [9 x i64] %fields, 8
  %table = getelementptr i64, ptr %repeat, i64 %distance
  %carries = getelementptr [3 x i64], ptr %repeat, i64 %count, i64 9
  %buffers = alloca ptr, i64 %count
  %strides = alloca i64, i64 %count
  br label %list

list:
  %i = phi i64 [0, %entry], [%i.next, %list]
  %first = call ptr @first_address(ptr %job, ptr %repeat, i64 %i)
  %recipe = getelementptr [3 x i64], ptr %repeat, i64 %i, i64 9
  %stride = call i64 @value(ptr %job, ptr %recipe, i64 2)
  %buffer.at = getelementptr ptr, ptr %buffers, i64 %i
  %stride.at = getelementptr i64, ptr %strides, i64 %i
  store ptr %first, ptr %buffer.at
  store i64 %stride, ptr %stride.at
  %i.next = add i64 %i, 1
  %has.more = icmp ult i64 %i.next, %count
  br i1 %has.more, label %list, label %next.step

next.step:
  %step = phi i64 [0, %list], [%step.next, %next.carry]
  %step.next = add i64 %step, 1
  %is.left = icmp slt i64 %step, %steps
  br i1 %is.left, label %may.test, label %next.result

may.test:
  %tests = icmp sge i64 %tested, 0
  br i1 %tests, label %test, label %check

test:
  %flag.at = getelementptr ptr, ptr %buffers, i64 %tested
  %flag.address = load ptr, ptr %flag.at
  %flag = load i8, ptr %flag.address
  %is.set = icmp ne i8 %flag, 0
  %wants.set = trunc i64 %expected to i1
  %goes.on = icmp eq i1 %is.set, %wants.set
  br i1 %goes.on, label %check, label %next.result

check:
  %is.sound = icmp eq i64 %unsound, 0
  br i1 %is.sound, label %run, label %refuse

refuse:
  %report = insertvalue [2 x i64] zeroinitializer, i64 %unsound, 0
  store [2 x i64] %report, ptr %reports
  ret i1 true

run:
  %status = call i32 @oarlock_run(ptr %table, ptr %code, ptr null, ptr %values, ptr %buffers,
                                  ptr %pool, i64 0)
  %has.run = icmp eq i32 %status, 0
  br i1 %has.run, label %advance, label %pass.on

pass.on:
  ; It has no more workers than the table around it.
  %workers = call i64 @value(ptr %job, ptr %table, i64 2)
  %report.bytes = mul i64 %workers, 64
  %own.reports = load ptr, ptr %buffers
  call ptr @memcpy(ptr %reports, ptr %own.reports, i64 %report.bytes)
  ret i1 true

advance:
  %j = phi i64 [0, %run], [%j.next, %advance]
  %row.at = getelementptr ptr, ptr %buffers, i64 %j
  %bytes.at = getelementptr i64, ptr %strides, i64 %j
  %row = load ptr, ptr %row.at
  %row.bytes = load i64, ptr %bytes.at
  %row.next = getelementptr i8, ptr %row, i64 %row.bytes
  store ptr %row.next, ptr %row.at
  %j.next = add i64 %j, 1
  %has.rows = icmp ult i64 %j.next, %count
  br i1 %has.rows, label %advance, label %next.carry

next.carry:
  %k = phi i64 [0, %advance], [%k.next, %exchange]
  %has.carry = icmp ult i64 %k, %carry.count
  br i1 %has.carry, label %exchange, label %next.step

exchange:
  %carry.at = getelementptr [4 x i64], ptr %carries, i64 %k
  %carry = load [4 x i64], ptr %carry.at
  %read = extractvalue [4 x i64] %carry, 0
  %written = extractvalue [4 x i64] %carry, 1
  %spare = extractvalue [4 x i64] %carry, 2
  %read.at = getelementptr ptr, ptr %buffers, i64 %read
  %written.at = getelementptr ptr, ptr %buffers, i64 %written
  %spare.at = getelementptr ptr, ptr %buffers, i64 %spare
  %new = load ptr, ptr %written.at
  %free = load ptr, ptr %spare.at
  store ptr %new, ptr %read.at
  store ptr %free, ptr %written.at
  store ptr %new, ptr %spare.at
  %k.next = add i64 %k, 1
  br label %next.carry

next.result:
  %n = phi i64 [0, %next.step], [0, %test], [%n.next, %result], [%n.next, %copy]
  %has.result = icmp ult i64 %n, %carry.count
  br i1 %has.result, label %result, label %done

result:
  %n.next = add i64 %n, 1
  %last = getelementptr [4 x i64], ptr %carries, i64 %n
  %latest = load i64, ptr %last
  %latest.at = getelementptr ptr, ptr %buffers, i64 %latest
  %source = load ptr, ptr %latest.at
  %home = call i64 @word(ptr %last, i64 1)
  %target = call ptr @first_address(ptr %job, ptr %repeat, i64 %home)
  %is.home = icmp eq ptr %source, %target
  br i1 %is.home, label %next.result, label %copy

copy:
  %size = call i64 @value(ptr %job, ptr %last, i64 3)
  call ptr @memcpy(ptr %target, ptr %source, i64 %size)
  br label %next.result

done:
  ret i1 false
}

; The same, with one entry in the log of times if that is kept.
define internal i1 @time_repeat(ptr %job, ptr %repeat, ptr %pool) nounwind {
entry:
  %parts = load %Job, ptr %job
  %table = extractvalue %Job %parts, 0
  %buffers = extractvalue %Job %parts, 3
  %log.bytes = call i64 @value(ptr %job, ptr %table, i64 4)
  %is.timed = icmp ne i64 %log.bytes, 0
  br i1 %is.timed, label %timed, label %untimed

untimed:
  %has.failed = call i1 @run_repeat(ptr %job, ptr %repeat, ptr %pool)
  ret i1 %has.failed

timed:
  %started = call i64 @nanoseconds()
  %failed = call i1 @run_repeat(ptr %job, ptr %repeat, ptr %pool)
  %ended = call i64 @nanoseconds()
  %arena = load ptr, ptr %buffers
  %log.offset = call i64 @value(ptr %job, ptr %table, i64 3)
  %log = getelementptr i8, ptr %arena, i64 %log.offset
  %taken = atomicrmw add ptr %log, i64 1 seq_cst
  %own.log = getelementptr [4 x i64], ptr %log, i64 %taken, i64 4
  %which = call i64 @word(ptr %repeat, i64 5)
  %entry.1 = insertvalue [4 x i64] zeroinitializer, i64 %which, 0
  %entry.2 = insertvalue [4 x i64] %entry.1, i64 %started, 2
  %entry.3 = insertvalue [4 x i64] %entry.2, i64 %ended, 3
  store [4 x i64] %entry.3, ptr %own.log
  ret i1 %failed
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
  %workers.at = call i64 @word(ptr %table, i64 2)
  %workers = call i64 @word(ptr %values, i64 %workers.at)
  %job.5 = insertvalue %Job %job.4, i64 %workers, 4
  store %Job %job.5, ptr %job
  %arena = load ptr, ptr %buffers
  br label %clear
clear:
  %worker = phi i64 [0, %start], [%next, %clear]
  %report = getelementptr [8 x i64], ptr %arena, i64 %worker
  store i64 0, ptr %report
  %next = add i64 %worker, 1
  %again = icmp ult i64 %next, %workers
  br i1 %again, label %clear, label %choose
choose:
  %run = phi ptr [%piece, %clear], [%next.run, %repeat]
  %regions = getelementptr i64, ptr %run, i64 1
  %alone = icmp eq i64 %workers, 1
  br i1 %alone, label %single, label %shared

single:
  call void @run_alone(ptr %job, ptr %regions)
  br label %ran

shared:
  call void @run_shared(ptr %job, ptr %regions, ptr %pool)
  br label %ran

ran:
  %failed = call i1 @failed(ptr %arena, i64 %workers)
  br i1 %failed, label %fail, label %go.on

go.on:
  %distance = load i64, ptr %run
  %is.last = icmp eq i64 %distance, 0
  br i1 %is.last, label %done, label %repeat

repeat:
  %words = getelementptr i64, ptr %run, i64 %distance
  %next.run = call ptr @following(ptr %words)
  %has.failed = call i1 @time_repeat(ptr %job, ptr %words, ptr %pool)
  br i1 %has.failed, label %fail, label %choose

fail:
  ret i32 $BAD_INDEX

done:
  ret i32 0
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
