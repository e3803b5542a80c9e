#include "engine/cuda/graph_resources.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/fork.h"
#include "memory/cuda_vmm.h"
#include "memory/pages.h"

struct on_device {
  struct weft_state state;
  uint64_t row_words[WEFT_ROW_WORDS];
};

/* They fill the least GPU memory that can be allocated. */
enum { SLAB_ENTRIES = (2 << 20) / sizeof(struct on_device) };

struct slab {
  struct slab *next;
  struct weft_vmm *states;
  struct weft_graph_resources entries[SLAB_ENTRIES];
};

struct pinned {
  struct weft_status status;
  struct weft_snapshot snapshot;
  uint64_t given_up;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct slab *slabs;

/* Their memory and events do not exist in a child. */
WEFT_IN_FORKED_CHILD(forget_slabs) {
  pthread_mutex_init(&lock, NULL);
  slabs = NULL;
}

static weftResult_t add_slab(int device) {
  struct slab *slab = weft_calloc(1, sizeof *slab);
  if (!slab)
    return weftSystemError;
  char *pages;
  weftResult_t result = weft_vmm_allocate(&slab->states, device, SLAB_ENTRIES * sizeof(struct on_device));
  if (!result)
    result = weft_pages_create(&pages, SLAB_ENTRIES * sizeof(struct pinned), true, NULL);
  if (result) {
    weft_vmm_free(slab->states);
    free(slab);
    return result;
  }
  for (int i = 0; i < SLAB_ENTRIES; i++) {
    struct on_device *on_device = (struct on_device *)slab->states->base + i;
    slab->entries[i].state = &on_device->state;
    slab->entries[i].rows.words = on_device->row_words;
    struct pinned *pinned = (struct pinned *)pages + i;
    slab->entries[i].status = &pinned->status;
    slab->entries[i].snapshot = &pinned->snapshot;
    slab->entries[i].given_up = &pinned->given_up;
  }
  slab->next = slabs;
  slabs = slab;
  return weftSuccess;
}

static struct weft_graph_resources *claim(int device) {
  for (struct slab *slab = slabs; slab; slab = slab->next) {
    for (int i = 0; slab->states->device == device && i < SLAB_ENTRIES; i++) {
      if (!slab->entries[i].users) {
        slab->entries[i].users = 1;
        return &slab->entries[i];
      }
    }
  }
  return NULL;
}

static weftResult_t need_event(cudaEvent_t *event) {
  return *event ? weftSuccess
                : weft_cuda(cudaEventCreateWithFlags(event, cudaEventDisableTiming), "cudaEventCreate");
}

static weftResult_t equip(struct weft_graph_resources *resources) {
  memset(resources->status, 0, sizeof *resources->status);
  memset(resources->rows.users, 0, sizeof resources->rows.users);
  weftResult_t result = need_event(&resources->last_call);
  if (!result)
    result = need_event(&resources->join);
  if (!result && !resources->stream)
    result =
        weft_cuda(cudaStreamCreateWithFlags(&resources->stream, cudaStreamNonBlocking), "cudaStreamCreate");
  return result;
}

/* With the lock. */
static struct weft_cuda_outboxes *take_unused_outboxes(int device) {
  for (struct slab *slab = slabs; slab; slab = slab->next) {
    for (struct weft_graph_resources *entry = slab->entries; entry < slab->entries + SLAB_ENTRIES; entry++) {
      if (slab->states->device == device && !entry->users && entry->outboxes) {
        struct weft_cuda_outboxes *unused = entry->outboxes;
        entry->outboxes = NULL;
        return unused;
      }
    }
  }
  return NULL;
}

/* Unpinning may wait for the GPU, so it is done without the lock. */
void weft_graph_resources_sweep(int device) {
  for (bool found = true; found;) {
    pthread_mutex_lock(&lock);
    struct weft_cuda_outboxes *unused = take_unused_outboxes(device);
    pthread_mutex_unlock(&lock);
    found = unused;
    weft_cuda_outboxes_free(&unused);
  }
}

weftResult_t weft_graph_resources_take(struct weft_graph_resources **resources, int device) {
  pthread_mutex_lock(&lock);
  *resources = claim(device);
  weftResult_t result = *resources ? weftSuccess : add_slab(device);
  if (!result && !*resources)
    *resources = claim(device);
  if (*resources)
    result = equip(*resources);
  pthread_mutex_unlock(&lock);
  if (*resources)
    weft_cuda_outboxes_free(&(*resources)->outboxes);
  weft_graph_resources_sweep(device);
  return result;
}

bool weft_graph_resources_are_idle(void) {
  bool idle = true;
  pthread_mutex_lock(&lock);
  for (struct slab *slab = slabs; slab; slab = slab->next)
    for (struct weft_graph_resources *entry = slab->entries; entry < slab->entries + SLAB_ENTRIES; entry++)
      idle = idle &&
             (!entry->users || !entry->last_call || cudaEventQuery(entry->last_call) != cudaErrorNotReady);
  pthread_mutex_unlock(&lock);
  return idle;
}

void weft_graph_resources_drop(struct weft_graph_resources *resources) {
  resources->users--;
}

struct tie {
  struct weft_graph_resources *resources;
  atomic_int *row_users;
};

/* CUDA's callback, which may make no CUDA call. The row goes first, since the resources' next communicator
 * resets its count. */
static void untie(void *argument) {
  struct tie *tie = argument;
  if (tie->row_users)
    --*tie->row_users;
  weft_graph_resources_drop(tie->resources);
  free(tie);
}

weftResult_t weft_graph_resources_tie(struct weft_graph_resources *resources, atomic_int *row_users,
                                      cudaGraph_t graph) {
  struct tie *tie = weft_calloc(1, sizeof *tie);
  if (!tie)
    return weftSystemError;
  *tie = (struct tie){resources, row_users};
  resources->users++;
  if (row_users)
    ++*row_users;
  cudaUserObject_t object;
  weftResult_t result = weft_cuda(
      cudaUserObjectCreate(&object, tie, untie, 1, cudaUserObjectNoDestructorSync), "cudaUserObjectCreate");
  if (result) {
    untie(tie);
    return result;
  }
  result = weft_cuda(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove),
                     "cudaGraphRetainUserObject");
  if (result)
    cudaUserObjectRelease(object, 1);
  return result;
}
