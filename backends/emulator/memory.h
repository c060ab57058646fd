// Device memory. Each allocation is a mapping of its own, closed unless the device is at work:
//
//   guard pages | canary | data | canary, up to the alignment | guard pages
#ifndef SG_EMULATOR_MEMORY_H
#define SG_EMULATOR_MEMORY_H

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "emulator.h"
#include "list.h"

namespace {

// Guards cost only addresses, and are wide because a stencil overruns by whole planes.
constexpr size_t ALIGNMENT = 256, GUARD = 16 << 20;
constexpr int POISON = 0xFF;

constexpr size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1)/unit*unit; }

bool within(const void *pointer, size_t bytes, const void *start, size_t size)
{
  const size_t offset = uintptr_t(pointer) - uintptr_t(start);
  return offset <= size && bytes <= size - offset;
}

bool overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes)
{
  return uintptr_t(a) - uintptr_t(b) < b_bytes || uintptr_t(b) - uintptr_t(a) < a_bytes;
}

struct Allocation
{
  char *pages, *data;
  size_t span, size;
  uint64_t canary;
  bool is_open;
  Allocation *next;

  void set_open(bool open)
  {
    if (open != is_open) mprotect(pages, span, open ? PROT_READ | PROT_WRITE : PROT_NONE);
    is_open = open;
  }

  // Rewrites the canaries, and says whether they needed it.
  bool repair()
  {
    uint64_t damage = 0;
    const auto mend = [&](size_t from, size_t to) {
      for (; from%8 != 0; from++)
      {
        const char byte = reinterpret_cast<const char *>(&canary)[from%8];
        damage |= pages[from] != byte;
        pages[from] = byte;
      }
      for (uint64_t *word = (uint64_t *)(pages + from); word < (uint64_t *)(pages + to); word++)
      {
        damage |= *word ^ canary;
        *word = canary;
      }
    };
    mend(0, data - pages);
    mend(data - pages + size, span);
    return damage != 0;
  }
};

List<Allocation> allocations;
int64_t capacity = int64_t(16) << 30, bytes_in_use;

int64_t bytes_free() { return capacity > bytes_in_use ? capacity - bytes_in_use : 0; }

// A NaN, so that reading it shows; a signalling one, so that `+=` changes it; and different in
// each allocation, so that copying one overrun to another changes it too.
uint64_t new_canary(size_t size)
{
  static uint16_t serial;
  const uint64_t as_float = 0xFFA00000 | ++serial, as_double = 0xFFF40000 | serial;
  return (size%8 == 0 ? as_double : as_float) << 32 | as_float;
}

Allocation *allocate(size_t size)
{
  if (size > size_t(bytes_free())) return nullptr;
  const size_t span = round_up(size, sysconf(_SC_PAGESIZE));
  void *mapping = mmap(nullptr, span + 2*GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  char *pages = static_cast<char *>(mapping) + GUARD;
  if (mprotect(pages, span, PROT_READ | PROT_WRITE) != 0)
  {
    munmap(mapping, span + 2*GUARD);
    return nullptr;
  }
#ifdef MADV_HUGEPAGE
  // Changing the protection costs by the page.
  if (span >= 4 << 20) madvise(pages, span, MADV_HUGEPAGE);
#endif
  char *data = pages + span - round_up(size, ALIGNMENT);
  Allocation *made = new Allocation{pages, data, span, size, new_canary(size), true, nullptr};
  memset(data, POISON, size);
  made->repair();
  made->set_open(false);
  bytes_in_use += size;
  return allocations.add(made);
}

void release(Allocation *allocation)
{
  munmap(allocation->pages - GUARD, allocation->span + 2*GUARD);
  bytes_in_use -= allocation->size;
  allocations.destroy(allocation);
}

// The allocation that holds all of a range. An empty range may lie at its very end.
Allocation *holding(const void *pointer, size_t bytes)
{
  return allocations.find([=](Allocation &a) { return within(pointer, bytes, a.data, a.size); });
}

bool touches_device(const void *pointer, size_t bytes)
{
  return allocations.find([=](Allocation &a) {
    return overlap(pointer, bytes, a.pages - GUARD, a.span + 2*GUARD);
  });
}

void set_all_open(bool open)
{
  for (Allocation *a = allocations.first; a != nullptr; a = a->next) a->set_open(open);
}

bool repair_all()
{
  bool damaged = false;
  for (Allocation *a = allocations.first; a != nullptr; a = a->next) damaged |= a->repair();
  return damaged;
}

}

#endif
