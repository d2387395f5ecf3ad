// Streams, events and graphs. Work runs only when the host waits for it, or for something that comes after it.
#include <algorithm>
#include <chrono>

#include "state.h"

struct CUevent_st {
  std::shared_ptr<Work> work;
  CUstream stream = nullptr;
  CUgraph capture = nullptr;
  std::shared_ptr<double> milliseconds = std::make_shared<double>();
};

static bool is_later(const std::shared_ptr<Work> &a, const std::shared_ptr<Work> &b) { return a->number > b->number; }

CUresult resolve(CUstream &stream) {
  const CUcontext context = current_context();
  FORBID(!context, CUDA_ERROR_INVALID_CONTEXT, "no context is current");
  static thread_local std::map<CUcontext, CUstream> per_thread;
  if (stream == CU_STREAM_PER_THREAD && !per_thread[context]) {
    streams.insert(per_thread[context] = new CUstream_st{context, true});
  }
  if (stream == CU_STREAM_PER_THREAD) stream = per_thread[context];
  if (!stream || stream == CU_STREAM_LEGACY) stream = context->legacy;
  FORBID(!streams.count(stream), CUDA_ERROR_INVALID_HANDLE, "used a stream that is destroyed, or never was");
  FORBID(stream->context != context, CUDA_ERROR_INVALID_HANDLE, "used a stream of another context");
  return CUDA_SUCCESS;
}

static CUresult spoil(CUgraph capture, CUresult status, const std::string &message) {
  capture->is_invalid = true;
  return fault(status, message + " during a capture");
}

CUresult require_safe_to_call(const char *name) {
  for (const CUstream stream : streams) {
    if (stream->capture && stream->capture->is_global && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
      return spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, name);
    }
  }
  return CUDA_SUCCESS;
}

CUresult enqueue(CUstream stream, std::function<void()> run) {
  if (stream->capture) {
    stream->capture->nodes.push_back(std::move(run));
    stream->is_joined = stream == stream->capture->origin;
    return CUDA_SUCCESS;
  }
  static long count;
  const auto work = std::make_shared<Work>(Work{std::move(run), {}, count++});
  const CUstream legacy = stream->context->legacy;
  for (const CUstream other : streams) {
    const bool are_tied = other->context == stream->context && other->is_blocking && stream->is_blocking &&
                          (stream == legacy || other == legacy);
    if (are_tied && other->capture) return spoil(other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream");
    if ((other == stream || are_tied) && other->last) work->after.push_back(other->last);
  }
  stream->last = work;
  return CUDA_SUCCESS;
}

// Of all that may run next, the latest goes first.
void finish(const std::shared_ptr<Work> &goal) {
  for (std::vector<std::shared_ptr<Work>> waiting(goal ? 1 : 0, goal); !waiting.empty();) {
    const auto work = waiting.back();
    if (!work->after.empty()) {
      std::sort(work->after.rbegin(), work->after.rend(), is_later);
      waiting.push_back(work->after.back());
      work->after.pop_back();
      continue;
    }
    if (work->run) std::exchange(work->run, nullptr)();
    waiting.pop_back();
  }
}

static std::vector<std::pair<CUcontext, std::shared_ptr<Work>>> of_destroyed_streams;

// With no context, it finishes all.
void finish_context(CUcontext context) {
  const auto all = std::make_shared<Work>();
  for (const CUstream stream : streams) {
    if ((!context || stream->context == context) && stream->last) all->after.push_back(stream->last);
  }
  for (const auto &[owner, work] : of_destroyed_streams) {
    if ((!context || owner == context) && work) all->after.push_back(work);
  }
  finish(all);
}

extern "C" {
CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  LOCK;
  FORBID(!current_context(), CUDA_ERROR_INVALID_CONTEXT, "no context is current");
  streams.insert(*stream = new CUstream_st{current_context(), !(flags & CU_STREAM_NON_BLOCKING)});
  return CUDA_SUCCESS;
}

// Its memory stays, so that no other stream gets its handle.
CUresult cuStreamDestroy(CUstream stream) {
  LOCK;
  of_destroyed_streams.emplace_back(stream->context, stream->last);
  return streams.erase(stream), CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  LOCK;
  PASS_ON(resolve(stream));
  if (stream->capture) return spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the host waited");
  note("host waits");
  PASS_ON(enqueue(stream, nullptr));
  finish(stream->last);
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  LOCK;
  FORBID(!current_context(), CUDA_ERROR_INVALID_CONTEXT, "no context is current");
  for (const CUstream stream : streams) {
    if (stream->capture) return spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the host waited");
  }
  note("host waits");
  finish_context(current_context());
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned) {
  LOCK;
  FORBID(!current_context(), CUDA_ERROR_INVALID_CONTEXT, "no context is current");
  return *event = new CUevent_st, live++, CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  LOCK;
  return delete event, live--, CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  LOCK;
  PASS_ON(resolve(stream));
  event->stream = stream, event->capture = stream->capture;
  if (stream->capture) return CUDA_SUCCESS;
  PASS_ON(enqueue(stream, [time = event->milliseconds] {
    *time = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
  }));
  return event->work = stream->last, CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  LOCK;
  return note("host waits"), finish(event->work), CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  return *milliseconds = (float)(*end->milliseconds - *start->milliseconds), CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  LOCK;
  PASS_ON(resolve(stream));
  note("stream waits");
  if (stream->capture && stream->capture != event->capture) {
    return spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "waited for an event from outside");
  }
  if (event->capture) {
    stream->capture = event->capture;
    if (stream == stream->capture->origin) event->stream->is_joined = true;
    return CUDA_SUCCESS;
  }
  PASS_ON(enqueue(stream, nullptr));
  if (event->work) stream->last->after.push_back(event->work);
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  return std::swap(*mode, capture_mode), CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  LOCK;
  static cuuint64_t count;
  PASS_ON(resolve(stream));
  REQUIRE(stream != stream->context->legacy && !stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  stream->capture = new CUgraph_st{{}, ++count, mode == CU_STREAM_CAPTURE_MODE_GLOBAL, false, stream};
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *state, cuuint64_t *id, CUgraph *,
                                const CUgraphNode **, const CUgraphEdgeData **, size_t *count) {
  LOCK;
  PASS_ON(resolve(stream));
  *state = stream->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  *id = stream->capture ? stream->capture->id : 0;
  return *count = 0, CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  LOCK;
  PASS_ON(resolve(stream));
  const CUgraph capture = *graph = stream->capture;
  REQUIRE(capture, CUDA_ERROR_ILLEGAL_STATE);
  bool all_joined = true;
  for (const CUstream other : streams) {
    if (other->capture == capture) all_joined &= std::exchange(other->is_joined, true), other->capture = nullptr;
  }
  FORBID(!all_joined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a capture ended with a stream that it had not waited for");
  return capture->is_invalid ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long) {
  return *executable = (CUgraphExec)graph, CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  LOCK;
  PASS_ON(resolve(stream));
  for (const auto &node : ((CUgraph)executable)->nodes) PASS_ON(enqueue(stream, node));
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec) { return CUDA_SUCCESS; }
CUresult cuGraphDestroy(CUgraph) { return CUDA_SUCCESS; }
}
