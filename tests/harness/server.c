// Holds buffers between protected pages and calls functions of shared libraries on them, as told
// on standard input. A request is eleven 64-bit words, then any bytes; an answer is one word.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PUT, GET, CALL, FREE_ALL, FILL };
typedef uint64_t word;
typedef uintptr_t argument;

static struct { char *start; size_t size; } maps[8192];
static size_t map_count;

static char *put(size_t size, int at_end, int writable, int filled) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE), inner = (size + page - 1) / page * page;
  char *start = mmap(NULL, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED || map_count == sizeof maps / sizeof *maps) abort();
  maps[map_count].start = start;
  maps[map_count++].size = inner + 2 * page;
  char *buffer = start + page + (at_end ? inner - size : 0);
  mprotect(start + page, inner, PROT_READ | PROT_WRITE);
  if (filled) memset(buffer, 0xff, size);  // as floats these are NaNs
  if (!filled && fread(buffer, 1, size, stdin) != size) abort();
  if (!writable) mprotect(start + page, inner, PROT_READ);
  return buffer;
}

static word call(const char *path, const char *name, const word *a) {
  void *library = dlopen(path, RTLD_NOW);
  argument (*function)(argument, argument, argument, argument, argument, argument, argument, argument) =
      library ? dlsym(library, name) : NULL;
  if (!function) fputs(dlerror(), stderr), abort();
  return function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]);
}

int main(void) {
  for (word request[11]; fread(request, sizeof request, 1, stdin) == 1; fflush(stdout)) {
    word answer = 0;
    if (request[0] == PUT || request[0] == FILL) {
      answer = (argument)put(request[1], (int)request[2], (int)request[3], request[0] == FILL);
    }
    if (request[0] == GET) fwrite((void *)(argument)request[1], 1, request[2], stdout);
    if (request[0] == CALL) answer = call((char *)(argument)request[1], (char *)(argument)request[2], request + 3);
    for (; request[0] == FREE_ALL && map_count > 0; map_count--) munmap(maps[map_count - 1].start, maps[map_count - 1].size);
    fwrite(&answer, sizeof answer, 1, stdout);
  }
}
