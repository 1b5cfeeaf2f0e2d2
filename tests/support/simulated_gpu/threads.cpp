// A block's threads as coroutines, which take turns at barriers and shuffles.
// They start with ucontext, and then switch with _longjmp, which makes no system call.

#undef _FORTIFY_SOURCE  // it refuses a jump to another stack
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

namespace {
const unsigned THREADS = 256, WARP = 32, STACK = 1 << 18, GUARD = 256;

struct Barrier { unsigned waiting, round; };

jmp_buf scheduler, paused[THREADS];
char stacks[THREADS][STACK];
bool is_done[THREADS], has_moved, goes_backwards;
Barrier block, warps[THREADS / WARP];
unsigned long long offered[THREADS];
void (*kernel)(const void*, const void*);
const void *table, *frame;
}  // namespace

extern "C" {
struct Index { unsigned x; } threadIdx, blockIdx, gridDim;
alignas(16) char tile[(48 << 10) + GUARD];

static void pause_thread() {
    if (!_setjmp(paused[threadIdx.x])) _longjmp(scheduler, 1);
}

static void resume_thread() {
    if (!_setjmp(scheduler)) _longjmp(paused[threadIdx.x], 1);
}

static void meet(Barrier& barrier, unsigned count) {
    const unsigned round = barrier.round;
    has_moved = true;
    if (++barrier.waiting == count) barrier = {0, round + 1};
    while (barrier.round == round) pause_thread();
}

void __syncthreads() { meet(block, THREADS); }

void let_others_run() {
    has_moved = true;
    pause_thread();
}

unsigned long long exchange_in_warp(unsigned long long value, unsigned distance) {
    const unsigned thread = threadIdx.x;
    offered[thread] = value;
    meet(warps[thread / WARP], WARP);
    value = offered[thread ^ distance];
    meet(warps[thread / WARP], WARP);
    return value;
}

static void run_thread() {
    for (;;) {  // once for each block
        pause_thread();
        kernel(table, frame);
        is_done[threadIdx.x] = has_moved = true;
    }
}

static void start_thread() {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[threadIdx.x], 0, STACK}, context.uc_link = nullptr;
    makecontext(&context, run_thread, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

// Returns 0, or 1 for a barrier that some threads never reach, or 2 for a write past shared memory.
int launch(void* function, unsigned blocks, unsigned shared_bytes, const void* first, const void* second) {
    kernel = (decltype(kernel))function, table = first, frame = second, gridDim.x = blocks;
    for (threadIdx.x = 0; threadIdx.x < THREADS; threadIdx.x++) start_thread();
    for (unsigned b = 0; b < blocks; b++) {
        goes_backwards = !goes_backwards;  // a missing barrier is wrong in one order or the other
        blockIdx.x = blocks - 1 - b, block = {};
        memset(tile, -1, shared_bytes + GUARD);
        for (unsigned t = 0; t < THREADS; t++) is_done[t] = false, warps[t / WARP] = {};
        for (unsigned running = THREADS; running;) {
            running = has_moved = false;
            for (unsigned t = 0; t < THREADS; t++) {
                threadIdx.x = goes_backwards ? THREADS - 1 - t : t;
                if (!is_done[threadIdx.x]) resume_thread();
                running += !is_done[threadIdx.x];
            }
            if (running && !has_moved) return 1;
        }
        for (unsigned k = 0; k < GUARD; k++)
            if (tile[shared_bytes + k] != char(-1)) return 2;
    }
    return 0;
}
}
