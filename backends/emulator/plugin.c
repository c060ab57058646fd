// A libgomp plugin that makes the emulator OpenACC's NVIDIA device. It runs the host's version of
// each compute region on device memory, so programs are built with -foffload=disable.
//
// libgomp ends the process when a plugin fails, so failures wait for sg_emulator_take_fault.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>

#include "emulator.h"

// libgomp installs no header for its plugins. These are the values that it expects.
enum { TYPE_NVIDIA_PTX = 5, CAN_RUN_HOST_CODE = 1 << 1, CAN_RUN_OPENACC = 1 << 3 };
enum { MEMORY = 1, FREE_MEMORY = 2, NAME = 0x10001, VENDOR = 0x10002, DRIVER = 0x10003 };
typedef union { const char *text; size_t number; } property;
typedef sg_emulator_stream queue;

#pragma GCC diagnostic ignored "-Wunused-parameter"

static bool noted(int code)
{
  if (code != cudaSuccess) sg_emulator_raise_fault(code);
  return true;
}

// The device

// libgomp takes only plugins of its own version: 1 in gcc 12, 2 in gcc 13 and 3 in gcc 14. Those
// differ in nothing that is used here. A function that is new in each release tells them apart.
unsigned GOMP_OFFLOAD_version(void)
{
  Dl_info caller;
  const bool found = dladdr(__builtin_return_address(0), &caller);
  void *libgomp = found ? dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  void *scope = libgomp != NULL ? libgomp : RTLD_DEFAULT;
  const unsigned version = dlsym(scope, "GOMP_target_map_indirect_ptr")   ? 3
                           : dlsym(scope, "GOMP_taskwait_depend_nowait") ? 2
                                                                         : 1;
  if (libgomp != NULL) dlclose(libgomp);
  return version;
}

const char *GOMP_OFFLOAD_get_name(void) { return "nvptx"; }
int GOMP_OFFLOAD_get_type(void) { return TYPE_NVIDIA_PTX; }
unsigned GOMP_OFFLOAD_get_caps(void) { return CAN_RUN_HOST_CODE | CAN_RUN_OPENACC; }
int GOMP_OFFLOAD_get_num_devices(void) { return 1; }
bool GOMP_OFFLOAD_init_device(int device) { return true; }
bool GOMP_OFFLOAD_fini_device(int device) { return true; }
void *GOMP_OFFLOAD_openacc_create_thread_data(int device) { return NULL; }
void GOMP_OFFLOAD_openacc_destroy_thread_data(void *data) {}

// An image is PTX, which cannot run here.
int GOMP_OFFLOAD_load_image(int device, unsigned version, const void *image, void *table)
{
  return -1;
}

bool GOMP_OFFLOAD_unload_image(int device, unsigned version, const void *image) { return true; }

property GOMP_OFFLOAD_openacc_get_property(int device, int which)
{
  switch (which)
  {
  case MEMORY: return (property){.number = sg_emulator_capacity()};
  case FREE_MEMORY: return (property){.number = sg_emulator_bytes_free()};
  case NAME: return (property){.text = "emulator"};
  case VENDOR:
  case DRIVER: return (property){.text = "stencilgen"};
  default: return (property){.number = 0};
  }
}

// Memory

void *GOMP_OFFLOAD_alloc(int device, size_t bytes)
{
  void *pointer;
  // To libgomp, NULL means failure even for an empty block.
  sg_emulator_allocate(&pointer, bytes > 0 ? bytes : 1);
  return pointer;
}

bool GOMP_OFFLOAD_free(int device, void *pointer) { return noted(sg_emulator_free(pointer)); }

static bool copy_now(void *to, const void *from, size_t bytes, bool to_device)
{
  noted(sg_emulator_queue_copy(to, from, bytes, to_device, NULL));
  return noted(sg_emulator_wait_stream(NULL));
}

bool GOMP_OFFLOAD_host2dev(int device, void *to, const void *from, size_t bytes)
{
  return copy_now(to, from, bytes, true);
}

bool GOMP_OFFLOAD_dev2host(int device, void *to, const void *from, size_t bytes)
{
  return copy_now(to, from, bytes, false);
}

// Compute regions

void GOMP_OFFLOAD_openacc_exec(void (*region)(void *), size_t count, void **host_addresses,
                               void **device_addresses, unsigned *sizes, void *mapping)
{
  noted(sg_emulator_run_region(region, device_addresses));
}

// Queues. Only copies are deferred: anything else empties its queue, and then acts at once.

queue *GOMP_OFFLOAD_openacc_async_construct(int device)
{
  queue *made;
  // libgomp keeps its queues until it shuts down, so they are no leak of the program's.
  sg_emulator_create_stream(&made, false);
  return made;
}

bool GOMP_OFFLOAD_openacc_async_synchronize(queue *q) { return noted(sg_emulator_wait_stream(q)); }

bool GOMP_OFFLOAD_openacc_async_destruct(queue *q) { return noted(sg_emulator_destroy_stream(q)); }

// A program that polls would otherwise wait for ever.
int GOMP_OFFLOAD_openacc_async_test(queue *q) { return noted(sg_emulator_wait_stream(q)); }

bool GOMP_OFFLOAD_openacc_async_serialize(queue *first, queue *second)
{
  return noted(sg_emulator_wait_stream(first));
}

void GOMP_OFFLOAD_openacc_async_queue_callback(queue *q, void (*callback)(void *), void *data)
{
  noted(sg_emulator_wait_stream(q));
  callback(data);
}

void GOMP_OFFLOAD_openacc_async_exec(void (*region)(void *), size_t count, void **host_addresses,
                                     void **device_addresses, unsigned *sizes, void *mapping,
                                     queue *q)
{
  noted(sg_emulator_wait_stream(q));
  noted(sg_emulator_run_region(region, device_addresses));
}

bool GOMP_OFFLOAD_openacc_async_host2dev(int device, void *to, const void *from, size_t bytes,
                                         queue *q)
{
  return noted(sg_emulator_queue_copy(to, from, bytes, true, q));
}

bool GOMP_OFFLOAD_openacc_async_dev2host(int device, void *to, const void *from, size_t bytes,
                                         queue *q)
{
  return noted(sg_emulator_queue_copy(to, from, bytes, false, q));
}
