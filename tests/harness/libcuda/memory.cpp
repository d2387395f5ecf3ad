// Device memory lies between protected pages. It is itself protected until it is allocated and once it is freed, in
// the order of the streams, and its addresses are never used again.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "state.h"

constexpr size_t CAPACITY = 8ul << 30;

struct Allocation {
  char *pages, *start;
  size_t page_bytes, size;
  CUcontext context;
  bool is_from_pool;
  CUgraph capture;
  bool is_open = false;

  void open() {
    mprotect(pages, page_bytes, PROT_READ | PROT_WRITE);
    if (!is_idle) memset(start, 0xff, size);
    is_open = true;
  }

  void close() {
    mmap(pages, page_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    is_open = false;
  }
};

static std::map<CUdeviceptr, std::shared_ptr<Allocation>> allocations;

static std::shared_ptr<Allocation> allocation_at(CUdeviceptr address, size_t size = 1) {
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin() || address + size > (--found)->first + found->second->size) return nullptr;
  return found->second;
}

// Every other one ends at its upper guard. That also misaligns odd sizes, which tests the kernels' narrow paths.
static CUresult reserve(CUdeviceptr *address, size_t size, CUstream pool_stream) {
  FORBID(!current_context(), CUDA_ERROR_INVALID_CONTEXT, "no context is current");
  REQUIRE(size > 0, CUDA_ERROR_INVALID_VALUE);
  REQUIRE(size <= CAPACITY, CUDA_ERROR_OUT_OF_MEMORY);
  static long count;
  const size_t page = getpagesize(), page_bytes = (size + page - 1) / page * page;
  char *pages = (char *)mmap(nullptr, page_bytes + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + page;
  char *start = pages + (++count % 2 ? page_bytes - size : 0);
  allocations[*address = (CUdeviceptr)start] = std::make_shared<Allocation>(Allocation{
      pages, start, page_bytes, size, current_context(), pool_stream != nullptr, pool_stream ? pool_stream->capture : nullptr});
  return note("allocate"), live++, CUDA_SUCCESS;
}

static CUresult release(CUdeviceptr address, std::shared_ptr<Allocation> &allocation) {
  FORBID(!allocations.count(address), CUDA_ERROR_INVALID_VALUE, "freed what was never allocated, or freed it twice");
  allocation = allocations.extract(address).mapped();
  return note("free"), live--, CUDA_SUCCESS;
}

// The copy fails if its memory is not open by the time that it runs.
static CUresult enqueue_copy(CUstream stream, std::vector<CUdeviceptr> on_device, size_t size, std::function<void()> copy) {
  PASS_ON(resolve(stream));
  std::vector<std::shared_ptr<Allocation>> touched;
  for (const CUdeviceptr address : on_device) {
    touched.push_back(allocation_at(address, size));
    FORBID(!touched.back(), CUDA_ERROR_INVALID_VALUE, "a copy reached outside its allocation");
  }
  return enqueue(stream, [=] {
    for (const auto &allocation : touched) {
      if (!allocation->is_open) return (void)fault(CUDA_ERROR_ILLEGAL_ADDRESS, "a copy met memory that was not there");
    }
    copy();
  });
}

extern "C" {
CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
  LOCK;
  PASS_ON(require_safe_to_call("cuMemAlloc"));
  PASS_ON(reserve(address, size, nullptr));
  return allocations[*address]->open(), CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  LOCK;
  std::shared_ptr<Allocation> allocation;
  PASS_ON(require_safe_to_call("cuMemFree"));
  PASS_ON(release(address, allocation));
  note("host waits");
  finish_context(allocation->context);
  return allocation->close(), CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) {
  LOCK;
  PASS_ON(resolve(stream));
  if (!stream->capture) PASS_ON(require_safe_to_call("cuMemAllocAsync"));
  PASS_ON(reserve(address, size, stream));
  return enqueue(stream, [allocation = allocations[*address]] { allocation->open(); });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  LOCK;
  std::shared_ptr<Allocation> allocation;
  PASS_ON(resolve(stream));
  if (!stream->capture) PASS_ON(require_safe_to_call("cuMemFreeAsync"));
  PASS_ON(release(address, allocation));
  FORBID(stream->capture && stream->capture != allocation->capture, CUDA_ERROR_INVALID_VALUE,
         "a graph would free memory that it does not allocate");
  return enqueue(stream, [allocation] { allocation->close(); });
}

// As from pageable memory, the bytes are taken at once, and arrive later.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
  LOCK;
  note("upload");
  const auto bytes = std::make_shared<std::string>((const char *)from, size);
  return enqueue_copy(stream, {to}, size, [=] { memcpy((void *)to, bytes->data(), size); });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) { return cuMemcpyHtoDAsync(to, from, size, nullptr); }

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
  LOCK;
  PASS_ON(enqueue_copy(nullptr, {from}, size, [=] { memcpy(to, (void *)from, size); }));
  return note("host waits"), finish(current_context()->legacy->last), CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  LOCK;
  return enqueue_copy(stream, {to, from}, size, [=] { memmove((void *)to, (void *)from, size); });
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
  LOCK;
  const auto allocation = allocation_at(address);
  REQUIRE(allocation, CUDA_ERROR_INVALID_VALUE);
  if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) return *(int *)value = allocation->context->device, CUDA_SUCCESS;
  REQUIRE(attribute == CU_POINTER_ATTRIBUTE_CONTEXT, CUDA_ERROR_NOT_SUPPORTED);
  return *(CUcontext *)value = allocation->is_from_pool ? nullptr : allocation->context, CUDA_SUCCESS;
}
}
