// What the C that stencilgen generates relies on. It needs C11, and gcc or clang.
#ifndef SG_SUPPORT_H
#define SG_SUPPORT_H

#ifndef _DEFAULT_SOURCE
#define _DEFAULT_SOURCE
#endif
#include <fenv.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

// Threads

#ifdef _OPENMP
#include <omp.h>
#define sg_thread omp_get_thread_num
int sg_max_threads(void) { return omp_get_max_threads(); }
#else
static inline int sg_thread(void) { return 0; }
int sg_max_threads(void) { return 1; }
#endif

// Arithmetic, as NumPy does it: NaN spreads, and division rounds down.

#if !defined(FP_FAST_FMA) && !defined(__FMA__) && !defined(__ARM_FEATURE_FMA)
// Without the instruction, the library's exact routine would be many times slower.
#define fma(a, b, c) ((a)*(b) + (c))
#define fmaf(a, b, c) ((a)*(b) + (c))
#endif

#define SG_REAL_FUNCTIONS(T, f)                                                  \
  static inline T sg_min##f(T a, T b) { return a < b || a != a ? a : b; }        \
  static inline T sg_max##f(T a, T b) { return a > b || a != a ? a : b; }        \
  static inline T sg_sign##f(T a) { return a > 0 ? 1 : a < 0 ? -1 : a; }         \
  static inline T sg_mod##f(T a, T b)                                            \
  {                                                                              \
    const T rest = fmod##f(a, b);                                                \
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;                 \
  }
SG_REAL_FUNCTIONS(float, f)
SG_REAL_FUNCTIONS(double, )

static inline int64_t sg_imin(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t sg_imax(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t sg_iabs(int64_t a) { return a < 0 ? -a : a; }
static inline int64_t sg_isign(int64_t a) { return (a > 0) - (a < 0); }

// The divisors 0 and -1 are set apart because the processor can trap on them.
static inline int64_t sg_imod(int64_t a, int64_t b)
{
  const int64_t rest = b == 0 || b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static inline int64_t sg_ifloordiv(int64_t a, int64_t b)
{
  if (b == 0 || b == -1) return (int64_t)((uint64_t)a*(uint64_t)b);
  return a/b - (a % b != 0 && (a < 0) != (b < 0));
}

// Complex values are only loaded and stored. All arithmetic is on their parts.
#define sg_real(z) (__real__ (z))
#define sg_imag(z) (__imag__ (z))
#define sg_complex __builtin_complex

static inline void sg_report(int64_t *status, int64_t code)
{
  __atomic_store_n(status, code, __ATOMIC_RELAXED);
}

// An index that was not known before the run. Outside its limits it is reported and clamped.
static inline int64_t sg_checked(int64_t index, int64_t first, int64_t last, int64_t code,
                                 int64_t *status)
{
  if (first <= index && index <= last) return index;
  sg_report(status, code);
  return index < first ? first : last;
}

// Memory

enum { SG_OUT_OF_MEMORY = -1, SG_LINE = 64, SG_PAGE = 4096, SG_HUGE_PAGE = 2 << 20 };

#define sg_aligned __builtin_assume_aligned

#define sg_prefetch __builtin_prefetch

#if defined(__AVX512F__)
#define SG_VECTOR_BYTES 64
#define sg_store_past_caches __builtin_ia32_movntps512
#elif defined(__AVX__)
#define SG_VECTOR_BYTES 32
#define sg_store_past_caches __builtin_ia32_movntps256
#else
#define SG_VECTOR_BYTES 16
#define sg_store_past_caches __builtin_ia32_movntps
#endif
typedef float sg_vector __attribute__((vector_size(SG_VECTOR_BYTES), may_alias));

// Copies one aligned cache line, without first reading the line that it replaces.
static inline void sg_stream_line(void *to, const void *from)
{
  for (int i = 0; i < SG_LINE/SG_VECTOR_BYTES; i++)
  {
#if defined(__clang__)
    __builtin_nontemporal_store(((const sg_vector *)from)[i], (sg_vector *)to + i);
#elif defined(__SSE2__)
    sg_store_past_caches((float *)((sg_vector *)to + i), ((const sg_vector *)from)[i]);
#else
    ((sg_vector *)to)[i] = ((const sg_vector *)from)[i];
#endif
  }
}

// Makes streamed lines visible to the other threads.
static inline void sg_finish_stores(void)
{
#if defined(__SSE2__)
  __builtin_ia32_sfence();
#else
  __atomic_thread_fence(__ATOMIC_RELEASE);
#endif
}

static inline void *sg_allocate(int64_t count, size_t size, int64_t *status)
{
  void *block = NULL;
  size_t bytes;
  const int overflows = __builtin_mul_overflow(count, size, &bytes);
  const int huge = bytes >= 2*SG_HUGE_PAGE;
  if (overflows || posix_memalign(&block, huge ? SG_HUGE_PAGE : SG_LINE, bytes) != 0)
  {
    sg_report(status, SG_OUT_OF_MEMORY);
    return NULL;
  }
#ifdef MADV_HUGEPAGE
  if (huge) madvise(block, bytes, MADV_HUGEPAGE);
#endif
  return block;
}

// A table of blocks. Each thread takes and touches its own, which puts the pages near it.
static inline void *sg_allocate_per_thread(int64_t threads, int64_t count, size_t size,
                                           int64_t *status)
{
  char **blocks = sg_allocate(threads, sizeof *blocks, status);
  if (blocks == NULL) return NULL;
#pragma omp parallel for num_threads(threads) schedule(static, 1)
  for (int64_t thread = 0; thread < threads; thread++)
  {
    char *block = blocks[thread] = sg_allocate(count, size, status);
    for (size_t at = 0; block != NULL && at < count*size; at += SG_PAGE) block[at] = 0;
  }
  return blocks;
}

static inline void sg_free_per_thread(int64_t threads, void *table)
{
  char **blocks = table;
  for (int64_t thread = 0; blocks != NULL && thread < threads; thread++) free(blocks[thread]);
  free(blocks);
}

// Timers

typedef struct { double started; } sg_timer;

static inline void sg_start_timer(sg_timer *timer)
{
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  timer->started = now.tv_sec + 1e-9*now.tv_nsec;
}

// Adds the seconds since the last lap. The first thread keeps time for the team.
static inline void sg_lap(sg_timer *timer, double *total)
{
  if (sg_thread() != 0) return;
  const double before = timer->started;
  sg_start_timer(timer);
  *total += timer->started - before;
}

// The floating-point state of one thread

typedef struct { fenv_t environment; } sg_fp_state;

static inline void sg_flush_denormals(sg_fp_state *saved)
{
  feholdexcept(&saved->environment);
#if defined(__SSE2__)
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#elif defined(__aarch64__)
  uint64_t control;
  __asm__ volatile("mrs %0, fpcr" : "=r"(control));
  __asm__ volatile("msr fpcr, %0" : : "r"(control | 1 << 24));
#endif
}

// Sets `faults` if this thread may have made a NaN or an infinity.
static inline void sg_restore_denormals(const sg_fp_state *saved, int64_t *faults)
{
  if (fetestexcept(FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO)) sg_report(faults, 1);
  fesetenv(&saved->environment);
}

#endif
