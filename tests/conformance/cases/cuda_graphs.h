/* Capturing what a rank enqueues on its first stream. All of these are collective. */
#ifndef CASES_CUDA_GRAPHS_H
#define CASES_CUDA_GRAPHS_H

#include "cases/cases.h"

void begin_capture(struct rank *self);

/* The graph has been uploaded. It is NULL if the capture failed. */
cudaGraphExec_t end_capture(struct rank *self);

/* Its second half, for a capture that the rank has ended itself. It takes `graph`, which may be NULL. */
cudaGraphExec_t instantiate(struct rank *self, cudaGraph_t graph);

/* The bytes that are free on the rank's GPU, between two barriers. */
double free_gpu_memory(struct rank *self);

/* Takes NULL. */
void destroy_graph(struct rank *self, cudaGraphExec_t graph);

#endif
