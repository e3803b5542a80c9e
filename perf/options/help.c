#include "options/help.h"

#include "benchmarks/benchmarks.h"
#include "options/values.h"

#include <stdio.h>
#include <stdlib.h>

static const char usage[] =
    "usage: weft-perf TEST[,TEST...] [OPTION...]\n"
    "       weft-perf tune [COLLECTIVE,...] [OPTION...]\n"
    "\n"
    "Times and checks Weft. A TEST is a COLLECTIVE or a BENCHMARK.\n"
    "Start the ranks with mpirun, torchrun or srun, with -g or -t, or one by one with --id.\n"
    "\n"
    "  -b, --minbytes SIZE        first size; K, M and G are powers of 1024 (32M)\n"
    "  -e, --maxbytes SIZE        last size (32M)\n"
    "  -i, --stepbytes SIZE       add this from size to size (1M)\n"
    "  -f, --stepfactor N         or multiply by this\n"
    "  -d, --datatype TYPE,...    (float)\n"
    "  -o, --op OP,...            (sum); for transfer, read or write (both)\n"
    "  -r, --root RANK|all        -1 is all too (0)\n"
    "  -n, --iters N              calls in a sample (fewer as the size grows)\n"
    "  -w, --warmup_iters N       calls before the first sample (5, or a sample's if fewer)\n"
    "  -c, --check N              checked calls at each size (1)\n"
    "  -G, --cudagraph N          capture a sample's calls in a graph, and launch it N times (0)\n"
    "  -t, --nthreads N           a process has this many times -g ranks (1)\n"
    "  -g, --ngpus N              each with a thread, and a GPU if there are enough (1)\n"
    "  -R, --local_register 0|1|2 register the buffers: 1 locally, 2 as windows (0)\n"
    "      --batch N              entries in a batch of transfer (32)\n"
    "      --block SIZE           the size of each (8M)\n"
    "      --rows N,...           rows of all_reduce_norm (1,2,4,8,16,32)\n"
    "      --hidden N,...         elements in each (4096,8192)\n"
    "      --fp8                  also time each shape with fp8 output and a static scale\n"
    "      --tokens N,...         a rank's tokens in moe (1,2,4,8,16,32,64,128)\n"
    "      --experts N --top-k N  its experts (256), and a token's choices among them (8)\n"
    "      --width N              bfloat16 elements in a token (7168)\n"
    "      --by-expert            group the rows by expert and weight them, and not by rank\n"
    "      --samples N            samples of which the median is taken (5)\n"
    "      --offset BYTES         start the buffers this far from an aligned address (0)\n"
    "      --memory host|cuda     (WEFT_MEMORY, else cuda where there is a GPU)\n"
    "      --against mpi|PATH     also time MPI, or the libnccl.so.2 at PATH\n"
    "      --against table:FILE   or Weft with this tuning table; or built-in, for Weft with none\n"
    "      --against flashinfer:PATH  or FlashInfer's and vLLM's kernels, from scripts/build-flashinfer\n"
    "  -J, --json FILE            also write the results there\n"
    "      --id STRING            without MPI: a unique id, or the host:port where process 0 listens,\n"
    "      --rank R --nranks N    and which of how many processes this is\n"
    "  -h, --help\n"
    "\n";

static const char more_usage[] =
    "More of nccl-tests' flags:\n"
    "  -m, --agg_iters N          make each iteration a group of N calls (1)\n"
    "  -N, --run_cycles N         go through the sizes N times; 0 is for ever (1)\n"
    "  -a, --average 0|1|2|3      the time of rank 0, the ranks' mean, the fastest or the slowest (3)\n"
    "  -z, --blocking 0|1|2|3     wait after each iteration: 1 and a barrier, 2 only, 3 and an untimed one "
    "(0)\n"
    "  -y, --stream_null 0|1      use CUDA's null stream (0)\n"
    "  -T, --timeout SECONDS      fail if the calls of a sample take longer (0: WEFT_TIMEOUT alone)\n"
    "  -u, --unalign N            start the buffers N elements from an aligned address (0)\n"
    "  -x, --cta_policy 0|1|2     NCCL_CTA_POLICY, for --against\n"
    "  -C, --report_cputime 0|1   print the CPU's time to issue a call in place of the call's time (0)\n"
    "  -S, --report_timestamps 0|1  end each line with the date and time (0)\n"
    "  -I, --per_iter_timing 0|1  add the least, most and p99 time of single iterations (0)\n"
    "  -K, --per_iter_skip N      leave the first N out of those (0)\n"
    "  -U, --tuning 0|1           add Weft's algorithm and lanes (0)\n"
    "  -M, --memory_report 0|1    print the memory that a rank used; also --memory 0|1 (0)\n"
    "      --output_file FILE     the same as --json\n"
    "  -p, --parallel_init 0|1    these change nothing:\n"
    "  -D, --device_implementation 0   -H, --host_rma_implementation 0   -V, --device_cta_count N\n"
    "\n"
    "tune searches for a table for WEFT_TUNING_FILE (-b 1K -e 16M -f 4; on GPUs -e 256M -G 1).\n"
    "  -o, --output FILE          write it there (weft.tuning)\n"
    "      --seconds N            stop searching after this long (40)\n"
    "      --verbose              print every trial\n"
    "      --candidates FILE...   do not search, but print the times of these tables\n";

void print_help(void) {
  printf("%s%s\nCOLLECTIVE: %s uneven\n", usage, more_usage, list_names(&collective_set));
  printf("BENCHMARK:");
  for (const struct benchmark *benchmark = benchmarks; benchmark->name; benchmark++)
    printf(" %s", benchmark->name);
  printf("\nTYPE: %s\n", list_names(&type_set));
  printf("OP: %s\n", list_names(&op_set));
  exit(EXIT_SUCCESS);
}
