// Lends the calling thread to the device: traps become error codes, and denormals are flushed.
#ifndef SG_EMULATOR_PROCESSOR_H
#define SG_EMULATOR_PROCESSOR_H

#include <fenv.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

#include "emulator.h"

namespace {

constexpr int TRAP_COUNT = 3, TRAPS[TRAP_COUNT] = {SIGSEGV, SIGBUS, SIGFPE};

struct sigaction host_actions[TRAP_COUNT];
pthread_t device_thread;
sigjmp_buf escape;
volatile sig_atomic_t can_escape;

// Abandons the work in progress. Device code holds nothing that would need unwinding.
[[noreturn]] void fail(int code) { siglongjmp(escape, code); }

void on_trap(int signal, siginfo_t *info, void *)
{
  const bool was_sent = info->si_code <= 0;
  if (can_escape && !was_sent && pthread_equal(pthread_self(), device_thread))
    fail(signal == SIGFPE ? cudaErrorLaunchFailure : cudaErrorIllegalAddress);
  // The host's own trap: it happens again on return, and goes to the host's handler.
  for (int i = 0; i < TRAP_COUNT; i++)
    if (TRAPS[i] == signal) sigaction(signal, &host_actions[i], nullptr);
  if (was_sent) raise(signal);
}

void flush_denormals()
{
  fesetenv(FE_DFL_ENV);
#if defined(__SSE2__)
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#elif defined(__aarch64__)
  uint64_t control;
  __asm__ volatile("mrs %0, fpcr" : "=r"(control));
  __asm__ volatile("msr fpcr, %0" : : "r"(control | 1 << 24));
#endif
}

// While one of these lives, the thread is the device's.
class Processor
{
  stack_t host_stack;
  fenv_t host_environment;

public:
  Processor()
  {
    // The handler needs a stack of its own when the trap is an overflowing stack.
    static char handler_stack[1 << 17];
    stack_t stack = {};
    stack.ss_sp = handler_stack;
    stack.ss_size = sizeof handler_stack;
    sigaltstack(&stack, &host_stack);

    struct sigaction action = {};
    action.sa_sigaction = on_trap;
    // Without NODEFER, jumping out of the handler would leave the signal blocked.
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    device_thread = pthread_self();
    for (int i = 0; i < TRAP_COUNT; i++) sigaction(TRAPS[i], &action, &host_actions[i]);

    fegetenv(&host_environment);
    flush_denormals();
  }

  ~Processor()
  {
    fesetenv(&host_environment);
    for (int i = 0; i < TRAP_COUNT; i++) sigaction(TRAPS[i], &host_actions[i], nullptr);
    sigaltstack(&host_stack, nullptr);
  }

  template <class Work> int attempt(Work work)
  {
    const int code = sigsetjmp(escape, 0);
    can_escape = code == cudaSuccess;
    if (code == cudaSuccess) work();
    else flush_denormals();  // A signal handler starts from the default state.
    can_escape = false;
    return code;
  }
};

}

#endif
