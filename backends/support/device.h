// What CUDA and OpenACC share: the state of a run, device memory, and the streaming of time levels.
//
// Whoever includes this defines the types sg_timers and sg_queues and the sg_raw_ functions. Those
// return zero, or a CUDA error code.

// The status of a run that lacks memory, and CUDA's code for that. Other errors' status is lower.
enum { SG_OUT_OF_MEMORY = -1, SG_NO_ROOM = 2 };

// What workspace.h asks of a back end.
enum { SG_GRAIN = 256, SG_SLACK = 0, SG_SKEW = 0 };
#define SG_SELDOM static inline
#include "workspace.h"

enum { SG_MISFIT = 1 };  // Its place among the two words at `fault`.

// These three types lie in the kernel's context, and the runtime knows their sizes.

typedef union
{
  struct
  {
    int64_t *status;
    int64_t *fault;  // On the device: the code of a failed index test, and that of a misfit.
    int64_t to_device, to_host;
    sg_timers timers;
  };
  char size[512];
} sg_device;

// Where an argument lies, on both sides.
typedef struct
{
  char *host;
  int64_t bytes;
  char *device;  // The caller sets this if it keeps the memory on the device itself.
  int64_t borrowed;  // Whether the run put it there, and so must take it away.
} sg_buffer;

enum { SG_MOST_SLOTS = 16 };

// The circular buffer of a field that is streamed.
typedef union
{
  struct
  {
    sg_device *device;
    sg_buffer *buffer;
    sg_block block;
    sg_queues queues;
    int64_t slots, level_bytes;
    int64_t first, last;  // The levels of the latest step.
    int64_t held[SG_MOST_SLOTS];  // The level in each slot.
    char changed[SG_MOST_SLOTS];
  };
  char size[320];
} sg_levels;

static_assert(sizeof(sg_device) == 512 && sizeof(sg_buffer) == 32 && sizeof(sg_levels) == 320,
              "the runtime expects other sizes");

// The run

static inline int sg_is_well(const sg_device *device) { return *device->status >= 0; }

static inline int64_t sg_status(int error)
{
  return error == 0 ? 0 : error == SG_NO_ROOM ? SG_OUT_OF_MEMORY : SG_OUT_OF_MEMORY - error;
}

// Keeps the first error as the status. Nothing is launched or copied after one.
static inline int sg_check(sg_device *device, int error)
{
  if (error && sg_is_well(device)) *device->status = sg_status(error);
  return sg_is_well(device);
}

static inline void sg_open_device(sg_device *device, int64_t *status)
{
  device->status = status;
  // Another library may still be computing an array that it has lent us.
  sg_check(device, sg_raw_open());
}

// All memory is taken in the set-up, so that a run which lacks some changes nothing.
static inline void sg_open_workspace(sg_workspace *workspace, sg_device *device)
{
  void *own = NULL;
  if (!workspace->needed || !sg_is_well(device)) return;
  if (!workspace->start && sg_check(device, sg_raw_allocate(&own, workspace->needed)))
    workspace->own = (char *)own;
  if (!sg_base(workspace)) sg_check(device, SG_NO_ROOM);
}

static inline void sg_close_workspace(sg_workspace *workspace, sg_device *device)
{
  if (workspace->own) sg_check(device, sg_raw_free(workspace->own));
  workspace->own = NULL;
}

static inline void sg_take_fault_word(sg_device *device, const sg_workspace *workspace,
                                      const sg_block *block)
{
  int64_t none[2] = {0, 0};
  if ((device->fault = (int64_t *)sg_place(workspace, block)))
    sg_check(device, sg_raw_copy(device->fault, none, sizeof none, 1));
}

static inline void sg_start_timer(sg_device *device)
{
  sg_check(device, sg_raw_tick(&device->timers, NULL));
}

static inline void sg_tick(sg_device *device, double *total)
{
  sg_check(device, sg_raw_tick(&device->timers, total));
}

static inline void sg_synchronise(sg_device *device)
{
  int64_t code = 0;
  sg_check(device, sg_raw_wait());
  sg_check(device, sg_raw_settle_timers(&device->timers));
  if (device->fault && sg_check(device, sg_raw_copy(&code, device->fault, sizeof code, 0)))
    *device->status = code;
}

// The code of an integer field that a real did not fit. Unlike a status, it does not end the run.
static inline void sg_fetch_misfit(sg_device *device, int64_t *misfit)
{
  if (device->fault && sg_is_well(device))
    sg_check(device, sg_raw_copy(misfit, device->fault + SG_MISFIT, sizeof *misfit, 0));
}

static inline void sg_close_device(sg_device *device, int64_t *to_device, int64_t *to_host)
{
  sg_check(device, sg_raw_wait());
  sg_check(device, sg_raw_close_timers(&device->timers));
  *to_device = device->to_device;
  *to_host = device->to_host;
}

// Arguments. Each test is true if the transfer is due, which the generated code then makes.

static inline int sg_needs_copy_in(sg_device *device, sg_buffer *buffer)
{
  if (buffer->device || !sg_is_well(device)) return 0;
  void *place = NULL;
  buffer->borrowed = sg_check(device, sg_raw_reserve(&place, buffer->host, buffer->bytes));
  buffer->device = (char *)place;
  device->to_device += buffer->borrowed*buffer->bytes;
  return buffer->borrowed;
}

static inline int sg_needs_copy_out(sg_device *device, const sg_buffer *buffer)
{
  if (!buffer->borrowed || !sg_is_well(device)) return 0;
  device->to_host += buffer->bytes;
  return 1;
}

// Where a host address within a buffer lies on the device.
static inline void *sg_on_device(const sg_buffer *buffer, const void *host)
{
  return buffer->device ? buffer->device + ((const char *)host - buffer->host) : NULL;
}

// Streaming. The device holds a circular buffer of a saved field's time levels, in which level n
// lies in slot n modulo their number. A field that the caller keeps on the device is used where it
// lies, as a buffer that never wraps.

static inline void sg_reserve_levels(sg_workspace *workspace, sg_levels *levels, sg_buffer *buffer,
                                     int64_t slots, int64_t stride, int64_t size)
{
  levels->buffer = buffer;
  levels->slots = buffer->device ? INT64_MAX : slots;
  levels->level_bytes = stride*size;
  if (!buffer->device)
    sg_reserve(workspace, &levels->block, slots, stride, size, 0, 0, INT64_MAX);
}

static inline void sg_open_levels(sg_levels *levels, sg_device *device,
                                  const sg_workspace *workspace)
{
  sg_buffer *buffer = levels->buffer;
  levels->device = device;
  if (buffer->device || !sg_is_well(device)) return;
  levels->first = INT64_MIN;
  for (int slot = 0; slot < levels->slots; slot++) levels->held[slot] = -1;
  buffer->device = (char *)sg_place(workspace, &levels->block);
  buffer->borrowed = 1;
  sg_check(device, sg_raw_open_queues(&levels->queues, buffer->host, buffer->bytes));
}

static inline int sg_has_level(const sg_levels *levels, int64_t level)
{
  return level >= 0 && level < sg_ifloordiv(levels->buffer->bytes - 1, levels->level_bytes) + 1;
}

static inline void sg_start_moving(sg_levels *levels, int64_t level, int to_device)
{
  const int64_t slot = level % levels->slots, start = level*levels->level_bytes;
  const int64_t bytes = sg_imin(levels->level_bytes, levels->buffer->bytes - start);
  char *host = levels->buffer->host + start;
  char *there = levels->buffer->device + slot*levels->level_bytes;
  if (!sg_is_well(levels->device)) return;
  sg_check(levels->device, to_device ? sg_raw_start_copy(&levels->queues, there, host, bytes, 1)
                                     : sg_raw_start_copy(&levels->queues, host, there, bytes, 0));
  *(to_device ? &levels->device->to_device : &levels->device->to_host) += bytes;
  levels->held[slot] = level;
  levels->changed[slot] = 0;
}

static inline void sg_wait_for_levels(sg_levels *levels)
{
  sg_check(levels->device, sg_raw_wait_queues(&levels->queues));
}

// Waits for the steps so far, and starts sending back what they wrote outside these levels.
static inline void sg_drain_levels(sg_levels *levels, int64_t first, int64_t last)
{
  sg_check(levels->device, sg_raw_wait());
  sg_wait_for_levels(levels);
  for (int slot = 0; slot < levels->slots; slot++)
    if (levels->changed[slot] && (levels->held[slot] < first || levels->held[slot] > last))
      sg_start_moving(levels, levels->held[slot], 0);
}

// Has the levels `first` to `last` ready for a step that may write those `from` to `to`. While it
// runs, the level behind goes back to the host, and the next one in the direction `ahead` comes.
static inline void sg_advance_levels(sg_levels *levels, int64_t *slots, int64_t first,
                                     int64_t last, int64_t from, int64_t to, int64_t ahead)
{
  *slots = levels->slots;
  if (!levels->buffer->borrowed || !sg_is_well(levels->device)) return;
  int ready = 1;
  for (int64_t level = first; level <= last; level++)
    ready &= !sg_has_level(levels, level) || levels->held[level % levels->slots] == level;
  if (first != levels->first || last != levels->last || !ready)
  {
    // Whether the step just follows the last one, so that all it needs was sent ahead.
    const int follows = ready && levels->first == first - ahead;
    const int64_t next = ahead > 0 ? last + 1 : first - 1;
    sg_drain_levels(levels, first, last);
    if (!follows)
    {
      sg_wait_for_levels(levels);
      for (int64_t level = first; level <= last; level++)
        if (sg_has_level(levels, level) && levels->held[level % levels->slots] != level)
          sg_start_moving(levels, level, 1);
      sg_wait_for_levels(levels);
    }
    if (sg_has_level(levels, next) && levels->held[next % levels->slots] != next)
      sg_start_moving(levels, next, 1);
    levels->first = first;
    levels->last = last;
  }
  for (int64_t level = from; level <= to; level++)
    if (sg_has_level(levels, level)) levels->changed[level % levels->slots] = 1;
}

static inline void sg_close_levels(sg_levels *levels)
{
  if (!levels->buffer->borrowed) return;
  sg_drain_levels(levels, 0, -1);
  sg_wait_for_levels(levels);
  sg_check(levels->device, sg_raw_close_queues(&levels->queues, levels->buffer->host));
}

// For the runtime, which keeps memory on the device between runs. Each returns a status.

SG_EXPORT int64_t sg_count_devices(int *count) { return sg_status(sg_raw_count(count)); }

SG_EXPORT int64_t sg_count_free_bytes(size_t *bytes)
{
  const int error = sg_raw_open();
  return sg_status(error ? error : sg_raw_count_free(bytes));
}

// Makes a device the calling thread's current one, and tells which that was before.
SG_EXPORT int64_t sg_switch_device(int64_t number, int *previous)
{
  const int error = sg_raw_current(previous);
  return sg_status(error || *previous == number ? error : sg_raw_choose(number));
}

// Puts host memory on the device; or if `*device` is set, takes that for its copy.
SG_EXPORT int64_t sg_keep(void *host, void **device, int64_t bytes)
{
  const int error = sg_raw_open();
  return sg_status(error ? error : sg_raw_keep(host, device, bytes));
}

SG_EXPORT int64_t sg_drop(void *host, void *device, int64_t bytes, int64_t is_external)
{
  return sg_status(sg_raw_drop(host, device, bytes, is_external));
}

SG_EXPORT int64_t sg_take(void **block, int64_t bytes)
{
  const int error = sg_raw_open();
  return sg_status(error ? error : sg_raw_allocate(block, bytes));
}

SG_EXPORT int64_t sg_give_back(void *block) { return sg_status(sg_raw_free(block)); }

SG_EXPORT int64_t sg_copy(void *to, void *from, int64_t bytes, int64_t to_device)
{
  int error = sg_raw_open();
  if (!error) error = sg_raw_copy(to, from, bytes, to_device);
  return sg_status(error ? error : sg_raw_wait());
}

SG_EXPORT const char *sg_status_text(int64_t status)
{
  return sg_raw_error_text(SG_OUT_OF_MEMORY - status);
}
