// Runs a kernel's grid on one core. A workgroup's threads are coroutines that switch at barriers.
// Workgroups and threads go in a scrambled order, so that a kernel cannot rely on any.
#undef _FORTIFY_SOURCE  // it forbids jumps between stacks
#include <math.h>
#include <setjmp.h>
#include <ucontext.h>

struct Coordinates { unsigned x, y; };
Coordinates threadIdx, blockIdx, gridDim;

namespace {
const unsigned THREADS = 256;
struct Thread { jmp_buf place; bool has_ended; char stack[1 << 17]; } threads[THREADS];
jmp_buf scheduler;
void (*kernel)(const void*);
const void* arguments;
const char* complaint;

void pause_thread() { if (!_setjmp(threads[threadIdx.x].place)) _longjmp(scheduler, 1); }
void resume_thread() { if (!_setjmp(scheduler)) _longjmp(threads[threadIdx.x].place, 1); }

void serve() {
  for (;;) {
    pause_thread();
    kernel(arguments);
    threads[threadIdx.x].has_ended = true;
  }
}

__attribute__((constructor)) void start_threads() {
  static ucontext_t context;
  for (threadIdx.x = 0; threadIdx.x < THREADS; ++threadIdx.x) {
    getcontext(&context);
    context.uc_stack = {threads[threadIdx.x].stack, 0, sizeof(Thread::stack)};
    makecontext(&context, serve, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
  }
}

void run_group(bool has_barriers) {
  for (Thread& thread : threads) thread.has_ended = false;
  for (unsigned round = 0, ended = 0; ended < THREADS; ++round) {
    for (unsigned turn = 0; turn < THREADS; ++turn) {
      threadIdx.x = (turn * (round % 2 ? 91 : 165) + 77) % THREADS;
      if (!has_barriers) kernel(arguments), ++ended;
      else if (!threads[threadIdx.x].has_ended) resume_thread(), ended += threads[threadIdx.x].has_ended;
    }
    if (ended % THREADS) complaint = "only some of a workgroup's threads reached a barrier";
  }
}
}  // namespace

extern "C" {
void __syncthreads() { pause_thread(); }
void fail_assertion() { complaint = "device-side assert triggered"; }
void fail_access() { complaint = "misaligned address"; }

// In place of any call, where only the time to make it matters.
int succeed() { return 0; }

// Returns what the kernel did wrong, if anything.
const char* launch(void (*entry)(const void*), const void* words, unsigned width, unsigned height, bool has_barriers) {
  kernel = entry, arguments = words, gridDim = {width, height}, complaint = nullptr;
  const unsigned long groups = 1UL * width * height;
  for (unsigned long turn = 1; turn <= groups; ++turn) {
    unsigned long group = turn * 1000000007 % groups;
    blockIdx = {unsigned(group % width), unsigned(group / width)};
    run_group(has_barriers);
  }
  return complaint;
}

#define UNDEFINED(name) void __ubsan_handle_##name() { complaint = "undefined behaviour: " #name; }
UNDEFINED(add_overflow) UNDEFINED(sub_overflow) UNDEFINED(mul_overflow) UNDEFINED(negate_overflow)
UNDEFINED(divrem_overflow) UNDEFINED(shift_out_of_bounds) UNDEFINED(float_cast_overflow)
UNDEFINED(out_of_bounds)

double erfinv(double y) {
  long double size = fabs(y), x = size < 0.5 ? size : sqrtl(-logl(1 - size));
  for (int step = 0; step < 40 && size < 1; ++step)
    x -= (size < 0.5 ? erfl(x) - size : 1 - size - erfcl(x)) * expl(x * x) / M_2_SQRTPIl;
  return copysign(x, y);
}

float erfinvf(float y) { return erfinv(y); }
}

namespace ol {
float from_float16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
unsigned short to_float16(float x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }
unsigned short to_float16(double x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }
}
