// Fibres: stacks that take turns on one thread. SG_EMULATOR_UCONTEXT asks for the portable kind.
#ifndef SG_EMULATOR_FIBRES_H
#define SG_EMULATOR_FIBRES_H

#include <stddef.h>
#include <sys/mman.h>

#if defined(__x86_64__) && defined(__ELF__) && !defined(SG_EMULATOR_UCONTEXT)
#define SG_LIGHT_FIBRES
// swapcontext makes a system call for the signal mask. This keeps only what a callee must.
extern "C" __attribute__((visibility("hidden"))) void sg_swap_stacks(void **save, void *load);
__asm__(".pushsection .text\n"
        ".globl sg_swap_stacks\n"
        ".hidden sg_swap_stacks\n"
        ".type sg_swap_stacks, @function\n"
        "sg_swap_stacks:\n"
        "  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
        "  mov %rsp, (%rdi)\n"
        "  mov %rsi, %rsp\n"
        "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx\n"
        "  ret\n"
        ".popsection");
#else
#include <ucontext.h>
#endif

namespace {

class Fibre
{
  static constexpr size_t STACK = 512 << 10, STACK_GUARD = 64 << 10;
  char *stack;
#ifdef SG_LIGHT_FIBRES
  void *context;
#else
  ucontext_t context;
#endif

  bool reserve()
  {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *mapping = mmap(nullptr, STACK_GUARD + STACK, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (mapping == MAP_FAILED) return false;
    mprotect(mapping, STACK_GUARD, PROT_NONE);
    stack = static_cast<char *>(mapping) + STACK_GUARD;
    return true;
  }

public:
  // Makes the next switch to this fibre call `entry`, which must not return.
  bool restart(void (*entry)(), int number)
  {
    if (stack == nullptr && !reserve()) return false;
    // Staggered, or the tops of all the stacks would compete for a few cache sets.
    const size_t size = STACK - number%256*192;
#ifdef SG_LIGHT_FIBRES
    // Six registers, the address to return to, and a slot that aligns the stack as a call does.
    void **top = reinterpret_cast<void **>(stack + size);
    top[-1] = nullptr;
    top[-2] = reinterpret_cast<void *>(entry);
    context = top - 8;
#else
    getcontext(&context);
    context.uc_stack.ss_sp = stack;
    context.uc_stack.ss_size = size;
    makecontext(&context, entry, 0);
#endif
    return true;
  }

  // Parks whatever is running in this fibre, on whichever stack it has.
  void switch_to(Fibre &other)
  {
#ifdef SG_LIGHT_FIBRES
    sg_swap_stacks(&context, other.context);
#else
    swapcontext(&context, &other.context);
#endif
  }
};

}

#endif
