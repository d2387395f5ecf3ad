// A stand-in for NVIDIA's driver, on host memory. Work runs as late as events and waits allow.
#pragma once
#include <cuda.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#define REQUIRE(condition, status) \
  if (!(condition)) return status
// For what a real driver might not notice, or a correct program never does. Each fails the test.
#define FORBID(condition, status, message) \
  if (condition) return fault(status, message)
#define PASS_ON(call) \
  if (const CUresult status = (call)) return status
#define LOCK const std::lock_guard<std::recursive_mutex> lock(mutex)

struct Work {
  std::function<void()> run;
  std::vector<std::shared_ptr<Work>> after;
  long number;
};

struct CUgraph_st {
  std::vector<std::function<void()>> nodes;
  cuuint64_t id;
  bool is_global, is_invalid = false;
  CUstream origin;
};

struct CUstream_st {
  CUcontext context;
  bool is_blocking;  // whether it and the legacy stream wait for each other
  std::shared_ptr<Work> last = nullptr;
  CUgraph capture = nullptr;
  bool is_joined = true;  // whether the capture's origin has waited for all of its work
};

struct CUctx_st {
  CUdevice device;
  CUstream legacy = nullptr;
};

inline std::recursive_mutex mutex;
inline std::set<CUstream> streams;
inline thread_local std::vector<CUcontext> context_stack;
inline thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
inline std::string faults, journal;

// What a test may set, and read.
inline std::map<std::string, long> numbers;
inline long &is_idle = numbers["is_idle"];          // launches do nothing
inline long &last_blocks = numbers["last_blocks"];  // if set, only so many blocks of a launch run
inline long &live = numbers["live"];                // allocations and events

inline CUresult fault(CUresult status, const std::string &message) {
  LOCK;
  faults += message + "\n";
  return status;
}

inline void note(const std::string &line) {
  if (!is_idle) journal += line + "\n";
}

inline CUcontext current_context() { return context_stack.empty() ? nullptr : context_stack.back(); }

// Turns a handle into a live stream of the current context.
CUresult resolve(CUstream &stream);
CUresult enqueue(CUstream stream, std::function<void()> run);
void finish(const std::shared_ptr<Work> &work);
void finish_context(CUcontext context);

// For the calls that spoil a capture unless this thread's mode is relaxed.
CUresult require_safe_to_call(const char *name);
