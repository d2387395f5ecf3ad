// Modules and launches. The harness names for each cubin a library that has the same source, compiled for the CPU.
#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>

#include <cstring>

#include "state.h"

struct CUmod_st {
  std::string cubin;
  void *library;
  CUcontext context;
};

struct CUfunc_st {
  std::string name;
  CUcontext context;
  size_t argument_size;
  void (*run)(const void *arguments, unsigned first, unsigned blocks, unsigned threads);
};

static std::map<std::string, std::string> libraries;  // by their cubin
static sigjmp_buf after_kernel;

// A protected page or a trap of the sanitizer ends the kernel, and not the process.
static bool survives(const std::function<void()> &kernel) {
  constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP};
  struct sigaction ours = {}, theirs[std::size(SIGNALS)];
  ours.sa_handler = [](int) { siglongjmp(after_kernel, 1); };
  for (size_t i = 0; i < std::size(SIGNALS); i++) sigaction(SIGNALS[i], &ours, &theirs[i]);
  volatile bool has_ended = false;
  if (sigsetjmp(after_kernel, 1) == 0) kernel(), has_ended = true;
  for (size_t i = 0; i < std::size(SIGNALS); i++) sigaction(SIGNALS[i], &theirs[i], nullptr);
  return has_ended;
}

extern "C" {
void stand_in_register(const char *cubin, size_t size, const char *library) {
  LOCK;
  libraries[std::string(cubin, size)] = library;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  LOCK;
  FORBID(!current_context(), CUDA_ERROR_INVALID_CONTEXT, "no context is current");
  for (const auto &[cubin, library] : libraries) {
    // The image has no length, so this stops at the first byte that differs.
    if (std::mismatch(cubin.begin(), cubin.end(), (const char *)image).first != cubin.end()) continue;
    *module = new CUmod_st{cubin, dlopen(library.c_str(), RTLD_NOW), current_context()};
    return (*module)->library ? CUDA_SUCCESS : fault(CUDA_ERROR_INVALID_IMAGE, dlerror());
  }
  return CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  const std::string text = name;
  const auto size = (const size_t *)dlsym(module->library, ("argument_size_of_" + text).c_str());
  REQUIRE(size && module->cubin.find(".text." + text + '\0') != std::string::npos, CUDA_ERROR_NOT_FOUND);
  *function = new CUfunc_st{text, module->context, *size, nullptr};
  (*function)->run = (decltype((*function)->run))dlsym(module->library, ("emulate_" + text).c_str());
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                        unsigned block_y, unsigned block_z, unsigned, CUstream stream, void **parameters, void **) {
  if (is_idle) return CUDA_SUCCESS;
  LOCK;
  note("launch " + function->name + " on " + std::to_string((uintptr_t)stream));
  PASS_ON(resolve(stream));
  FORBID(function->context != stream->context, CUDA_ERROR_INVALID_HANDLE, "launched a kernel of another context");
  REQUIRE(blocks > 0 && blocks < 1u << 31 && threads > 0 && threads <= 1024, CUDA_ERROR_INVALID_VALUE);
  REQUIRE(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1, CUDA_ERROR_NOT_SUPPORTED);
  const std::string arguments((const char *)parameters[0], function->argument_size);
  const unsigned first = last_blocks ? blocks - last_blocks : 0;
  return enqueue(stream, [=] {
    if (survives([&] { function->run(arguments.data(), first, blocks, threads); })) return;
    fault(CUDA_ERROR_ILLEGAL_ADDRESS, function->name + " met memory that was not there, or did what C++ leaves undefined");
  });
}
}
