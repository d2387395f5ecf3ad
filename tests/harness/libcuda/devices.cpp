// Two devices, their contexts, and what tests ask of the stand-in.
#include <cstring>

#include "state.h"

constexpr int DEVICES = 2;
static CUcontext primary_contexts[DEVICES];

static CUcontext new_context(CUdevice device) {
  const CUcontext context = new CUctx_st{device};
  streams.insert(context->legacy = new CUstream_st{context, true});
  return context;
}

static const char *take(std::string &text) {
  LOCK;
  static std::string taken;
  taken = std::move(text);
  text.clear();
  return taken.c_str();
}

extern "C" {
const char *stand_in_faults() { return take(faults); }
const char *stand_in_journal() { return take(journal); }
long *stand_in_number(const char *name) { return &numbers.at(name); }

void stand_in_finish() {
  LOCK;
  finish_context(nullptr);
}

CUresult cuInit(unsigned) { return getenv("STAND_IN_HAS_NO_DEVICE") ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { return *count = DEVICES, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char *name, int size, CUdevice) { return snprintf(name, size, "Stand-in"), CUDA_SUCCESS; }

CUresult cuGetErrorString(CUresult status, const char **text) {
  *text = status == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "refused by the stand-in";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  REQUIRE(ordinal >= 0 && ordinal < DEVICES, CUDA_ERROR_INVALID_DEVICE);
  return *device = ordinal, CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0;
  return CUDA_SUCCESS;
}

CUresult cuDeviceComputeCapability(int *major, int *minor, CUdevice) { return *major = 9, *minor = 0, CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  LOCK;
  if (!primary_contexts[device]) primary_contexts[device] = new_context(device);
  return *context = primary_contexts[device], CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }

CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *, unsigned, CUdevice device) {
  LOCK;
  return cuCtxPushCurrent(*context = new_context(device));
}

CUresult cuCtxDestroy(CUcontext context) { return current_context() == context ? cuCtxPopCurrent(nullptr) : CUDA_SUCCESS; }
CUresult cuCtxDetach(CUcontext context) { return cuCtxDestroy(context); }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = current_context(), CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) { return context_stack.push_back(context), CUDA_SUCCESS; }

CUresult cuCtxPopCurrent(CUcontext *context) {
  FORBID(context_stack.empty(), CUDA_ERROR_INVALID_CONTEXT, "popped a context that was not pushed");
  if (context) *context = context_stack.back();
  return context_stack.pop_back(), CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
  REQUIRE(current_context(), CUDA_ERROR_INVALID_CONTEXT);
  return *device = current_context()->device, CUDA_SUCCESS;
}

// The harness lists every name of cuda.h here, with the function that the header's macros make of it.
extern const struct Export {
  const char *name;
  void *function;
} EXPORTS[];

CUresult cuGetProcAddress(const char *name, void **function, int, cuuint64_t, CUdriverProcAddressQueryResult *result) {
  const Export *found = EXPORTS;
  while (found->name && strcmp(found->name, name) != 0) found++;
  if (result) *result = found->name ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return *function = found->function, CUDA_SUCCESS;
}
}
